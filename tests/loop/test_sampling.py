import json
import os
import signal
import socket
import sqlite3
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import NOBODY, checksums_of, finish, needs_root, wait_for


def shares(profix, name="app"):
    return {it["name"]: it["share"] for it in profix.query("top", name)["functions"]}


@needs_root
@pytest.mark.parametrize(("user", "sampler"), [(None, "ebpf"), (NOBODY, "libperf")])
def test_both_samplers_find_known_shares_and_callers(profix, user, sampler):
    if user and int(open("/proc/sys/kernel/perf_event_paranoid").read()) > 2:  # noqa: SIM115
        pytest.skip("kernel.perf_event_paranoid keeps other users from sampling")
    program = profix.build("shares.c", flags=["-fno-omit-frame-pointer"], plugin=False)
    profix.start_daemon(user)
    app = profix.run("--", program, user=user)
    status = profix.sampled(1000, user=user)
    finish(app)

    top = {it["name"]: it["share"] for it in profix.query("top", "app", user=user)["functions"]}
    assert (status["sampler"], status["lost_samples"]) == (sampler, 0)
    assert top["three_quarters"] == pytest.approx(0.75, abs=0.07)
    assert top["one_quarter"] == pytest.approx(0.25, abs=0.07)
    with sqlite3.connect(profix.folder / "state/profiles.db") as store:
        query = "SELECT avg(length(callers) >= 16) FROM stacks JOIN samples ON stack = id"
        assert store.execute(query).fetchone()[0] > 0.5
        assert store.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_program_that_switches_often_is_sampled_in_windows_and_keeps_its_shares(profix):
    daemon = profix.start_daemon()
    app = profix.run("--", profix.build("shares.c", flags=["-DSWITCHES"], plugin=False))

    def rests():
        with suppress(FileNotFoundError):
            return not any("perf_event" in os.readlink(it) for it in descriptors.iterdir())

    descriptors = Path(f"/proc/{daemon.pid}/fd")
    start = profix.sampled(3000)
    wait_for(rests, "the sampler to rest")
    profix.sampled(start["samples"] + 600)
    wait_for(rests, "the sampler to rest again")
    app.stdin.close()
    usage = os.wait4(app.pid, 0)[2]

    assert profix.query("status", "app")["cpu_seconds"] == pytest.approx(usage.ru_utime, rel=0.3)
    top = shares(profix)
    assert top["three_quarters"] / top["one_quarter"] == pytest.approx(3, rel=0.25)


def test_a_gcc_program_registers_itself_and_takes_no_code(profix):
    program = profix.build("shares.c", compiler="gcc", plugin=False, name="built-by-gcc")
    profix.start_daemon()
    app = profix.start(program)
    status = profix.sampled(100, "built-by-gcc")
    assert status["processes"] == [{"pid": app.pid, "activity": "sampled only"}]
    assert len(os.listdir(f"/proc/{app.pid}/task")) == 1
    assert sorted(os.listdir(f"/proc/{app.pid}/fd")) == ["0", "1", "2"]
    assert "three_quarters" in shares(profix, "built-by-gcc")


def test_attach_and_detach(profix):
    program = profix.build("shares.c", plugin=False)
    profix.start_daemon()
    app = profix.start(program, PROFIX_DISABLE="1")
    assert profix.query("status") == {"programs": []}
    assert profix.ctl("attach", str(app.pid), "--name", "web server").returncode == 0
    profix.sampled(50, "web server")

    assert profix.ctl("detach", "web server").returncode == 0
    before = profix.query("status", "web server")
    other = profix.start(program)
    profix.sampled(100)
    assert profix.query("status", "web server") == before
    assert before["processes"] == []
    assert "not profiling" in profix.refusal("detach", str(app.pid))
    assert finish(app) == finish(other)


def test_children_of_a_command_are_sampled_once_under_its_name(profix):
    program = profix.build("shares.c", plugin=False, name="child")
    profix.start_daemon()
    app = profix.run("--", "sh", "-c", f"{program}; true")
    profix.sampled(500)
    app.stdin.close()
    usage = os.wait4(app.pid, 0)[2]

    assert [it["name"] for it in profix.query("status")["programs"]] == ["app"]
    assert profix.query("status", "app")["cpu_seconds"] < 1.5 * usage.ru_utime
    assert shares(profix)["three_quarters"] > 0.5


def test_attach_covers_the_children_that_exist_already(profix):
    program = profix.build("shares.c", plugin=False)
    profix.start_daemon()
    script = f"exec 3<&0; {program} <&3 & echo ready; wait"
    parent = profix.start("sh", "-c", script, PROFIX_DISABLE="1")
    parent.stdout.readline()
    assert profix.ctl("attach", str(parent.pid), "--name", "app").returncode == 0
    assert len(profix.sampled(100)["processes"]) == 2
    finish(parent)


def test_short_lived_and_orphaned_children_are_attributed(profix):
    program = profix.build("shares.c", plugin=False)
    profix.start_daemon()
    script = f"exec 3<&0; (for i in $(seq 20); do sleep 0.05 | {program}; done; {program} <&3) &"
    app = profix.run("--", "env", "PROFIX_DISABLE=1", "sh", "-c", script)
    assert app.wait() == 0
    profix.sampled(600)
    finish(app)
    top = profix.query("top", "app")["functions"]
    assert sum(it["share"] for it in top if it["binary"] == "app") > 0.9


