#!/usr/bin/python3
"""Measures the whole loop with default settings, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from scipy import stats

from race import race

BENCH = Path(__file__).resolve().parent
FOREVER = "1000000"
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


def race_against(
    base: Sequence[str], others: dict[str, Sequence[str]], seconds: float, warm_up: float
) -> dict[str, float]:
    """The control is the base against itself: what the method cannot tell apart."""
    entrants = {"control": base, **others}
    return dict(zip(entrants, race(seconds, [base, *entrants.values()], warm_up)[1:], strict=True))


def live(program: str) -> dict[str, float]:
    """CPU time against -O2, from second 60 to second 90 of a run that shares its core."""
    plain = workload(program, variant(program, "plain"))
    plugin = workload(program, variant(program, "plugin"))
    with fresh_daemon() as (daemon, _):
        result = race_against(plain, {"live": profiled("live", plugin)}, 90, 2 / 3)
        own, workers = cpu_seconds(daemon)
    return result | {"daemon CPU (s)": own, "workers' CPU (s)": workers}


def overhead(program: str) -> dict[str, float]:
    """CPU time against -O2, without optimised code."""
    plugin = workload(program, variant(program, "plugin"))
    with fresh_daemon():
        others: dict[str, Sequence[str]] = {
            "plugin, no daemon": ["env", "PROFIX_SOCKET=/nonexistent", *plugin],
            "samples and bursts": profiled("counted", plugin, "--no-jit"),
        }
        result = race_against(workload(program, variant(program, "plain")), others, 100, 0.4)
    result["the same against the plugin build"] = (
        result["samples and bursts"] / result["plugin, no daemon"]
    )
    return result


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
            commands.append(["env", "PROFIX_SOCKET=/nonexistent", *workload(program, binary)])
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


def repair(program: str) -> dict[str, float]:
    """Overlap with instrumented counts, from 60 s of timer samples alone."""
    result = {}
    with fresh_daemon() as (_, folder):
        record("app", program, 60, "--no-jit", "--no-bursts")
        for method in ("none", "flow", "gnn"):
            profile = folder / method
            output_of("profixctl", "export", "app", "--json", "--repair", method, "-o", profile)
            result[f"{method} (%)"] = overlap(program, profile)
    return result


def kills(program: str) -> dict[str, float]:
    """CPU time against the same build alone, after kill -9 of the daemon at a random moment."""
    plugin = workload(program, variant(program, "plugin"))
    with fresh_daemon() as (daemon, _):
        delay = random.uniform(6, 24)  # From the first compile to the first bursts and trials.
        with subprocess.Popen(["sh", "-c", f"sleep {delay}; kill -9 {daemon}"]):
            alone = ["env", "PROFIX_DISABLE=1", *plugin]
            return race_against(alone, {"orphaned": profiled("app", plugin)}, 50, 0.5)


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
    measure.__name__: measure for measure in (live, overhead, layouts, export, repair, kills)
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
        for index, program in enumerate(arguments.programs):
            row = summarise([MEASURES[name](program) for _ in range(arguments.rounds)])
            if index == 0:
                print(f"| | {' | '.join(row)} |\n|---|{'---|' * len(row)}")
            print(f"| {program} | {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    main()
