"""Examples: the features that C extracts from samples, beside the true counts."""

import json
import pickle
import random
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from counts import Counters, Counts, Line, read_counters, simulated_burst, solve
from rows import Function

REPLAY = Path(__file__).resolve().parents[1] / "build/train/replay"
SOURCES = ["timer", "branches"]
MIN_BLOCKS = 5  # Of the functions that a score is over.
DEPTHS = (2000, 6000, 14000, 40000)  # Samples; a minute at the default rate gives the third.
JUDGED_DEPTH, DEPTH_WITH_BURSTS = DEPTHS[2], DEPTHS[1]
MAX_THIN_BURST = 199


@dataclass
class Example(Function):
    name: str
    samples: float
    time_ns: float
    counts: Counts
    groups: dict[str, int]

    @property
    def is_judged(self) -> bool:
        return len(self.counts) >= MIN_BLOCKS and self.samples > 0 and bool(self.counts.any())


@dataclass
class Evidence:
    """For build/train/replay."""

    period_ns: int
    samples: list[list[int]]
    bursts: list[tuple[str, str, list[int]]]

    def replay(self, binary: Path | str, output: str, *weights: Path) -> bytes:
        command = [REPLAY, binary, output, *weights]
        return subprocess.check_output(command, input=json.dumps(vars(self)).encode())


def parse(features: bytes) -> list[Line]:
    return [json.loads(line) for line in features.splitlines()]


def example_of(line: Line, counts: Counts) -> Example:
    return Example(
        np.array(line["features"], dtype=np.float32),
        np.array(line["edges"], dtype=np.int64).reshape(-1, 2),
        np.array(line["order"]),
        np.array(line["leaders"]),
        f"{line['name']} {line['hash']}",
        line["samples"],
        line["time_ns"],
        counts,
        line["groups"],
    )


def labelled(lines: list[Line], truth: Counters, factor: float = 1) -> list[Example]:
    examples = [example_of(line, solve(line, truth)[0] * factor) for line in lines]
    return [it for it in examples if it.counts.any()]


def thin_bursts(
    lines: list[Line], truth: Counters, rng: random.Random
) -> Iterator[tuple[str, str, list[int]]]:
    for line in rng.sample(lines, len(lines) // 2):
        steps = round(MAX_THIN_BURST ** rng.uniform(0.3, 1))
        yield line["id"], line["hash"], simulated_burst(line, solve(line, truth)[1], steps, rng)


def thinned(timer: Path, depth: int) -> tuple[Evidence, float]:
    """A random part of a run's samples, and the passes that it stands for."""
    recorded = json.loads(timer.read_text())
    offsets, counts = np.array(recorded["samples"]).T
    share = min(1, depth / counts.sum())
    kept = np.random.default_rng(depth).binomial(counts, share)
    samples = np.stack([offsets, kept], axis=1)[kept > 0].tolist()
    return Evidence(recorded["period_ns"], samples, []), recorded["passes"] * share


def extract_timer(run: Path) -> dict[int, list[Example]]:
    binary, truth = run.parent / "plugin", read_counters(run / "counts")
    examples, lines = {}, list[Line]()
    for depth in sorted(DEPTHS, reverse=True):
        evidence, passes = thinned(run / "timer.json", depth)
        if depth == DEPTH_WITH_BURSTS:
            evidence.bursts = list(thin_bursts(lines, truth, random.Random(1)))
        lines = parse(evidence.replay(binary, "features"))
        examples[depth] = labelled(lines, truth, passes)
    return examples


def read_examples(run: Path, source: str) -> dict[int, list[Example]]:
    """By depth."""
    examples: dict[int, list[Example]] = pickle.loads((run / f"{source}.examples").read_bytes())
    return examples
