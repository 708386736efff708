#!/usr/bin/python3
"""Compares the steady-state CPU cost of workloads on a noisy machine.

All commands share one core at the same time, so they meet the same noise. Each is a
`workloads run` with more repeats than it can finish. Only the last half of the run counts, which
leaves a live optimiser the first half. Start any daemon beforehand, on another core.
"""

import argparse
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

MIN_REPEATS = 3


class Runner:
    def __init__(self, command: Sequence[str], core: int) -> None:
        self.command = shlex.join(command)
        self.marks: list[tuple[float, float]] = []  # Wall and CPU time at the end of each repeat.
        self.process = subprocess.Popen(
            ["taskset", "-c", str(core), *command],
            env={**os.environ, "WORKLOAD_TIMES": "1"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self) -> None:
        for line in self.process.stderr or ():
            if line.startswith("repeat-done "):
                self.marks.append((time.monotonic(), float(line.split()[1])))
            else:
                sys.stderr.write(line)

    def cost_since(self, start: float) -> float:
        cpu = [used for wall, used in self.marks if wall >= start]
        if len(cpu) <= MIN_REPEATS:
            sys.exit(f"race: too few repeats; run for longer: {self.command}")
        return (cpu[-1] - cpu[0]) / (len(cpu) - 1)


@contextmanager
def running(*commands: Sequence[str]) -> Iterator[list[Runner]]:
    runners = [Runner(command, min(os.sched_getaffinity(0))) for command in commands]
    try:
        yield runners
    finally:
        for runner in runners:
            runner.process.terminate()
            runner.process.wait()


def compare(runners: Sequence[Runner], seconds: float) -> list[float]:
    """Returns each runner's CPU time per repeat from now on, relative to the first runner's."""
    start = time.monotonic()
    time.sleep(seconds)
    for runner in runners:
        if runner.process.poll() is not None:  # As a workload does when its checksum changes.
            sys.exit(f"race: ended early: {runner.command}")
    costs = [runner.cost_since(start) for runner in runners]
    return [cost / costs[0] for cost in costs]


def race(seconds: float, commands: Sequence[Sequence[str]], warm_up: float = 0.5) -> list[float]:
    with running(*commands) as runners:
        time.sleep(seconds * warm_up)
        return compare(runners, seconds * (1 - warm_up))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("commands", nargs="+", help="each as one quoted argument")
    arguments = parser.parse_args()
    ratios = race(arguments.seconds, [shlex.split(command) for command in arguments.commands])
    for ratio, command in zip(ratios, arguments.commands, strict=True):
        print(f"{ratio:.3f}\t{command}")


if __name__ == "__main__":
    main()
