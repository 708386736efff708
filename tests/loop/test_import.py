"""`import` takes what the real `perf record` writes, and refuses the rest with the cause."""

import random
import subprocess

import pytest
from conftest import PROGRAMS

SOURCES = ("attribution/host.c", "attribution/work.c")
QUARTERS = {"three_quarters": 0.75, "one_quarter": 0.25}


def record(profix, program, *options, scenario="plain"):
    recording = profix.folder / "perf.data"
    perf = ["perf", "record", "-q", "--no-buildid-cache", "--no-bpf-event", *options]
    command = [*perf, "-o", recording, "--", "sh", "-c", f"{program} {scenario} 300 | cat"]
    subprocess.run(command, check=True, env=profix.env | {"PROFIX_DISABLE": "1"})
    return recording


@pytest.mark.parametrize(
    ("options", "scenario"),
    [
        ("-e cpu-clock", "plain"),
        ("-e task-clock:u -c 500000 -g --no-buildid", "orphans"),
        ("-e page-faults,cpu-clock -F 997 --buildid-mmap --sample-cpu", "plain"),
    ],
)
def test_a_recording_gives_the_true_shares_and_an_export(profix, options, scenario):
    program = profix.build(*SOURCES)
    recording = record(profix, program, *options.split(), scenario=scenario)
    if "--no-buildid" not in options:
        program = program.rename(profix.folder / "renamed")
    added = profix.query("import", recording, "--binary", program, "--name", "app")

    status = profix.query("status", "app")
    assert (status["sampler"], status["samples"]) == (
        "perf.data",
        pytest.approx(added["samples"], abs=5),
    )
    assert status["cpu_seconds"] == pytest.approx(0.3, rel=0.2)
    top = {it["name"]: it["share"] for it in profix.query("top", "app")["functions"][:2]}
    assert top == pytest.approx(QUARTERS, abs=0.06)
    assert profix.query("export", "app", "-o", "out")["inferred_functions"] >= 2


def test_what_cannot_be_used_is_refused_with_its_cause_and_stores_nothing(profix):
    def cause(recording, binary="app"):
        return profix.refusal("import", recording, "--binary", binary)

    program = profix.build(*SOURCES)
    assert "no samples of cycles" in cause(record(profix, program, "-e", "page-faults"))
    assert "with -z" in cause(record(profix, program, "-e", "cpu-clock", "-z"))
    recording = record(profix, program, "-e", "cpu-clock")
    (profix.folder / "cut").write_bytes(recording.read_bytes()[:4000])
    (profix.folder / "empty").touch()
    assert "cut short" in cause("cut")
    assert "not a perf.data" in cause("empty")
    assert "not a perf.data" in cause("app")
    assert "regular files" in cause(".")
    assert "cannot open missing" in cause("missing")
    assert "cannot use work.c" in cause(recording, PROGRAMS / SOURCES[1])
    assert "no sample fell in" in cause(recording, profix.build(*SOURCES, flags=["-O1"], name="b"))
    assert "another build of app" in cause(recording, profix.build(*SOURCES, flags=["-O1"]))
    assert profix.query("status") == {"programs": []}


def test_damage_never_crashes_the_reader(profix):
    program = profix.build(*SOURCES)
    whole = record(profix, program, "-e", "cpu-clock", "-F", "99").read_bytes()
    daemon = profix.start_daemon()
    generator = random.Random(5)
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(generator.choice([1, 5, 50])):
            damaged[generator.randrange(generator.choice([400, len(whole)]))] = generator.randrange(
                256
            )
        (profix.folder / "damaged").write_bytes(damaged)
        result = profix.ctl("import", "damaged", "--binary", program)
        assert result.returncode in (0, 1)
        assert "worker" not in result.stderr
    assert daemon.poll() is None
