#!/usr/bin/python3
"""Measures how the JIT adapts, and prints the table of docs/performance.md."""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scipy import stats

from loop import (
    BENCH,
    FOREVER,
    fresh_daemon,
    interval,
    output_of,
    profiled,
    variant,
    wait_until,
    workload,
)

Jit = dict[str, Any]


@contextmanager
def started(command: Sequence[str]) -> Iterator[int]:
    with subprocess.Popen(command) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


def wait_for_jit(name: str, condition: Callable[[Jit], object], pause: float = 0.2) -> Jit:
    return dict(wait_until(name, lambda status: condition(status["jit"]), pause)["jit"])


def logged(jit: Jit, words: str, pid: int | None = None) -> bool:
    return any(words in it["message"] and it["pid"] == pid for it in jit["log"])


def seconds_to_restart(program: str) -> float:
    command = workload(program, variant(program, "plugin"))
    start = time.monotonic()
    with started(profiled("app", command)) as pid:
        wait_for_jit("app", lambda jit: logged(jit, "installed", pid), pause=0.02)
        return time.monotonic() - start


def restart(rounds: int) -> str:
    """Seconds from SQLite's start until it runs cached code, with a new daemon each time"""
    with fresh_daemon() as (_, folder):
        with started(profiled("app", workload("sqlite", variant("sqlite", "plugin")))):
            wait_for_jit("app", lambda jit: jit["kept"])
        os.environ["PROFIX_SOCKET"] = str(folder / "none")  # So each run has a private daemon.
        seconds = []
        for _ in range(rounds):
            time.sleep(1)
            seconds.append(seconds_to_restart("sqlite"))
    return interval(seconds, 2)


def seconds_to_follow_a_phase() -> float:
    with fresh_daemon() as (_, folder):
        switch = folder / "second-phase"
        lua = [variant("lua", "plugin"), "ref", FOREVER, str(BENCH / "adaptive/phases.lua")]
        with started(profiled("app", ["env", f"PHASE_FILE={switch}", *lua])):
            wait_for_jit("app", lambda jit: jit["kept"])
            switch.touch()
            start = time.monotonic()
            wait_for_jit("app", lambda jit: jit["kept"] > 1)
            return time.monotonic() - start


def phase(rounds: int) -> str:
    """Seconds from a change of phase in Lua until code for it is kept"""
    return interval([seconds_to_follow_a_phase() for _ in range(rounds)], 1)


def retrial(rounds: int) -> str:
    """Lua's cost in its first trial, and when it is tried again (one run)"""
    with fresh_daemon(), started(profiled("app", workload("lua", variant("lua", "plugin")))):
        first = wait_for_jit("app", lambda jit: jit["kept"])
        again = wait_for_jit("app", lambda jit: logged(jit, "tried again"), pause=2)
    return ", ".join(f"{jit['generations'][-1]['cost']:.3f}" for jit in (first, again))


def build(program: str, binary: Path, *flags: str) -> str:
    ours = output_of("profixctl", "flags").split()
    output_of("clang-19", "-O2", BENCH / f"adaptive/{program}.c", *ours, *flags, "-o", binary)
    return str(binary)


def first_verdict(name: str, binary: str) -> dict[str, Any]:
    with started(profiled(name, [binary], "--no-bursts")):
        jit = wait_for_jit(name, lambda it: it["kept"] + it["reverted"], pause=0.5)
    if not jit["generations"][-1]["cost"]:
        raise SystemExit(f"no verdict: {jit['reason']}")
    return dict(jit["generations"][-1])


def inverted(rounds: int) -> str:
    """Cost and verdict of code built from the profile of the opposite input"""
    verdicts = []
    for _ in range(rounds):
        with fresh_daemon() as (_, folder):
            binary = build("inverted", folder / "app")
            with started(profiled("app", [binary, "opposite"], "--swap", "counting")):
                wait_until("app", lambda it: it["bursts"] > 2)
            verdicts.append(first_verdict("app", binary))
    reverted = sum(it["state"] == "reverted" for it in verdicts)
    return f"{interval([it['cost'] for it in verdicts], 2)}; {reverted} of {rounds} reverted"


def identical(rounds: int) -> str:
    """Trials that keep code of the same speed, with two trials at a time on each core"""
    with fresh_daemon(), tempfile.TemporaryDirectory() as folder:
        names = [f"{index:08x}" for index in range(20 * rounds)]
        binaries = [  # Each differs, or the cache would serve it.
            build("unimprovable", Path(folder, name), f"-Wl,--build-id=0x{name}") for name in names
        ]
        with ThreadPoolExecutor(2 * len(os.sched_getaffinity(0))) as pool:
            kept = sum(it["state"] == "kept" for it in pool.map(first_verdict, names, binaries))
    most = stats.beta.ppf(0.95, kept + 1, len(binaries) - kept)
    return f"{kept} of {len(binaries)} (at most {most:.1%}, with 95% confidence)"


MEASURES = {measure.__name__: measure for measure in (restart, phase, retrial, inverted, identical)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=MEASURES)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["PATH"] += f":{BENCH.parent / 'build'}"

    print("| `--only` | What | Result |\n|---|---|---|")
    for name in arguments.only or MEASURES:
        result = MEASURES[name](arguments.rounds)
        print(f"| `{name}` | {MEASURES[name].__doc__} | {result} |", flush=True)


if __name__ == "__main__":
    main()
