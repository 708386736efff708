"""A call that stays in a loop of unwanted code moves on to plain code, and computes the same."""

import os
import subprocess
from pathlib import Path

import pytest
from conftest import PATIENCE, wait_for

SWAPS = ["counting", "optimised"]


def code_file(app):
    """The inode and name of the file that the stuck call runs in."""
    app.stdin.write("?")
    app.stdin.flush()
    answer = app.stdout.readline()
    assert answer, f"the program ended with {app.wait()}"
    for line in Path(f"/proc/{app.pid}/maps").read_text().splitlines():
        addresses, _, _, _, *file = line.split()
        start, end = (int(it, 16) for it in addresses.split("-"))
        if start <= int(answer, 16) < end:
            return " ".join(file)
    raise AssertionError(f"{answer} is not mapped")


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) / os.sysconf("SC_CLK_TCK")


def log_of(profix):
    return "\n".join(it["message"] for it in profix.query("status", "app")["jit"]["log"])


def strand(profix, program, scenario, swap):
    """Returns a process whose call is in code that no entry leads to, and the file of that code."""
    app = profix.run("--swap", swap, "--", program, scenario)
    unwanted = code_file(app)
    assert "profix-code" in unwanted, profix.query("status", "app")["jit"]
    assert profix.ctl("jit", "off", "app").returncode == 0
    return app, unwanted


def assert_right(app, program, scenario):
    output, errors = app.communicate(timeout=PATIENCE)
    assert (app.returncode, errors) == (0, "")
    again = [program, scenario, output.split()[0]]
    assert output == subprocess.check_output(again, text=True, env={"PROFIX_DISABLE": "1"})


def assert_moves(profix, program, scenario, swap):
    app, unwanted = strand(profix, program, scenario, swap)

    def has_moved():
        log = log_of(profix)
        assert "stays in unwanted code" not in log
        return "moved a long call" in log and code_file(app) != unwanted

    wait_for(has_moved, "the call to move")
    assert_right(app, program, scenario)


@pytest.mark.parametrize("swap", SWAPS)
@pytest.mark.parametrize(
    "scenario",
    ["arithmetic", "locals", "structs", "varargs", "tail_calls", "labels", "two_ways_in"],
)
def test_a_stuck_call_moves_with_all_that_it_holds(profix, scenario, swap):
    assert_moves(profix, profix.build("adaptive/stuck.c"), scenario, swap)


@pytest.mark.parametrize("swap", SWAPS)
def test_exceptions_cross_both_frames_of_a_moved_call(profix, swap):
    program = profix.build("adaptive/stuck.cpp", compiler="clang++-19", flags=["-g"])
    assert_moves(profix, program, "exceptions", swap)


@pytest.mark.parametrize(
    ("source", "compiler", "scenario"),
    [("stuck.c", "clang-19", "late_varargs"), ("stuck.cpp", "clang++-19", "unwinding")],
)
def test_a_call_that_is_tied_to_its_frame_stays(profix, source, compiler, scenario):
    program = profix.build(f"adaptive/{source}", compiler=compiler)
    app, unwanted = strand(profix, program, scenario, "counting")
    wait_for(lambda: cpu_seconds(app.pid) > 4, "the time that a rescue would take")

    assert "long call" not in log_of(profix) and "stays" not in log_of(profix)
    assert code_file(app) == unwanted
    assert_right(app, program, scenario)
