"""Samples go to the right function of the right binary. Every program here has known shares."""

import json
import os
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import NOBODY, PATIENCE, PROGRAMS, needs_root, wait_for
from swapping import compile_object

HOST, WORK = "attribution/host.c", "attribution/work.c"
SHARED = ["-fPIC", "-shared"]
CPU_MS = "600"
QUARTERS = {"three_quarters": 0.75, "one_quarter": 0.25}
LINKERS = ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"]
WIDE_PAGES = "-Wl,-z,max-page-size=65536"


def build(profix, *sources, flags=(), name="app", compiler="clang-19"):
    """With neither the plugin nor the client."""
    output = profix.folder / name
    command = [compiler, "-O2", "-D_GNU_SOURCE", "-Werror", *(PROGRAMS / it for it in sources)]
    subprocess.run([*command, *flags, "-o", output], check=True, cwd=profix.folder)
    return output


def finish(*apps):
    for app in apps:
        assert (app.communicate(timeout=PATIENCE)[1], app.returncode) == ("", 0)


def shares(profix, *keys, user=None):
    """Of the rows that hold any real time, by name or by those keys."""
    rows = profix.query("top", "app", user=user)["functions"]
    found = {}
    for row in (it for it in rows if it["share"] > 0.03):
        key = tuple(row[it] for it in keys) if keys else row["name"]
        assert key not in found, rows
        found[key] = row["share"]
    return pytest.approx(found, abs=0.08)


def quarters_of(*parts):
    """The expected shares by (part, name), for three parts of work in one and one in the other."""
    weights = [0.75, 0.25] if len(parts) > 1 else [1]
    return {
        (part, name): weight * share
        for part, weight in zip(parts, weights, strict=True)
        for name, share in QUARTERS.items()
    }


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("kind", ["-pie", "-no-pie", f"-pie {WIDE_PAGES}"])
def test_an_executable_and_a_library(profix, linker, kind):
    flags = [linker, *kind.split()]
    renamed = ["-Dwork_for=other_work_for", "-DLINKAGE=static"]
    library = build(profix, WORK, flags=[*SHARED, *renamed, linker, WIDE_PAGES], name="lib.so")
    program = build(profix, HOST, WORK, flags=[*flags, "-Wl,--no-as-needed", library, "-fPIE"])
    finish(profix.run("--", program, "plain", CPU_MS))
    assert quarters_of("app", "lib.so") == shares(profix, "binary", "name")


def test_two_copies_of_one_pie_at_once(profix):
    program = build(profix, HOST, WORK)
    finish(*(profix.run("--", program, "plain", "500") for _ in range(2)))
    assert shares(profix) == QUARTERS


@pytest.mark.parametrize("flags", [*LINKERS, "-no-pie -fuse-ld=lld", "-Wl,-z,noseparate-code"])
def test_text_that_was_moved_to_anonymous_memory(profix, flags):
    app = profix.start(build(profix, HOST, WORK, flags=flags.split()), "remapped", CPU_MS)
    app.stdout.readline()
    assert profix.ctl("attach", str(app.pid), "--name", "app").returncode == 0
    finish(app)
    assert quarters_of("app") == shares(profix, "binary", "name")


def test_a_library_in_the_place_of_another(profix):
    first = build(profix, WORK, flags=SHARED, name="first.so")
    second = shutil.copy(first, profix.folder / "second.so")
    with open(second, "ab") as file:
        file.write(b"another build")
    finish(profix.run("--", build(profix, HOST, WORK), "reloads", CPU_MS, first, second))
    assert quarters_of("first.so", "second.so") == shares(profix, "binary", "name")


def test_workers_whose_parent_has_gone(profix):
    finish(profix.run("--", build(profix, HOST, WORK), "orphans", CPU_MS))
    assert shares(profix) == QUARTERS


def skip_unless_others_can_sample():
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("kernel.perf_event_paranoid keeps other users from sampling")


