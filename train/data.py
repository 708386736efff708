"""Joins the features that `profixctl export --format features` wrote with instrumented counts."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from model import Graphs

OUTSIDE = -1  # The node that joins a function's exits to its entry.


@dataclass
class Example:
    features: Tensor
    edges: Tensor
    time_ns: float
    counts: Tensor


def read_counters(path: Path) -> dict[tuple[str, str], list[int]]:
    """Reads an IR-level .proftext into counters by name and hash."""
    counters = {}
    for record in path.read_text().split("\n\n"):
        lines = [line for line in record.splitlines() if line and line[0] not in "#:"]
        if lines:
            name, graph_hash, length, *rest = lines
            counters[name, graph_hash] = [int(count) for count in rest[: int(length)]]
    return counters


def block_counts(blocks: int, edges: Sequence[Sequence[int]], known: dict[int, int]) -> list[int]:
    """Derives every block's count from the counted blocks, as flow conservation dictates."""
    sources = {source for source, _ in edges}
    arcs = [(source, target) for source, target in edges] + [(OUTSIDE, 0)]
    arcs += [(block, OUTSIDE) for block in range(blocks) if block not in sources]
    sides: dict[tuple[int, int], list[int]] = defaultdict(list)
    for arc, ends in enumerate(arcs):
        for side, block in enumerate(ends):
            sides[block, side].append(arc)

    counts, flows = dict(known), dict[int, int]()
    progress = True
    while progress:
        before = len(counts) + len(flows)
        for (block, _), side_arcs in sides.items():
            unknown = [arc for arc in side_arcs if arc not in flows]
            total = sum(flows.get(arc, 0) for arc in side_arcs)
            if not unknown:
                counts.setdefault(block, total)
            elif block in counts and len(unknown) == 1:
                flows[unknown[0]] = max(counts[block] - total, 0)
        progress = len(counts) + len(flows) > before
    return [counts.get(block, 0) for block in range(blocks)]


def read_run(path: Path) -> list[Example]:
    """Reads PROGRAM.INPUT.REPEATS.jsonl; PROGRAM.INPUT.proftext has one repeat's counts."""
    program, workload_input, repeats = path.stem.split(".")
    counters = read_counters(path.with_name(f"{program}.{workload_input}.proftext"))
    examples = []
    for line in path.read_text().splitlines():
        function = json.loads(line)
        values = counters.get((function["name"], function["hash"]), [])
        if not any(values):
            continue
        pairs = zip(function["counters"], values, strict=True)
        known = {block: value for block, value in pairs if block is not None}
        counts = block_counts(len(function["features"]), function["edges"], known)
        examples.append(
            Example(
                torch.tensor(function["features"]),
                torch.tensor(function["edges"], dtype=torch.long).reshape(-1, 2),
                function["time_ns"],
                torch.tensor(counts, dtype=torch.float32) * int(repeats),
            )
        )
    return [example for example in examples if example.counts.sum() > 0]


def join(features: Sequence[Tensor], edges: Sequence[Tensor]) -> Graphs:
    sizes = torch.tensor([len(rows) for rows in features])
    starts = sizes.cumsum(0) - sizes
    joined = torch.cat([pairs + start for pairs, start in zip(edges, starts, strict=True)])
    function_of = torch.repeat_interleave(torch.arange(len(sizes)), sizes)
    return Graphs(torch.cat(list(features)), joined[:, 0], joined[:, 1], function_of, len(sizes))
