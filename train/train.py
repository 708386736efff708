#!/usr/bin/python3
"""Trains the GNN on the files that train/collect recorded, and writes its weights."""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.clip_grad import clip_grad_norm_

import data
from model import Model, save, sum_by

FUNCTIONS_PER_BATCH = 64
SAMPLE_PERIOD_NS = 2e6


def loss_of(model: Model, batch: Sequence[data.Example]) -> Tensor:
    """Missing overlap within each function, plus the error of its scale."""
    graphs = data.join([it.features for it in batch], [it.edges for it in batch])
    owner, functions = graphs.function_of, graphs.functions
    times = torch.tensor([it.time_ns for it in batch])
    truth = torch.cat([it.counts / it.time_ns for it in batch])
    predicted = model(graphs).clamp(-25, 10).exp()

    true_totals, totals = sum_by(truth, owner, functions), sum_by(predicted, owner, functions)
    true_shares, shares = truth / true_totals[owner], predicted / totals[owner]
    missing = sum_by((shares - true_shares).abs(), owner, functions) / 2
    # Overlap alone has no gradient left for a block whose share has collapsed.
    divergence = sum_by(true_shares * ((true_shares + 1e-9) / shares).log(), owner, functions)
    scale_error = (totals.log() - true_totals.log()).abs()
    # Hot functions decide how fast a program is, so they weigh more.
    weights = (times / SAMPLE_PERIOD_NS) ** 0.35
    losses = missing + 0.3 * divergence + 0.3 * scale_error
    mean: Tensor = (losses * weights).sum() / weights.sum()
    return mean


def train(examples: list[data.Example], epochs: int) -> Model:
    model = Model(examples[0].features.shape[1])
    starts = range(0, len(examples), FUNCTIONS_PER_BATCH)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, epochs * len(starts))
    for epoch in range(epochs):
        random.shuffle(examples)
        total = 0.0
        for start in starts:
            loss = loss_of(model, examples[start : start + FUNCTIONS_PER_BATCH])
            optimiser.zero_grad()
            loss.backward()
            clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / len(starts):.4f}", flush=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="the .jsonl files to learn from")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    random.seed(arguments.seed)
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)  # The matrices are too small to share, and results stay repeatable.
    examples = [example for run in sorted(arguments.runs) for example in data.read_run(run)]
    if not examples:
        parser.error("no function in those files has instrumented counts")
    print(f"{len(examples)} sampled functions, {sum(len(it.counts) for it in examples)} blocks")
    save(train(examples, arguments.epochs), arguments.output)


if __name__ == "__main__":
    main()