@pytest.mark.parametrize("user", [None, pytest.param(NOBODY, marks=needs_root)])
def test_a_late_thread_that_outlives_the_main_one_and_loads_a_library(profix, user):
    if user:
        skip_unless_others_can_sample()
    library = build(profix, WORK, flags=SHARED, name="lib.so")
    finish(profix.run("--", build(profix, HOST, WORK), "main-leaves", CPU_MS, library, user=user))
    assert quarters_of("lib.so") == shares(profix, "binary", "name", user=user)


def test_a_short_command_that_starts_before_the_daemon_runs_again(profix):
    """On one core, the command can be under way by the time that the daemon next waits."""
    on_one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    program = build(profix, HOST, WORK)
    assert "listening" in profix.start(*on_one_core, "profixd").stderr.readline()
    for _ in range(12):
        finish(
            profix.start(*on_one_core, "profixctl", "run", "--name", "app", program, "plain", "80")
        )
    assert shares(profix) == QUARTERS


def test_500_runs_of_about_20_ms(profix):
    program = build(profix, HOST, WORK)
    script = f"for i in $(seq 500); do {program} plain $((15 + i % 11)); done"
    finish(profix.run("--", "sh", "-ec", script))
    assert shares(profix) == QUARTERS


def test_short_processes_leave_nothing_behind(profix):
    daemon = profix.start_daemon()
    true = build(profix, HOST, WORK, flags=["-static", "-Wl,--no-warnings", "-fuse-ld=lld"])
    script = f"while read runs; do for i in $(seq $runs); do {true} plain 0; done; echo; done"
    app = profix.run("--", "sh", "-c", script)

    def holdings_after(runs):
        print(runs, file=app.stdin, flush=True)
        app.stdout.readline()
        profix.wait(lambda it: len(it["processes"]) == 1)
        status = Path(f"/proc/{daemon.pid}/status").read_text().split()
        return len(os.listdir(f"/proc/{daemon.pid}/fd")), int(status[status.index("RssAnon:") + 1])

    descriptors, kibibytes = holdings_after(500)
    descriptors_after, kibibytes_after = holdings_after(10000)
    assert descriptors_after <= descriptors + 8
    assert kibibytes_after < kibibytes + 2048


@needs_root
def test_a_pid_that_is_used_again_and_a_nested_namespace(profix):
    """The daemon is in a pid namespace of its own, in which the next pid can be chosen."""
    first, second = (build(profix, HOST, WORK, flags=[it], name=it) for it in ("-O2", "-O1"))
    script = f"""
        as_1000() {{
            until echo 999 >/proc/sys/kernel/ns_last_pid; sh -c '[ $$ = 1000 ] && exec "$@"' - "$@"
            do sleep 0.01; done
        }}
        unshare --pid --fork {first} plain 300
        as_1000 {first} plain 300
        as_1000 {second} plain 200
        profixctl status >/dev/null  # Which writes the store, before the namespace ends.
    """
    run = ["profixctl", "run", "--name", "app", "--", "sh", "-ec", script]
    finish(profix.start("unshare", "--pid", "--fork", "--mount-proc", "--kill-child", *run))
    assert quarters_of("-O2", "-O1") == shares(profix, "binary", "name")


def test_a_binary_that_is_replaced_and_deleted_stays_apart_from_the_next(profix):
    apps = []
    for cpu_ms, build_id in ((CPU_MS, "aaaaaaaa"), ("200", "bbbbbbbb")):
        program = build(profix, HOST, WORK, flags=[f"-Wl,--build-id=0x{build_id}"])
        apps.append(profix.start(program, "when-told", cpu_ms))
        apps[-1].stdout.readline()
        program.unlink()
    for app in apps:
        assert profix.ctl("attach", str(app.pid), "--name", "app").returncode == 0
    finish(*apps)
    assert quarters_of("aaaaaaaa", "bbbbbbbb") == shares(profix, "build_id", "name")
    assert "app (aaaaaaaa)" in profix.ctl("top", "app").stdout


