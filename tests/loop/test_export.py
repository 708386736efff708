import json
import re
import subprocess

import pytest
from conftest import PROGRAMS, checksums_of, finish

SOURCES = ("server.c", "table.c")
STRICT = ["-Wprofile-instr-out-of-date", "-Wbackend-plugin"]  # Errors, under -Werror.


def profdata(*arguments):
    return subprocess.check_output(["llvm-profdata-19", *arguments], text=True)


def overlap_with_instrumented(profix, profile):
    instrumented = profix.build(*SOURCES, flags=["-fprofile-generate"], plugin=False, name="gen")
    raw, truth = profix.folder / "truth.raw", profix.folder / "truth.profdata"
    counting = profix.start(instrumented, LLVM_PROFILE_FILE=str(raw), PROFIX_NAME="truth")
    profix.start("profixctl", "attach", str(counting.pid), "--name", "truth")
    profix.sampled(100, "truth")
    finish(counting)
    profdata("merge", raw, "-o", truth)
    report = profdata("overlap", profile, truth)
    assert "mismatch" not in report
    return float(re.search(r"Edge profile overlap: ([\d.]+)%", report)[1])


def test_bursts_give_the_true_odds_after_the_process_and_its_binary_are_gone(profix, capfd):
    program = profix.build(*SOURCES)
    expected = checksums_of(program)
    app = profix.run("--no-jit", "--", program)
    profix.wait(lambda it: it["bursts"] >= 20)
    finish(app)
    program.unlink()
    profile = profix.folder / "app.profdata"
    assert profix.query("export", "app", "-o", profile)["counted_functions"] >= 3

    record = profdata("show", "--function=;serve", "--counts", "--ic-targets", profile)
    rare, common = sorted(json.loads(re.search(r"Block counts: (.*)", record)[1]))
    assert rare / common == pytest.approx(0.1, rel=0.15)
    targets = dict(re.findall(r";(on_\w+), +\d+ \] \(([\d.]+)%\)", record))
    assert {name: float(share) for name, share in targets.items()} == pytest.approx(
        {"on_read": 75, "on_write": 25}, abs=0.5
    )
    assert overlap_with_instrumented(profix, profile) > 99

    for plugin in (False, True):
        flags = [f"-fprofile-use={profile}", *STRICT]
        flags += ["-Rpass-missed=inline", "-fdiagnostics-show-hotness"]
        rebuilt = profix.build(*SOURCES, flags=flags, plugin=plugin)
        assert re.search(r"table_at.*into on_read.*hotness: \d{7}", capfd.readouterr().err)
        assert checksums_of(rebuilt) == expected


def test_line_tables_do_not_change_the_hashes(profix):
    def hashes(*flags):
        command = ["clang-19", "-O2", "-fprofile-generate", "-S", "-emit-llvm", "-o-", *flags]
        ir = subprocess.check_output([*command, PROGRAMS / "table.c"], text=True)
        return re.findall(r"@__profd_(\w+) = .*? \{ i64 \S+ i64 (\d+)", ir)

    ours = profix.ctl("flags", "--cflags").stdout.split()
    assert hashes("-g") != hashes()
    assert hashes(*ours) == hashes()
    assert hashes("-g", *ours) == hashes("-g")


def test_samples_alone_are_repaired(profix):
    app = profix.run("--no-jit", "--no-bursts", "--", profix.build(*SOURCES))
    profix.sampled(1000)
    finish(app)

    exports = {}
    for method in ("gnn", "flow", "none"):
        profile = profix.folder / method
        summary = profix.query("export", "app", "-o", profile, "--repair", method, "--since", "1h")
        assert summary["counted_functions"] == 0
        profix.build(*SOURCES, flags=[f"-fprofile-use={profile}", *STRICT], plugin=False)
        exports[method] = profile.read_bytes()
    assert len(set(exports.values())) == 3
    assert overlap_with_instrumented(profix, profix.folder / "gnn") > 50
    profix.query("export", "app", "-o", profix.folder / "again")
    assert (profix.folder / "again").read_bytes() == exports["gnn"]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        ({"plugin": False}, "none of its sampled code holds IR"),
        ({"flags": ["-s"]}, "no line tables"),
        ({"flags": ["-gdwarf-4", "-gsplit-dwarf"]}, "build it with -gdwarf-5"),
    ],
)
def test_an_unusable_binary_is_explained_and_nothing_is_written(profix, build, cause):
    app = profix.run("--", profix.build("shares.c", **build))
    profix.sampled(50)
    finish(app)
    assert cause in profix.refusal("export", "app", "-o", "out.profdata")
    assert not list(profix.folder.glob("out*"))


def test_without_data_an_earlier_export_is_left_alone(profix):
    earlier = profix.folder / "out.profdata"
    earlier.write_text("earlier")
    assert "no program named 'app'" in profix.refusal("export", "app", "-o", earlier)
    sleeper = profix.start("sh", "-c", "echo ready; read line")
    sleeper.stdout.readline()
    assert profix.ctl("attach", str(sleeper.pid), "--name", "app").returncode == 0
    assert "'app' has no samples" in profix.refusal("export", "app", "-o", earlier)
    assert earlier.read_text() == "earlier"


def test_damaged_ir_is_refused_and_the_program_runs_on(profix):
    program = profix.build("shares.c")
    contents = bytearray(program.read_bytes())
    frame = contents.index(b"\x28\xb5\x2f\xfd", contents.index(b"PFXI"))
    contents[frame + 40 : frame + 200] = bytes(160)
    program.write_bytes(contents)
    app = profix.run("--", program)
    assert "damaged" in profix.wait(lambda it: it["jit"]["reason"])["jit"]["reason"]
    assert "damaged" in profix.refusal("export", "app", "-o", "out.profdata")
    assert finish(app) == checksums_of(program)
