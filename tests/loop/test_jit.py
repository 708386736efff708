import os
import re
import signal
from pathlib import Path

import pytest
from conftest import checksums_of, finish, jumping_entries, wait_for


def skipped(status):
    return {it["function"]: it["reason"] for it in status["jit"]["skipped"]}


def mappings(pid):
    return Path(f"/proc/{pid}/maps").read_text()


def workers_of(daemon):
    children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text()
    return [int(pid) for pid in children.split()]


def test_code_from_two_files_is_optimised_together_and_kept(profix):
    program = profix.build("server.c", "table.c")
    app = profix.run("--", program)
    status = profix.judged(app)

    assert (status["jit"]["installed"], status["jit"]["kept"]) == (1, 1)
    assert not re.search(r" .wx. ", mappings(app.pid))
    profix.sampled(status["samples"] + 100)
    top = profix.query("top", "app")["functions"]
    assert {it["binary"] for it in top if it["share"] > 0.02} == {"app"}
    assert finish(app) == checksums_of(program)


@pytest.mark.parametrize(
    "flags",
    [[], ["-fno-pic", "-no-pie", "-O3", "-fcf-protection"], ["-fPIC", "-g", "-Os"]],
    ids=str,
)
def test_c_behaves_the_same_or_is_skipped_with_a_reason(profix, flags):
    program = profix.build("features.c", "table.c", flags=flags)
    app = profix.run("--", program)
    reasons = skipped(profix.judged(app))

    assert reasons == {
        "with_setjmp": "it calls setjmp or vfork",
        "with_stored_label": "it stores or passes on the addresses of its labels",
    }
    assert finish(app) == checksums_of(program)


def test_tail_calls_small_frames_wrapping_and_a_private_malloc_are_respected(profix):
    program = profix.build("fragile.c", "table.c", flags=["-fno-builtin"])
    app = profix.run("--", program)
    assert skipped(profix.judged(app)) == {}
    assert finish(app) == checksums_of(program)


@pytest.mark.parametrize("flags", [["-Os"], ["-static-libgcc", "-static-libstdc++"]], ids=str)
def test_exceptions_cross_new_code(profix, flags):
    program = profix.build("exceptions.cpp", compiler="clang++-19", flags=flags)
    app = profix.run("--", program)
    assert skipped(profix.judged(app)) == {}
    names = [it["name"] for it in profix.query("top", "app")["functions"]]
    assert "shapes::measure(shapes::Shape const&, int)" in names
    assert finish(app) == checksums_of(program)


def test_each_switch_stops_its_kind_of_code(profix):
    program = profix.build("server.c", "table.c")
    app = profix.run("--no-bursts", "--", program)
    assert profix.judged(app)["bursts"] == 0
    finish(app)

    untouched = profix.start(
        "profixctl", "run", "--name", "off", "--no-jit", "--no-bursts", program
    )
    profix.start("profixctl", "run", "--name", "counted", "--no-jit", program)
    assert profix.wait(lambda it: it["bursts"] > 30, "counted")["jit"]["installed"] == 0
    assert "profix-code" not in mappings(untouched.pid)


def test_the_name_and_switches_outlast_the_daemon(profix):
    daemon = profix.start_daemon()
    profix.run("--no-jit", "--", profix.build("server.c", "table.c", name="other-name"))
    profix.sampled(1)
    daemon.terminate()
    daemon.wait()
    profix.start_daemon()
    assert profix.wait(lambda it: it["bursts"] > 30)["jit"]["installed"] == 0


def test_a_program_without_ir_is_told_so(profix):
    profix.run("--", profix.build("shares.c", plugin=False))
    assert "holds no IR" in profix.wait(lambda it: it["jit"]["reason"])["jit"]["reason"]


@pytest.mark.parametrize("activity", ["counting in bursts", "in a trial"])
def test_killing_the_daemon_while_entries_are_patched_restores_them(profix, activity):
    program = profix.build("server.c", "table.c", flags=["-no-pie"])
    daemon = profix.start_daemon()
    app = profix.run("--", program)
    profix.wait(lambda it: it["processes"][0]["activity"] == activity)

    def caught_in_the_act():
        if not any(jumping_entries(program, app.pid) for _ in range(200)):
            return False
        app.send_signal(signal.SIGSTOP)
        os.waitpid(app.pid, os.WUNTRACED)
        if caught := jumping_entries(program, app.pid) > 0:
            daemon.kill()
            daemon.wait()
        app.send_signal(signal.SIGCONT)
        return caught

    wait_for(caught_in_the_act, "a patched entry")
    wait_for(lambda: jumping_entries(program, app.pid) == 0, "the original code")

    profix.start_daemon()
    assert profix.judged(app)["jit"]["kept"] == 1
    assert finish(app) == checksums_of(program)


def test_kept_code_outlives_the_daemon_and_a_detach(profix):
    program = profix.build("server.c", "table.c", flags=["-no-pie"])
    daemon = profix.start_daemon()
    app = profix.run("--", program)
    profix.wait(lambda it: it["processes"][0]["activity"] == "running optimised code")
    assert profix.ctl("detach", "app").returncode == 0
    wait_for(lambda: len(os.listdir(f"/proc/{app.pid}/task")) == 1, "our thread to end")
    daemon.kill()
    assert jumping_entries(program, app.pid) > 0
    assert finish(app) == checksums_of(program)


def test_a_worker_is_sandboxed_and_may_be_killed(profix):
    program = profix.build("server.c", "table.c")
    daemon = profix.start_daemon()
    app = profix.run("--", program)
    profix.sampled(300)  # The worker that inspects the binary has gone by now.

    def sandboxed_worker():
        for pid in (pid for _ in range(500) for pid in workers_of(daemon)):
            try:
                status = Path(f"/proc/{pid}/status").read_text()
                if "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status and "VmSize" in status:
                    os.kill(pid, signal.SIGKILL)
                    return status
            except OSError:
                continue
        return None

    assert "\nUid:\t0\t" not in wait_for(sandboxed_worker, "a worker")
    assert profix.judged(app)["jit"]["kept"] == 1
    assert finish(app) == checksums_of(program)
