#!/usr/bin/python3
"""Measures repair on the six workloads, and prints the tables of its section in performance.md."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import loop
from loop import BENCH, output_of, variant, workload

sys.path.append(str(BENCH.parent / "train"))
import branches
import data
import weights
from counts import Line, read_counters, solve
from fit import overlap_and_rmse
from rows import Function, Rows

METHODS = ("none", "flow", "gnn")
SECONDS = 60
Scores = dict[str, float]


def kept_store(program: str, name: str, given: str, *options: str) -> Path:
    """A store with a minute of the program's CPU time, recorded once and kept with its builds."""
    binary = variant(program, "plugin")
    store = Path(binary).with_name(name)
    if not store.exists() or store.stat().st_mtime < Path(binary).stat().st_mtime:
        shutil.rmtree(store, ignore_errors=True)
        with loop.fresh_daemon() as (_, folder):
            command = loop.profiled("app", workload(program, binary, given), "--no-jit", *options)
            with subprocess.Popen(command) as process:
                while process.poll() is None and loop.cpu_seconds(process.pid)[0] < SECONDS:
                    time.sleep(0.2)
                if process.poll() is not None:
                    raise SystemExit(f"{program} ended early")
                process.terminate()
            output_of("profixctl", "status", "app")  # Everything is on disk before an answer.
            shutil.copytree(folder, store, ignore=shutil.ignore_patterns("socket*"))
    return store


