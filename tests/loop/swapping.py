"""Runs a program with every swap forced, and compares it with a run on the original code."""

import subprocess

from conftest import PATIENCE, PROGRAMS

PROBE = "semantics/probe.c"


def results_of(output):
    return [line for line in output.splitlines() if not line.startswith("swapped ")]


def original_results(*command, **env):
    env |= {"PROFIX_DISABLE": "1"}
    return results_of(subprocess.check_output(command, env=env, text=True, timeout=PATIENCE))


def run_swapped(profix, kind, *command, **env):
    """Returns the program's results, and the names of the functions that ran as generated code."""
    app = profix.start("profixctl", "run", "--name", "app", "--swap", kind, "--", *command, **env)
    output, errors = app.communicate(timeout=PATIENCE)
    assert (app.returncode, errors) == (0, ""), output
    names = {line.split()[1] for line in output.splitlines() if line.startswith("swapped ")}
    return results_of(output), names


def swapped_functions(profix, *command, expected=None, kinds=("counting", "optimised"), **env):
    """Checks the results of each kind of code. Optimised code gets the first run's counts."""
    expected = expected or original_results(*command, **env)
    runs = [run_swapped(profix, kind, *command, **env) for kind in kinds]
    for results, names in runs:
        assert results == expected
        assert names == runs[0][1], profix.ctl("status", "app").stdout
    return runs[0][1]


def skipped_functions(profix):
    skipped = profix.query("status", "app")["jit"]["skipped"]
    return {it["function"]: it["reason"] for it in skipped}


def flags_of(profix, which):
    return profix.ctl("flags", which).stdout.split()


def compile_object(profix, source, *flags, plugin=True):
    output = profix.folder / (source.replace("/", "-") + ".o")
    ours = flags_of(profix, "--cflags") if plugin else []
    command = ["clang-19", "-O2", "-Werror", *ours, *flags, "-c", PROGRAMS / source, "-o", output]
    subprocess.run(command, check=True)
    return output
