"""From clang's counters to the counts of a graph's blocks and edges."""

import random
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

OUTSIDE = -1  # The node that joins a function's exits to its entry.
Line = dict[str, Any]  # A function, as `profixctl export --format features` writes it.
Counters = dict[tuple[str, str], list[int]]
Counts = NDArray[np.float64]


def read_counters(profile: Path | str) -> Counters:
    """Of an IR-level profile in any of LLVM's formats, by name and hash."""
    command = ["llvm-profdata-19", "merge", "--text", str(profile), "-o", "-"]
    counters = {}
    for record in subprocess.check_output(command, text=True, errors="replace").split("\n\n"):
        lines = [line for line in record.splitlines() if line and line[0] not in "#:"]
        if lines:
            name, graph_hash, length, *rest = lines
            counters[name, graph_hash] = [int(count) for count in rest[: int(length)]]
    return counters


def solve(function: Line, counters: Counters) -> tuple[Counts, list[int]]:
    """Derives every block's and edge's count from the counters, as flow conservation dictates."""
    blocks, edges = len(function["order"]), function["edges"]
    values = counters.get((function["name"], function["hash"]), [0] * len(function["counters"]))
    pairs = zip(function["counters"], values, strict=True)
    counts = {block: value for block, value in pairs if block is not None}

    sources = {source for source, _ in edges}
    arcs = [*edges, (OUTSIDE, 0), *((it, OUTSIDE) for it in range(blocks) if it not in sources)]
    sides: dict[tuple[int, int], list[int]] = defaultdict(list)
    for arc, ends in enumerate(arcs):
        for side, block in enumerate(ends):
            sides[block, side].append(arc)

    flows: dict[int, int] = {}
    pending = list(sides)
    while pending:
        block, side = pending.pop()
        unknown = [arc for arc in sides[block, side] if arc not in flows]
        total = sum(flows.get(arc, 0) for arc in sides[block, side])
        if not unknown and sides[block, side] and block not in counts:
            counts[block] = total
            pending.append((block, 1 - side))
        elif block in counts and len(unknown) == 1:
            flows[unknown[0]] = max(counts[block] - total, 0)
            pending.append((arcs[unknown[0]][1 - side], 1 - side))
    by_block = np.array([counts.get(block, 0) for block in range(blocks)], dtype=np.float64)
    return by_block, [flows.get(arc, 0) for arc in range(len(edges))]


def simulated_burst(function: Line, flows: list[int], steps: int, rng: random.Random) -> list[int]:
    """The counts of a short walk that takes each branch with its true odds."""
    choices = defaultdict(list)
    for (source, target), flow in zip(function["edges"], flows, strict=True):
        if flow:
            choices[source].append((target, flow))
    counts = [0] * (len(function["order"]) + function["counters"].count(None))
    block = 0
    for _ in range(steps):
        counts[block] += 1
        targets, weights = zip(*choices[block] or [(0, 1)], strict=True)
        (block,) = rng.choices(targets, weights)
    return counts