def test_a_private_daemon_still_detaches_after_profixd_has_started(profix):
    sleeper = profix.start("sleep", "100")
    assert profix.ctl("attach", str(sleeper.pid), "--name", "123").returncode == 0
    profix.start_daemon()
    assert profix.ctl("detach", "123").stdout == f"Detached process {sleeper.pid}.\n"


def test_a_store_that_cannot_be_written_is_reported(profix):
    program = profix.build("shares.c", plugin=False)
    profix.start_daemon()
    binaries = profix.folder / "state/binaries"
    binaries.rmdir()
    profix.run("--", program)
    cause = "the store cannot be written: cannot copy a binary"
    wait_for(lambda: cause in profix.ctl("export", "app", "-o", "out").stderr, "the failure")
    binaries.mkdir()
    assert profix.sampled(1)["store_error"] is None


def test_run_passes_stdio_exit_codes_and_signals_without_a_daemon(profix):
    script = 'read line; echo "$line $1"; echo problem >&2; exit 7'
    result = profix.ctl("run", "--", "sh", "-c", script, "sh", "--no-jit", text="hello\n")
    assert (result.returncode, result.stdout, result.stderr) == (7, "hello --no-jit\n", "problem\n")

    sleeper = profix.run("--", "sh", "-c", "echo ready; exec sleep 100")
    assert sleeper.stdout.readline() == "ready\n"
    assert profix.query("status", "app")["processes"][0]["pid"] == sleeper.pid
    sleeper.terminate()
    assert sleeper.wait() == -signal.SIGTERM
    assert profix.ctl("run", "--", "no-such-command").returncode == 127


def private_sockets():
    """Each address once for its listener, and once for each connection."""
    return [it for it in Path("/proc/net/unix").read_text().split() if it.startswith("@profix-")]


def private_address_of(process):
    environment = Path(f"/proc/{process.pid}/environ").read_text().split("\0")
    return dict(it.split("=", 1) for it in environment if it)["PROFIX_SOCKET"]


def test_a_private_daemon_leaves_with_the_command_and_its_data_stays(profix):
    app = profix.run("--", profix.build("shares.c"))
    profix.sampled(100)
    address = private_address_of(app)
    assert address in private_sockets()
    finish(app)
    wait_for(lambda: address not in private_sockets(), "the private daemon to leave")
    assert profix.query("status", "app")["samples"] >= 100


def test_a_private_daemon_takes_no_command_as_it_leaves(profix):
    """It wakes to find its last client gone, and a `run` next in line but one."""
    app = profix.run("--", "sh", "-c", "echo ready; read line")
    app.stdout.readline()
    address = private_address_of(app)

    def connect():
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.connect("\0" + address[1:])
        return connection

    with connect() as last_client:
        daemon = last_client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
        app.communicate("\n")
        profix.query("status", "app")
        wait_for(lambda: private_sockets().count(address) == 2, "it to have one client")
        os.kill(daemon, signal.SIGSTOP)
        connect().close()
        late = profix.run("--", "sh", "-c", "echo ready; read line")
        wait_for(lambda: private_sockets().count(address) == 4, "two more to queue")
    os.kill(daemon, signal.SIGCONT)
    late.stdout.readline()
    assert [it["pid"] for it in profix.query("status", "app")["processes"]] == [late.pid]


def test_names_stay_text(profix):
    name = "a\x1b[2J'; DROP TABLE programs; --\né"
    assert profix.ctl("run", "--name", name, "--", "true").returncode == 0
    assert json.loads(profix.ctl("status", "--json", "--", name).stdout)["name"] == name
    assert "a\\u001b[2J" in profix.ctl("status").stdout
    assert "\x1b" not in profix.refusal("top", "missing\x1b")


def test_a_program_runs_the_same_with_no_daemon_or_a_stopped_one(profix):
    program = profix.build("shares.c")
    assert finish(profix.start(program, PROFIX_JIT="1")) == checksums_of(program)
    profix.start_daemon().send_signal(signal.SIGSTOP)
    assert finish(profix.start(program, PROFIX_JIT="1")) == checksums_of(program)


def test_a_second_daemon_is_refused_but_a_dead_one_is_replaced(profix):
    first = profix.start_daemon()
    second = profix.start("profixd")
    assert second.wait() == 1
    assert str(profix.socket) in second.stderr.read()
    first.kill()
    first.wait()
    profix.start_daemon()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["frobnicate"], "unknown verb 'frobnicate'"),
        (["top"], "usage: profixctl top NAME"),
        (["top", "nothing"], "no program named 'nothing'"),
        (["top", "app", "--since", "soon"], "'soon' is not a duration"),
        (["attach", "12x"], "'12x' is not a process id"),
        (["attach", "2147483647"], "No such process"),
        (["export", "app"], "-o FILE"),
        (["export", "app", "-o", "x", "--repair", "magic"], "not one of: gnn, flow, none"),
        (["run", "--name", "x" * 256, "--", "true"], "1 to 255 bytes"),
    ],
)
def test_mistakes_are_named(profix, arguments, cause):
    assert cause in profix.refusal(*arguments)


def test_another_clang_gets_a_message(profix):
    old = next((f"clang-{n}" for n in range(13, 19) if os.path.exists(f"/usr/bin/clang-{n}")), None)
    if not old:
        pytest.skip("no older clang is installed")
    flags = profix.ctl("flags", "--cflags").stdout.split()
    command = [old, "-O2", *flags, "-xc", "-c", "/dev/null", "-o", "/dev/null"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert "this plugin needs clang 19" in result.stderr
