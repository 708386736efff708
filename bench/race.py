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
from collections.abc import Sequence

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


def race(seconds: float, commands: Sequence[Sequence[str]], warm_up: float = 0.5) -> list[float]:
    """Returns each command's CPU time per repeat, relative to the first command's."""
    counted_from = time.monotonic() + seconds * warm_up
    runners = [Runner(command, min(os.sched_getaffinity(0))) for command in commands]
    try:
        time.sleep(seconds)
        ended = [runner.command for runner in runners if runner.process.poll() is not None]
    finally:
        for runner in runners:
            runner.process.terminate()
            runner.process.wait()
    if ended:  # As a workload does when its checksum changes.
        sys.exit(f"race: ended early: {ended[0]}")
    costs = [runner.cost_since(counted_from) for runner in runners]
    return [cost / costs[0] for cost in costs]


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