@needs_root
@pytest.mark.parametrize("user", [None, NOBODY])
def test_a_library_in_a_chroot_in_other_namespaces(profix, user):
    if user:
        skip_unless_others_can_sample()
    (profix.folder / "jail").mkdir()
    build(profix, WORK, flags=SHARED, name="jail/lib.so")
    namespaces = ["--pid", "--fork", "--mount", *(["--map-root-user"] if user else [])]
    command = [build(profix, HOST, WORK), "jailed", CPU_MS, "jail", "/lib.so"]
    finish(profix.run("--", "unshare", *namespaces, *command, user=user))
    assert quarters_of("lib.so") == shares(profix, "binary", "name", user=user)


@pytest.mark.parametrize("swap", [[], ["--swap", "counting"]], ids=["original", "generated"])
def test_static_functions_of_one_name(profix, swap):
    other = profix.folder / "other.c"
    other.write_text(f'#define work_for other_work_for\n#include "{PROGRAMS / WORK}"\n')
    program = profix.build(HOST, WORK, other, flags=["-DLINKAGE=static"])
    finish(profix.run(*swap, "--", program, "plain", CPU_MS))
    assert quarters_of("work.c", "other.c") == shares(profix, "file", "name")
    assert profix.query("top", "app")["swapped_share"] == pytest.approx(bool(swap), abs=0.1)
    assert "three_quarters (other.c)" in profix.ctl("top", "app").stdout


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        (("parse", "parse.cold"), {"parse": 1}),
        (("_ZN2db4scanEi.constprop.0.isra.0", "_ZN2db4scanEi.part.0"), {"db::scan(int)": 1}),
        (
            ("_ZN4core3fmt5write17h0123456789abcdefE", "_RNvNtCs1234_7mycrate3foo3bar.llvm.77"),
            {"core::fmt::write": 0.75, "mycrate::foo::bar": 0.25},
        ),
    ],
    ids=["cold", "c++ clones", "rust"],
)
def test_names_are_for_people(profix, symbols, expected):
    flags = [f'-DTHREE_QUARTERS="{symbols[0]}"', f'-DONE_QUARTER="{symbols[1]}"']
    finish(profix.run("--", build(profix, HOST, WORK, flags=flags), "plain", CPU_MS))
    assert shares(profix) == expected


@pytest.mark.parametrize(
    ("host_flags", "work_flags"),
    [
        ("-gdwarf-4", "-gdwarf-5 -gz"),
        ("-gdwarf-5 -gz", "-gdwarf-4"),
        ("-g", "-g -gsplit-dwarf -DLINKAGE=static"),
    ],
)
def test_samples_find_their_blocks_in_any_dwarf(profix, host_flags, work_flags):
    host = compile_object(profix, HOST, "-D_GNU_SOURCE", *host_flags.split())
    program = profix.build(host, compile_object(profix, WORK, *work_flags.split()), flags=["-gz"])
    for split_part in profix.folder.glob("*.dwo"):
        split_part.unlink()
    finish(profix.run("--no-jit", "--no-bursts", "--", program, "plain", CPU_MS))

    features = profix.folder / "features"
    profix.query("export", "app", "--format", "features", "-o", features)
    functions = map(json.loads, features.read_text().splitlines())
    found = {it["name"].split(";")[-1]: it["time_ns"] / 1e6 / int(CPU_MS) for it in functions}
    assert {name: found[name] for name in QUARTERS} == pytest.approx(QUARTERS, abs=0.1)


