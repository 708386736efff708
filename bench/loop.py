#!/usr/bin/python3
"""Measures the whole loop with default settings, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import random
import re
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from scipy import stats

from race import compare, race, running

BENCH = Path(__file__).resolve().parent
FOREVER = "1000000"
PATIENCE_SECONDS = 300
Row = dict[str, str]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout.strip()


def variant(program: str, *which: str | Path) -> str:
    return output_of(BENCH / "variant", program, *which)


def workload(program: str, binary: str, data: str = "ref", repeats: str = FOREVER) -> list[str]:
    return [str(BENCH / "workloads/workloads"), "run", program, binary, data, repeats]


def profiled(name: str, command: Sequence[str], *options: str) -> list[str]:
    return ["profixctl", "run", "--name", name, *options, "--", *command]


def cpu_seconds(pid: int) -> tuple[float, float]:
    """Of a process, and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system, children_user, children_system = (int(field) for field in fields[11:15])
    tick = os.sysconf("SC_CLK_TCK")
    return (user + system) / tick, (children_user + children_system) / tick


@contextmanager
def fresh_daemon() -> Iterator[tuple[int, Path]]:
    """With an empty store, on the core that races leave free."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PROFIX_STATE_DIR=folder, PROFIX_SOCKET=f"{folder}/socket")
        command = ["taskset", "-c", str(max(os.sched_getaffinity(0))), "profixd"]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as daemon:
            assert daemon.stderr
            daemon.stderr.readline()
            try:
                yield daemon.pid, Path(folder)
            finally:
                daemon.terminate()


def interval(values: Sequence[float], digits: int = 3) -> str:
    """The mean with its 95% confidence interval."""
    mean = f"{statistics.fmean(values):.{digits}f}"
    if len(values) < 2:
        return mean
    return f"{mean} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.{digits}f}"


def summarise(rounds: Sequence[dict[str, float]]) -> Row:
    digits = {key: 1 if key.endswith(("s)", "%)")) else 3 for key in rounds[0]}
    return {key: interval([it[key] for it in rounds], digits[key]) for key in rounds[0]}


def print_row(name: str, row: Row, with_header: bool) -> None:
    if with_header:
        print(f"| | {' | '.join(row)} |\n|---|{'---|' * len(row)}")
    print(f"| {name} | {' | '.join(row.values())} |", flush=True)


def wait_until(name: str, condition: Callable[[Any], object], pause: float = 0.2) -> Any:
    """Returns the first status of the program that meets the condition."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(pause)
        answer = subprocess.run(["profixctl", "status", name, "--json"], capture_output=True)
        if answer.returncode == 0 and condition(status := json.loads(answer.stdout)):
            return status
    raise SystemExit(f"gave up waiting for {name}")


def race_against(
    base: Sequence[str], others: dict[str, Sequence[str]], seconds: float, warm_up: float
) -> dict[str, float]:
    """The control is the base against itself: what the method cannot tell apart."""
    entrants = {"control": base, **others}
    return dict(zip(entrants, race(seconds, [base, *entrants.values()], warm_up)[1:], strict=True))


def live(program: str) -> dict[str, float]:
    """CPU time against -O2, for 24 s from when code is kept, or from second 66 if none is."""
    plain = workload(program, variant(program, "plain"))
    plugin = workload(program, variant(program, "plugin"))
    with fresh_daemon() as (daemon, _), running(profiled("live", plugin)) as ours:
        start = time.monotonic()
        wait_until("live", lambda it: it["jit"]["kept"] or time.monotonic() > start + 66, 0.5)
        waited = time.monotonic() - start
        with running(plain, plain) as plains:
            _, control, cost = compare(plains + ours, 24)
        own, workers = cpu_seconds(daemon)
    spent = {"waited (s)": waited, "daemon CPU (s)": own, "workers' CPU (s)": workers}
    return {"control": control, "live": cost} | spent


def without_daemon(command: Sequence[str], *settings: str) -> list[str]:
    return ["env", "PROFIX_SOCKET=/nonexistent", *settings, *command]


def overhead(program: str) -> dict[str, float]:
    """CPU time against the plugin build with no daemon, once the early bursts are over."""
    plugin = workload(program, variant(program, "plugin"))
    with fresh_daemon(), running(profiled("counted", plugin, "--no-jit")) as ours:
        wait_until("counted", lambda it: it["bursts"] >= 30 and it["cpu_seconds"] > 7)
        with running(without_daemon(plugin), without_daemon(plugin)) as bases:
            _, control, cost = compare(bases + ours, 30)
    return {"control": control, "samples and bursts": cost / statistics.fmean([1, control])}


@cache
def objects_by_function(program: str, with_plugin: bool) -> list[Path]:
    folder = Path(variant(program, "plain")).parent
    binary = folder / ("sections-plugin" if with_plugin else "sections-plain")
    flags = output_of("profixctl", "flags", "--cflags") if with_plugin else ""
    settings = ["CC=clang-19", "CXX=clang++-19", f"CFLAGS=-O2 -ffunction-sections {flags}"]
    build = [BENCH / "workloads/workloads", "build", program, folder / "source", binary]
    output_of("env", *settings, *map(str, build))
    return sorted(Path(f"{binary}.objs").glob("*.o"))


