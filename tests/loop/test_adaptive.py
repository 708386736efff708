"""Pools, phases, the cache, quarantine and the operator's switches."""

import fcntl
import os
import re
import signal
from pathlib import Path

from conftest import NOBODY, checksums_of, finish, jumping_entries, needs_root, wait_for


def logged(status, pattern):
    """The processes that the matching lines of the log name, oldest first."""
    return [it["pid"] for it in reversed(status["jit"]["log"]) if re.match(pattern, it["message"])]


def running_kept_code(profix, app):
    expected = [{"pid": app.pid, "activity": "running optimised code"}]
    return profix.wait(lambda it: it["processes"] == expected)


def test_forked_workers_share_one_compile_that_one_of_them_tries_first(profix):
    daemon = profix.start_daemon()
    app = profix.run("--", profix.build("processes/pool.c", "table.c"), "2")
    status = profix.wait(lambda it: len(logged(it, "installed")) == 3)

    workers = Path(f"/proc/{app.pid}/task/{app.pid}/children").read_text().split()
    assert sorted(logged(status, "installed")) == sorted([app.pid, *map(int, workers)])
    assert len(logged(status, "trying")) == 1
    steps = [it["message"].split()[0] for it in reversed(status["jit"]["log"])]
    assert steps == ["trying", "kept:", "installed", "installed", "installed"]
    assert (status["jit"]["installed"], status["jit"]["kept"]) == (1, 1)
    print("!", end="", file=app.stdin, flush=True)
    status = profix.wait(lambda it: len(logged(it, "back to the original")) == 3)
    assert status["jit"]["generations"][0]["state"] == "quarantined"
    app.communicate()
    assert app.returncode == 1  # Only that child failed.
    daemon.terminate()
    assert len(re.findall(r"app\[\d+\]: installed", daemon.communicate()[1])) == 3


def test_a_new_phase_gets_code_of_its_own(profix):
    app = profix.run("--", profix.build("processes/pool.c", "table.c"), "1")
    profix.wait(lambda it: it["jit"]["kept"] == 1)
    print(file=app.stdin, flush=True)
    assert profix.wait(lambda it: it["jit"]["kept"] == 2)["jit"]["reverted"] == 0
    finish(app)


def test_kept_code_is_cached_steered_and_quarantined(profix):
    """One story, since each part needs code that has won a trial."""
    program = profix.build("server.c", "table.c", flags=["-no-pie"])
    first = profix.run("--", program)
    profix.judged(first)
    finish(first)

    daemon = profix.start_daemon()
    copy = profix.folder / "copy"
    copy.write_bytes(program.read_bytes())
    copy.chmod(0o755)
    app = profix.run("--no-bursts", "--", copy)
    status = running_kept_code(profix, app)
    assert logged(status, "trying") == [first.pid]
    assert "taken from the cache" in status["jit"]["reason"]

    assert profix.ctl("jit", "off", "--all").stdout == "The JIT is off for all programs.\n"
    assert jumping_entries(program, app.pid) == 0
    daemon.terminate()
    daemon.wait()
    profix.start_daemon()
    status = profix.wait(lambda it: any("JIT off" in p["activity"] for p in it["processes"]))
    assert status["jit"]["off"]
    assert logged(status, "back to the original") == [app.pid]
    assert "off for all programs" in profix.refusal("jit", "on", "app")
    assert profix.ctl("jit", "on", "--all").returncode == 0
    assert jumping_entries(program, app.pid) > 0

    app.send_signal(signal.SIGTERM)
    app.wait()
    crashing, sibling = profix.run("--no-bursts", program), profix.run("--no-bursts", program)
    profix.wait(lambda it: {crashing.pid, sibling.pid} <= set(logged(it, "installed")))
    crashing.send_signal(signal.SIGSEGV)
    crashing.wait()
    status = profix.wait(lambda it: logged(it, "back to the original")[-1] == sibling.pid)
    assert status["jit"]["generations"][0]["state"] == "quarantined"
    assert logged(status, "crashed") == [crashing.pid]
    assert finish(sibling) == checksums_of(program)

    restarted = profix.run("--", copy)
    profix.wait(lambda it: any("quarantine" in p["activity"] for p in it["processes"]))
    assert jumping_entries(program, restarted.pid) == 0
    assert profix.ctl("jit", "on", "app").returncode == 0
    running_kept_code(profix, restarted)
    assert profix.ctl("jit", "revert", "app").returncode == 0
    assert "reverted: on request" in profix.query("status", "app")["jit"]["reason"]
    assert logged(profix.query("status", "app"), "back to the original")[-1] == restarted.pid
    assert finish(restarted) == checksums_of(program)