def test_a_stripped_binary_is_told_what_is_missing_until_it_has_a_debug_file(profix):
    program = build(profix, HOST, WORK, flags=["-g", "-Wl,--build-id=0xabcdef01"], compiler="gcc")
    script = "objcopy --only-keep-debug --compress-debug-sections app elsewhere; strip app"
    subprocess.run(["sh", "-ec", script], cwd=profix.folder, check=True)
    finish(profix.run("--", program, "plain", "300"))
    assert shares(profix) == {"[unknown]": 1}
    missing = "app has no symbol table; keep it unstripped, or install its debug file as "
    assert missing + "/usr/lib/debug/.build-id/ab/cdef01.debug" in profix.ctl("top", "app").stdout

    script = "mv elsewhere app.debug; objcopy --add-gnu-debuglink=app.debug app; rm -r state"
    wait_for(lambda: not list((profix.folder / "state").glob("*-wal")), "the daemon to leave")
    subprocess.run(["sh", "-ec", script], cwd=profix.folder, check=True)
    finish(profix.run("--", program, "plain", CPU_MS))
    assert shares(profix) == QUARTERS
    assert profix.query("top", "app")["notes"] == []


@pytest.fixture
def own_cgroup():
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    roots = [it[1] for it in mounts if it[2] == "cgroup2" and "rw" in it[3].split(",")]
    if not roots or os.geteuid() != 0:
        pytest.skip("needs root and a cgroup2 file system")
    ours = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[1]
    cgroup = Path(f"{roots[0]}{ours}/profix-test-{os.getpid()}.service")
    yield cgroup
    if cgroup.exists():
        cgroup.rmdir()


def test_a_unit_is_followed_across_restarts(own_cgroup, profix):
    """The cgroup is made, filled and removed here, as systemd would."""
    profix.start_daemon()
    assert "no unit named" in profix.refusal("attach", "--unit", own_cgroup.stem)
    assert "either" in profix.refusal("attach", "1", "--unit", own_cgroup.stem)
    for name, cpu_ms in (("first", CPU_MS), ("second", "200")):
        app = profix.start(
            build(profix, HOST, WORK, flags=[f"-Wl,-rpath,{name}"], name=name), "when-told", cpu_ms
        )
        app.stdout.readline()
        own_cgroup.mkdir()
        (own_cgroup / "cgroup.procs").write_text(str(app.pid))
        if name == "first":
            assert profix.ctl("attach", "--unit", own_cgroup.stem, "--name", "app").returncode == 0
        profix.wait(lambda it, pid=app.pid: [each["pid"] for each in it["processes"]] == [pid])
        finish(app)
        own_cgroup.rmdir()
    assert quarters_of("first", "second") == shares(profix, "binary", "name")
    own_cgroup.mkdir()
    joins = f"echo $$ >{own_cgroup}/cgroup.procs; exec setpriv --reuid={NOBODY} $0 when-told 1"
    service = profix.start("sh", "-c", joins, profix.build(HOST, WORK, plugin=False, name="own"))
    service.stdout.readline()
    profix.wait(lambda it: it["processes"])
    assert [(it["name"], it["owner"]) for it in profix.query("status")["programs"]] == [("app", 0)]
    assert own_cgroup.name in profix.refusal("attach", "--unit", own_cgroup.stem, user=NOBODY)
    finish(service)
    assert profix.ctl("detach", "app").returncode == 0
    assert "no process" in profix.refusal("detach", "app")


def test_top_refreshes_in_a_terminal_unless_told_not_to(profix):
    finish(profix.run("--", build(profix, HOST, WORK), "plain", "100"))
    ours, terminal = os.openpty()
    command, shown = ["profixctl", "top", "app"], b""
    subprocess.run(
        [*command, "--once"], env=profix.env, stdout=terminal, check=True, timeout=PATIENCE
    )
    with subprocess.Popen(command, env=profix.env, stdout=terminal) as top:
        os.close(terminal)
        while shown.count(b"three_quarters") < 3:
            if not select.select([ours], [], [], PATIENCE)[0] or len(shown) > 10000:
                break
            shown += os.read(ours, 4096)
        top.terminate()
    os.close(ours)
    assert shown.count(b"three_quarters") == shown.count(b"\033[H") + 1 >= 3
