#!/usr/bin/python3
"""Measures calls that never return from a counting copy or a losing version, once they have moved.

Each figure is CPU time against the same binary without Profix. The losing version is compiled from
the counts of the opposite input.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from loop import BENCH, fresh_daemon, output_of, print_row, profiled, summarise, variant, wait_until
from race import Runner

SWAPS = {"from a counting copy": "counting", "from a losing version": "optimised"}


def command_of(program: str, folder: Path) -> list[str]:
    if program == "lua":
        return [variant("lua", "plugin"), "ref", "1", str(BENCH / "stuck-programs/script.lua")]
    flags = output_of("profixctl", "flags", "--cflags", "--libs").split()
    output_of(
        "clang-19", "-O2", BENCH / f"stuck-programs/{program}.c", *flags, "-o", folder / program
    )
    return [str(folder / program)]


def count_opposite(name: str, command: Sequence[str]) -> None:
    counted = ["env", "OPPOSITE=1", *profiled(name, command, "--swap", "counting")]
    with subprocess.Popen(counted) as process:
        try:
            wait_until(name, lambda status: status["bursts"] > 0)
        finally:
            process.terminate()


def strand(swap: str, command: Sequence[str], runners: list[Runner]) -> None:
    """Adds a runner whose call entered new code, and has since left it."""
    if swap == "optimised":
        count_opposite(swap, command)
    runner = Runner(profiled(swap, command, "--swap", swap), min(os.sched_getaffinity(0)))
    runners.append(runner)
    wait_until(swap, lambda _: runner.marks)
    output_of("profixctl", "jit", "off", swap)
    wait_until(swap, lambda status: "moved a long call" in str(status["jit"]["log"]))


def measure(command: Sequence[str], seconds: float) -> dict[str, float]:
    alone = ["env", "PROFIX_DISABLE=1", *command]
    runners: list[Runner] = []
    with fresh_daemon():
        try:
            for swap in SWAPS.values():
                strand(swap, command, runners)
            runners += [Runner(alone, min(os.sched_getaffinity(0))) for _ in range(2)]
            start = time.monotonic() + seconds / 4
            time.sleep(seconds)
        finally:
            for runner in runners:
                runner.process.terminate()
                runner.process.wait()
    *costs, base = (runner.cost_since(start) for runner in runners)
    return {name: cost / base for name, cost in zip([*SWAPS, "control"], costs, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=["vectors", "branches", "lua"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=12)
    arguments = parser.parse_args()
    os.environ["PATH"] += f":{BENCH.parent / 'build'}"

    for index, program in enumerate(arguments.programs):
        with tempfile.TemporaryDirectory() as folder:
            command = command_of(program, Path(folder))
            row = summarise([measure(command, arguments.seconds) for _ in range(arguments.rounds)])
        print_row(program, row, with_header=index == 0)


if __name__ == "__main__":
    main()
