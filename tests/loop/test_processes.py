"""New code in processes that fork, confine themselves, load libraries or are being debugged."""

import errno
import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import PROGRAMS, checksums_of, finish, needs_root, wait_for


def swapped_a_while(profix):
    """Counting copies have run on both sides of a turn of optimised code."""
    return profix.wait(lambda it: it["bursts"] >= 4 and it["cpu_seconds"] > 1.5)


@pytest.mark.parametrize(
    "habit", ["threads", "sigprof", "forks", pytest.param("drop", marks=needs_root)]
)
def test_swaps_do_not_disturb_a_process(profix, habit):
    program = profix.build("processes/habits.c")
    app = profix.run("--swap", "both", "--", program, habit)
    swapped_a_while(profix)
    assert set(finish(app)) == set(checksums_of(program)) - {"original"} | {"swapped"}


@pytest.mark.parametrize("habit", ["forks", "daemonise", pytest.param("drop", marks=needs_root)])
def test_bursts_reach_a_process_that_has_changed(profix, habit):
    program = profix.build("processes/habits.c")
    profix.start_daemon()
    app = profix.start(program, habit, PROFIX_JIT="1", PROFIX_NO_JIT="1")
    profix.wait(lambda it: it["bursts"] >= 5)
    assert checksums_of(program)[0] in finish(app)


def test_a_filter_on_all_threads_silences_ours_even_when_the_daemon_goes(profix):
    daemon = profix.start_daemon()
    app = profix.run("--", profix.build("processes/habits.c"), "confine-all")
    profix.wait(lambda it: it["processes"][0]["activity"] == "looking for hotspots")
    print(file=app.stdin, flush=True)
    status = profix.sampled(1500)
    assert "seccomp filter" in status["jit"]["reason"]
    assert (status["bursts"], status["processes"][0]["activity"]) == (0, "sampled only")

    daemon.kill()
    waits = Path(f"/proc/{app.pid}/task").glob("*/wchan")
    (ours,) = (it for it in waits if it.parent.name != str(app.pid))
    wait_for(lambda: app.poll() or "futex" in ours.read_text(), "our thread to stand still")
    assert "original" in finish(app)


def test_our_thread_does_not_stay_outside_a_sandbox(profix):
    app = profix.run("--", profix.build("processes/habits.c"), "confine-one")
    profix.wait(lambda it: it["processes"][0]["activity"] == "looking for hotspots")
    print(file=app.stdin, flush=True)
    wait_for(lambda: len(os.listdir(f"/proc/{app.pid}/task")) == 1, "our thread to end")
    assert "original" in finish(app)


def test_a_program_that_starts_under_a_deadly_filter_is_sampled(profix):
    app = profix.run("--", profix.build("processes/habits.c"), "no-sockets", "exec")
    assert profix.sampled(300)["processes"][0]["activity"] == "sampled only"
    assert "original" in finish(app)


@pytest.mark.parametrize("habits", [["no-new-code"], ["no-new-code", "exec"]], ids=str)
def test_a_ban_on_new_code_leaves_sampling(profix, habits):
    app = profix.run("--", profix.build("processes/habits.c"), *habits)
    status = profix.wait(lambda it: app.poll() or it["jit"]["reason"])
    if app.poll() == errno.ENOSYS:
        pytest.skip("this kernel has no PR_SET_MDWE")
    assert "forbids new executable memory" in status["jit"]["reason"]
    profix.sampled(status["samples"] + 50)
    assert "original" in finish(app)


def test_a_program_that_enters_namespaces_gets_no_thread(profix):
    program = profix.build("processes/namespaces.c")
    app = profix.run("--", program)
    assert "namespace" in profix.wait(lambda it: it["jit"]["reason"])["jit"]["reason"]
    assert finish(app) == checksums_of(program)


def test_the_main_thread_can_leave_under_a_filter(profix):
    assert finish(profix.run("--", profix.build("processes/habits.c"), "leave")) == []


def test_a_program_that_unwinds_in_signal_handlers_gets_no_code(profix):
    program = profix.build("processes/backtraces.cpp", compiler="clang++-19")
    app = profix.run("--swap", "optimised", "--", program)
    assert "deadlock" in profix.wait(lambda it: it["jit"]["reason"])["jit"]["reason"]
    finish(app)


def test_a_library_brings_the_client_into_a_plain_host(profix):
    profix.build("processes/reloads.c", flags=["-shared", "-fPIC", "-DFACTOR=1"], name="1.so")
    host = ["gcc", "-D_GNU_SOURCE", PROGRAMS / "processes/reloads.c", "-o", profix.folder / "host"]
    subprocess.run(host, check=True)
    assert finish(profix.run("--swap", "optimised", "--", "./host", "./1.so")) == ["1"]


def test_libraries_that_come_and_go_at_one_address_each_get_their_own_code(profix):
    for factor in (1, 2):
        flags = ["-shared", "-fPIC", f"-DFACTOR={factor}"]
        profix.build("processes/reloads.c", flags=flags, name=f"{factor}.so")
    order = ["1", "2", "2", "1", "1"]
    program = profix.build("processes/reloads.c")
    app = profix.run("--swap", "both", "--", program, *(f"./{it}.so" for it in order))
    assert app.communicate(timeout=90) == ("\n".join([*order, ""]), "")
    assert app.returncode == 0


@pytest.mark.parametrize("code", ["counting", "optimised"])
def test_gdb_names_new_frames_live_and_in_a_core_dump(profix, code):
    def backtrace(*arguments, **env):
        gdb = profix.start("gdb", "-q", "-nx", "-batch", *arguments, **env)
        output = gdb.communicate(timeout=90)[0]
        return re.findall(r"^#.* in (\w+_frame|main)\b", output, re.MULTILINE)

    program = profix.build("processes/frames.c")
    profix.start_daemon()
    script = ["-ex", "set disable-randomization off", "-ex", "run stop", "-ex", "bt"]
    live = backtrace(*script, "-ex", "gcore core", program, PROFIX_JIT="1", PROFIX_SWAP=code)
    assert live == ["inner_frame", "outer_frame", "main"]
    assert backtrace("-ex", "bt", program, "core") == live


@needs_root
def test_perf_names_new_code_on_request_and_no_file_is_written_otherwise(profix):
    program = profix.build("processes/frames.c")
    app = profix.run("--swap", "optimised", "--perf-map", "--", program)
    unasked = profix.start("profixctl", "run", "--swap", "optimised", "--name", "other", program)
    names = Path(f"/tmp/perf-{app.pid}.map")
    try:
        profix.sampled(100)
        profix.sampled(10, "other")
        record = ["perf", "record", "-N", "-q", "-e", "cpu-clock:u", "-p", str(app.pid)]
        subprocess.run([*record, "sleep", "1"], cwd=profix.folder, check=True)
        report = subprocess.check_output(["perf", "report", "--stdio"], cwd=profix.folder)
    finally:
        names.unlink(missing_ok=True)
    assert re.search(rb"\[JIT\] tid \d+ +\[\.\] work\b", report)
    assert profix.query("top", "app")["swapped_share"] > 0.9
    assert not Path(f"/tmp/perf-{unasked.pid}.map").exists()
