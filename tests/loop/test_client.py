import os
import re
import subprocess

from conftest import ROOT, checksums_of, finish


def test_the_library_exports_its_version_script_and_needs_only_libc(profix):
    library = profix.prefix / "lib/libprofixclient.so"
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    script = (ROOT / "libclient/profixclient.map").read_text()
    header = (profix.prefix / "include/profix.h").read_text()
    exported = set(re.findall(r" [TD] (\w+)", symbols))
    for_debuggers = {"__jit_debug_descriptor", "__jit_debug_register_code"}

    assert exported == set(re.findall(r"(\w+);", script))
    declared = set(re.findall(r"^(?:int|void) (profix_\w+)\(", header, re.MULTILINE))
    assert exported == declared | for_debuggers
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    assert re.findall(r"NEEDED.*\[(.*)\]", dynamic) == ["libc.so.6"]


def test_pkg_config_is_enough_to_build_and_register(profix):
    package = profix.prefix / "lib/pkgconfig/profixclient.pc"
    flags = subprocess.check_output(
        ["pkg-config", "--define-prefix", "--cflags", "--libs", package]
    )
    source, program = ROOT / "tests/loop/programs/shares.c", profix.folder / "app"
    subprocess.run(["gcc", "-Wl,--as-needed", source, *flags.split(), "-o", program], check=True)
    profix.start_daemon()
    profix.start(program, LD_LIBRARY_PATH=str(profix.prefix / "lib"))
    assert profix.sampled(1)["name"] == "app"


def test_a_program_names_itself_unless_the_environment_does(profix):
    program = profix.build("guest.c")
    profix.start_daemon()
    first = profix.start(program, "chosen")
    second = profix.start(program, "chosen", PROFIX_NAME="overruled")
    assert [it["pid"] for it in profix.sampled(20, "chosen")["processes"]] == [first.pid]
    assert [it["pid"] for it in profix.sampled(20, "overruled")["processes"]] == [second.pid]


def test_a_paused_program_is_not_sampled(profix):
    program = profix.build("guest.c")
    profix.start_daemon()
    profix.start(program, "pause", "paused")
    profix.start(program, "pause", "resumed", "resume")
    profix.sampled(300, "resumed")
    status = profix.query("status", "paused")
    assert (status["samples"], status["processes"][0]["activity"]) == (0, "paused")


def test_consent_by_call_with_progress_marks_a_log_and_every_descriptor_closed(profix):
    program = profix.build("guest.c")
    profix.start_daemon()
    app = profix.start(program, "accept", "log", "close")
    assert app.stderr.readline() == "log: connected to the daemon\n"
    status = profix.wait(lambda it: it["bursts"] > 0)
    assert status["processes"][0]["pid"] == app.pid
    assert sorted(os.listdir(f"/proc/{app.pid}/fd")) == ["0", "1", "2"]
    assert app.communicate()[0].split() == checksums_of(program)


def test_our_threads_do_not_keep_a_process_whose_main_thread_left(profix):
    program = profix.build("guest.c")
    profix.start_daemon()
    app = profix.start(program, "accept", "leave")
    profix.sampled(10)
    assert finish(app) == checksums_of(program)


def test_disabled_means_nothing_at_all(profix):
    program = profix.build("guest.c")
    profix.start_daemon()
    app = profix.start(program, "name", "accept", PROFIX_DISABLE="1", PROFIX_JIT="1")
    refusals = app.communicate()[0].splitlines()[:2]
    assert refusals == ["name: Operation not permitted", "accept: Operation not permitted"]
    assert profix.query("status") == {"programs": []}
