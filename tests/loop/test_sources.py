"""What Profix does where perf events are forbidden, and what `doctor` says of a machine."""

import json
import os
import re
import subprocess

import pytest
from conftest import checksums_of, finish


@pytest.fixture
def without_perf(profix):
    return profix.build("without_perf.c", plugin=False, name="without-perf")


@pytest.fixture
def blind_daemon(profix, without_perf):
    daemon = profix.start(without_perf, "profixd", PROFIX_DISABLE="1")
    assert "listening" in daemon.stderr.readline()


def findings(report):
    return {it["name"]: (it["works"], it["finding"]) for it in report["checks"]}


def test_bursts_alone_drive_the_jit_and_an_export(profix, blind_daemon):
    program = profix.build("server.c", "table.c")
    app = profix.run("--", program)
    status = profix.judged(app)
    assert (status["sampler"], status["samples"], status["jit"]["kept"]) == ("bursts", 0, 1)
    assert finish(app) == checksums_of(program)

    profile = profix.folder / "app.profdata"
    assert profix.query("export", "app", "-o", profile)["counted_functions"] >= 3
    command = ["llvm-profdata-19", "show", "--function=;serve", "--counts", profile]
    counts = re.search(r"Block counts: (.*)", subprocess.check_output(command, text=True))[1]
    rare, common = sorted(json.loads(counts))
    assert rare / common == pytest.approx(0.1, rel=0.15)


def test_a_process_that_cannot_be_sampled_cannot_be_attached(profix, blind_daemon):
    sleeper = profix.start("sleep", "100")
    assert "seccomp filter" in profix.refusal("attach", str(sleeper.pid))
    works, finding = findings(profix.query("doctor"))["samples"]
    assert not works
    assert "perf_event_open" in finding


def test_doctor_names_the_sampler_that_a_run_then_gets(profix):
    found = findings(profix.query("doctor"))
    assert all(works for works, _ in found.values())
    assert profix.ctl("run", "--name", "app", "--", "true").returncode == 0
    assert found["samples"][1].endswith(profix.query("status", "app")["sampler"])
    assert re.findall(r"^yes +(\w+)", profix.ctl("doctor").stdout, re.MULTILINE) == list(found)


def test_doctor_says_what_is_missing(profix, without_perf):
    not_a_folder = os.devnull + "/state"
    command = [without_perf, profix.prefix / "bin/profixctl", "doctor", "--json"]
    doctor = profix.start(*command, PATH="/nowhere", PROFIX_STATE_DIR=not_a_folder)
    found = findings(json.loads(doctor.communicate()[0]))
    assert not any(works for works, _ in found.values())
    assert not_a_folder in found["daemon"][1]
    assert "seccomp" in found["patching"][1]
    assert "clang-19" in found["compiler"][1]