def test_kept_code_is_tried_again_and_goes_once_it_is_slower(profix):
    program = profix.build("adaptive/turncoat.c", "table.c", flags=["-no-pie"])
    first = profix.run("--", program)
    running_kept_code(profix, first)
    finish(first)

    app = profix.run("--no-bursts", "--", program, "turned")
    status = profix.wait(lambda it: logged(it, "back to the original"))
    assert logged(status, "installed") == [first.pid, app.pid]
    assert "tried again, it was no longer faster" in status["jit"]["reason"]
    assert jumping_entries(program, app.pid) == 0


def test_switching_off_ends_a_trial_at_once(profix):
    program = profix.build("server.c", "table.c", flags=["-no-pie"])
    app = profix.run("--no-bursts", "--", program)
    profix.wait(lambda it: it["processes"][0]["activity"] == "in a trial")
    assert profix.ctl("jit", "off", "app").stdout == "The JIT is off for app.\n"
    assert not any(jumping_entries(program, app.pid) for _ in range(2000))
    assert profix.query("status", "app")["jit"]["reverted"] == 1
    assert finish(app) == checksums_of(program)


def test_a_log_that_nobody_reads_holds_nothing_up(profix):
    daemon = profix.start_daemon()
    with open(f"/proc/{daemon.pid}/fd/2", "wb", buffering=0) as log:
        log.write(bytes(fcntl.fcntl(log, fcntl.F_GETPIPE_SZ)))
    program = profix.build("server.c", "table.c")
    assert finish(profix.run("--swap", "optimised", "--", program)) == checksums_of(program)
    assert logged(profix.query("status", "app"), "installed")


def test_compiles_start_at_idle_priority(profix):
    daemon = profix.start_daemon()
    profix.run("--", profix.build("server.c", "table.c"))
    children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")

    def is_idle(pid):
        try:
            return os.sched_getscheduler(int(pid)) == os.SCHED_IDLE
        except ProcessLookupError:
            return False

    def has_idle_worker():
        return any(is_idle(pid) for _ in range(2000) for pid in children.read_text().split())

    wait_for(has_idle_worker, "a worker at idle priority")


def test_jit_says_what_is_wrong_with_its_arguments(profix):
    assert "is not one of: on, off, revert" in profix.refusal("jit", "maybe", "app")
    assert "name or --all" in profix.refusal("jit", "off")
    assert "name or --all" in profix.refusal("jit", "off", "--all", "app")
    assert "no program named 'app'" in profix.refusal("jit", "off", "app")


@needs_root
def test_a_user_steers_only_their_own_programs(profix):
    profix.start_daemon()
    profix.run("--", "sleep", "100")
    profix.sampled(0)
    assert "no program named" in profix.refusal("jit", "off", "app", user=NOBODY)
    assert "only root" in profix.refusal("jit", "off", "--all", "--user", "root", user=NOBODY)
    assert profix.ctl("jit", "off", "--all", user=NOBODY).returncode == 0
    assert not profix.query("status", "app")["jit"]["off"]

    profix.run("--", "sleep", "100", user=NOBODY)
    assert profix.ctl("jit", "off", "--all").returncode == 0
    assert "root can run" in profix.refusal("jit", "on", "--all", user=NOBODY)
    assert profix.sampled(0, user=NOBODY)["jit"]["off"]