def layouts(program: str) -> dict[str, float]:
    """A plugin build with no daemon against -O2, each in four random orders of its functions."""
    commands = []
    with tempfile.TemporaryDirectory() as folder:
        for index in range(8):
            with_plugin, binary = index >= 4, f"{folder}/{index}"
            shuffle = f"-Wl,--shuffle-sections=.text.*={random.randrange(1, 1 << 30)}"
            libraries = output_of("profixctl", "flags", "--libs").split() if with_plugin else []
            objects = objects_by_function(program, with_plugin)
            output_of("clang++-19", "-fuse-ld=lld", shuffle, *objects, *libraries, "-o", binary)
            commands.append(without_daemon(workload(program, binary)))
        costs = race(32, commands, 0)
    plain, plugin = costs[:4], costs[4:]
    return {
        "plugin, no daemon": statistics.fmean(plugin) / statistics.fmean(plain),
        "slowest plain order against the fastest": max(plain) / min(plain),
    }


def record(name: str, program: str, seconds: float, *options: str) -> None:
    command = workload(program, variant(program, "plugin"), "train")
    with subprocess.Popen(profiled(name, command, *options)) as process:
        time.sleep(seconds)
        if process.poll() is not None:
            raise SystemExit(f"{program} ended early")
        process.terminate()


def overlap(program: str, profile: Path) -> float:
    report = output_of("llvm-profdata-19", "overlap", profile, variant(program, "train.profdata"))
    return float(re.findall(r"Edge profile overlap: ([\d.]+)%", report)[0])


def accepted_share(program: str, profile: Path) -> float:
    """The share of the counts whose name, hash and length clang's own instrumentation has too."""

    def records(path: str | Path) -> dict[tuple[str, ...], int]:
        text = output_of("llvm-profdata-19", "merge", "--text", path, "-o", "-")
        pattern = r"(.+)\n# Func Hash:\n(\d+)\n# Num Counters:\n(\d+)\n# Counter Values:([\d\n]+)"
        return {tuple(it[:3]): sum(map(int, it[3].split())) for it in re.findall(pattern, text)}

    ours, clangs = records(profile), records(variant(program, "train.profdata"))
    return 100 * sum(total for key, total in ours.items() if key in clangs) / sum(ours.values())


def export(program: str) -> dict[str, float]:
    """An export after 60 s on `train`; the rebuild's CPU time on `ref` against instrumented PGO."""
    with fresh_daemon() as (_, folder):
        profile = folder / "export.profdata"
        record("app", program, 60)
        output_of("profixctl", "export", "app", "--json", "-o", profile)
        result = {"overlap (%)": overlap(program, profile)}
        result["accepted (%)"] = accepted_share(program, profile)
        rebuild = workload(program, variant(program, "rebuild", profile))
    pgo = workload(program, variant(program, "pgo"))
    return result | race_against(pgo, {"rebuild": rebuild}, 30, 0.1)


def kills(program: str) -> dict[str, float]:
    """CPU time after kill -9 of the daemon at a random moment, against a process that had none."""
    plugin = workload(program, variant(program, "plugin"))
    with fresh_daemon() as (daemon, _), running(profiled("app", plugin)) as ours:
        wait_until("app", lambda it: it["bursts"])
        time.sleep(random.uniform(0, 3))  # Among the early bursts.
        os.kill(daemon, signal.SIGKILL)
        untouched = without_daemon(plugin, "PROFIX_JIT=1")
        with running(untouched, untouched) as bases:
            _, control, cost = compare(bases + ours, 18)
    return {"control": control, "after the kill": cost}


def check_output(program: str) -> None:
    """Long enough to pass through counting copies, a trial and optimised code."""
    expected = output_of(*workload(program, variant(program, "plain"), repeats="1"))
    with fresh_daemon():
        command = workload(program, variant(program, "plugin"), repeats="50")
        if output_of(*profiled("app", command)) != expected:
            raise SystemExit(f"{program} printed a wrong checksum")
        jit = json.loads(output_of("profixctl", "status", "app", "--json"))["jit"]
    print(f"{program}: right checksum, with {jit['installed']} installed and {jit['kept']} kept")


MEASURES: dict[str, Callable[[str], dict[str, float]]] = {
    measure.__name__: measure for measure in (live, overhead, layouts, export, kills)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=["lua", "sqlite"])
    parser.add_argument("--only", action="append", choices=["checksums", *MEASURES])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["PATH"] += f":{BENCH.parent / 'build'}"

    for name in arguments.only or ["checksums", *MEASURES]:
        if name == "checksums":
            for program in arguments.programs:
                check_output(program)
            continue
        print(f"\n{name}: {MEASURES[name].__doc__}\n")
        means = []
        for index, program in enumerate(arguments.programs):
            rounds = [MEASURES[name](program) for _ in range(arguments.rounds)]
            print_row(program, summarise(rounds), with_header=index == 0)
            means += [statistics.fmean(it["live"] for it in rounds)] if name == "live" else []
        if means:
            print(f"\nGeometric mean: {statistics.geometric_mean(means):.3f}")


if __name__ == "__main__":
    main()