@contextmanager
def serving(store: Path) -> Iterator[Path]:
    """Has profixctl use a copy of the store."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        shutil.copytree(store, folder, dirs_exist_ok=True)
        os.environ.update(PROFIX_STATE_DIR=folder, PROFIX_SOCKET=f"{folder}/none")
        yield Path(folder)


def timer_store(program: str) -> Path:
    return kept_store(program, "timer-store", "train", "--no-bursts")


def exported(path: Path, *options: str) -> Path:
    output_of("profixctl", "export", "app", "--json", "-o", path, *options)
    return path


def judge(program: str, lines: list[Line], profiles: dict[str, Path]) -> Scores:
    """Every method is scored on its exported profile, over the same functions."""
    truth = read_counters(variant(program, "train.profdata"))
    pairs = [(line, solve(line, truth)[0]) for line in lines]
    judged = [(line, true) for line, true in pairs if data.example_of(line, true).is_judged]
    scores: Scores = {"functions": len(judged)}
    for method, profile in profiles.items():
        counters = read_counters(profile)
        each = [overlap_and_rmse(solve(line, counters)[0], true) for line, true in judged]
        overlap, rmse = np.mean(each, axis=0)
        scores |= {f"{method} (%)": 100 * overlap, f"{method} RMSE": rmse}
        scores[f"{method}, whole (%)"] = loop.overlap(program, profile)
    return scores


def judge_store(program: str, folder: Path, *methods: str) -> Scores:
    lines = data.parse(exported(folder / "features", "--format", "features").read_bytes())
    return judge(program, lines, {it: exported(folder / it, "--repair", it) for it in methods})


def timer(program: str, _: argparse.Namespace) -> Scores:
    """Overlap with instrumented counts, from 60 s of timer samples alone."""
    with serving(timer_store(program)) as folder:
        return judge_store(program, folder, *METHODS)


def records(program: str, arguments: argparse.Namespace) -> Scores:
    """The same from simulated branch records, with the model of --weights."""
    binary = Path(variant(program, "plugin"))

    def run(stand_in: str) -> None:
        script = Path(folder) / "stand-in"
        script.write_text(f'#!/bin/sh\nPROFIX_DISABLE=1 exec {stand_in} "$@"\n')
        script.chmod(0o755)
        output_of(*workload(program, str(script), "train", "1"))

    with tempfile.TemporaryDirectory() as folder:
        truth = read_counters(variant(program, "train.profdata"))
        evidence, count = branches.simulate(binary, truth, run)
        profiles = {method: Path(folder) / method for method in METHODS}
        for method, path in profiles.items():
            path.write_bytes(evidence.replay(binary, method, *arguments.weights))
        lines = data.parse(evidence.replay(binary, "features"))
        return {"records": count} | judge(program, lines, profiles)


def tuned(program: str, _: argparse.Namespace) -> Scores:
    """As `timer`, after tuning on 60 s with bursts on the other input."""
    with serving(kept_store(program, "burst-store", "ref")) as taught:
        output_of(BENCH.parent / "train/tune.py", "app", "-o", taught / "weights.safetensors")
        with serving(timer_store(program)) as folder:
            for path in taught.glob("*.safetensors"):
                shutil.copy(path, folder)
            return judge_store(program, folder, "gnn")


def rebuild(program: str, arguments: argparse.Namespace) -> Scores:
    """CPU time on `ref` against -O2, of rebuilds from the exports that `timer` judges."""
    commands: dict[str, Sequence[str]] = {}
    with serving(timer_store(program)) as folder:
        for method in ("flow", "gnn"):
            built = variant(program, "rebuild", exported(folder / method, "--repair", method))
            commands[method] = workload(program, str(shutil.copy(built, f"{built}-{method}")))
    plain = workload(program, variant(program, "plain"))
    rounds = [loop.race_against(plain, commands, 40, 0.1) for _ in range(arguments.rounds)]
    return {key: statistics.fmean(it[key] for it in rounds) for key in rounds[0]}


def loops_of_diamonds(blocks: int) -> list[tuple[int, int]]:
    edges = []
    for top in range(0, blocks - 4, 4):
        edges += [(top, top + 1), (top, top + 2), (top + 1, top + 3), (top + 2, top + 3)]
        edges += [(top + 3, top + 4)] + ([(top + 3, top - 8)] if top % 16 == 12 else [])
    return edges + [(block, block + 1) for block in range(blocks - 4, blocks - 1)]


def switch_in_loop(cases: int) -> list[tuple[int, int]]:
    arms, end = range(2, cases + 2), cases + 2
    return [
        (0, 1),
        *((1, it) for it in arms),
        *((it, end) for it in arms),
        (end, 1),
        (end, end + 1),
    ]


def speed(edges: list[tuple[int, int]]) -> Scores:
    """The best of five tries. PyTorch's time leaves out the building of its index tensors."""
    pairs = np.array(edges)
    blocks = int(pairs.max()) + 1
    command = [str(BENCH.parent / "build/train/stopwatch"), str(blocks)]
    ours = json.loads(subprocess.check_output(command, input=pairs.astype(np.uint32).tobytes()))

    model, every = weights.load(weights.BUILT_IN), np.arange(blocks)
    features = np.random.default_rng(1).random((blocks, model.shape.features), np.float32)
    rows = Rows([Function(features, pairs, every, every)], model.shape.window)
    repeats = max(20000 // blocks, 1)
    with torch.inference_mode():
        tries = timeit.repeat(lambda: model(rows), timer=time.process_time, number=repeats)
    return {
        "features, ms": ours["features"],
        "model, ms": ours["model"],
        "PyTorch, ms": 1000 * min(tries) / repeats,
        "memory, MB": ours["megabytes"],
        "flow solver, ms": ours["solver"],
    }


def print_table(
    rows: Iterator[tuple[str, Scores]], mean: Callable[[list[float]], float] | None
) -> None:
    def show(name: str, scores: Scores, is_first: bool) -> None:
        digits = {key: 0 if key in ("functions", "records") else 3 for key in scores}
        digits |= {key: 1 for key in scores if key.endswith("%)")}
        loop.print_row(name, {key: f"{it:.{digits[key]}f}" for key, it in scores.items()}, is_first)

    seen: list[Scores] = []
    for name, scores in rows:
        show(name, scores, not seen)
        seen.append(scores)
    if mean:
        show("Mean", {key: mean([it[key] for it in seen]) for key in seen[0]}, False)


MEASURES = {measure.__name__: measure for measure in (timer, records, tuned, rebuild)}
MEANS: dict[str, Callable[[list[float]], float]] = {"rebuild": statistics.geometric_mean}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--only", action="append", choices=[*MEASURES, "speed"])
    parser.add_argument("--weights", type=Path, nargs=1, default=[], help="for `records`")
    parser.add_argument("--rounds", type=int, default=3, help="for `rebuild`")
    arguments = parser.parse_args()
    os.environ["PATH"] += f":{BENCH.parent / 'build'}"
    torch.set_num_threads(1)
    programs = arguments.programs or output_of(BENCH / "workloads/workloads", "list").split()

    for name in arguments.only or [*MEASURES, "speed"]:
        print(f"\n{name}: {MEASURES.get(name, speed).__doc__}\n")
        if name == "speed":
            graphs = {f"{it} blocks": loops_of_diamonds(it) for it in (100, 2000, 20000)}
            graphs |= {f"{it} cases": switch_in_loop(it) for it in (1000, 10000)}
            print_table(((title, speed(edges)) for title, edges in graphs.items()), None)
        else:
            mean = MEANS.get(name, statistics.fmean)
            print_table(((it, MEASURES[name](it, arguments)) for it in programs), mean)


if __name__ == "__main__":
    main()
