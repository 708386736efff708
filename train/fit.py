"""The training loop, and the scores that choose among its results."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.clip_grad import clip_grad_norm_

from counts import Counts
from data import Example
from model import Model
from rows import Rows

BLOCKS_PER_BATCH = 2500
Views = list[Example]  # One function in one run, at each depth that sampled it.


@dataclass(frozen=True)
class Plan:
    epochs: int
    rate: float
    seed: int = 1
    decay: float = 0.3
    loss: str = "overlap"


def overlap_and_rmse(estimate: Counts, truth: Counts) -> tuple[float, float]:
    """The paper's two measures, on one function's counts as shares of their total."""
    shares, true_shares = estimate / (estimate.sum() or 1), truth / truth.sum()
    return np.minimum(shares, true_shares).sum(), np.sqrt(np.mean((shares - true_shares) ** 2))


def batches(examples: Sequence[Example]) -> Iterator[list[Example]]:
    batch, blocks = [], 0
    for example in examples:
        batch.append(example)
        blocks += len(example.order)
        if blocks >= BLOCKS_PER_BATCH:
            yield batch
            batch, blocks = [], 0
    if batch:
        yield batch


@torch.no_grad()
def predict(model: Model, examples: Sequence[Example]) -> list[Counts]:
    model.eval()
    counts = []
    for batch in batches(examples):
        rows = Rows(batch, model.shape.window)
        rates = model(rows).double().exp().split(rows.sizes.tolist())
        counts += [rate.numpy() * it.time_ns for rate, it in zip(rates, batch, strict=True)]
    return counts


def score(model: Model, programs: Sequence[Sequence[Example]]) -> dict[str, float]:
    """Means over the programs, before any flow solver."""
    scores = []
    for examples in programs:
        pairs = list(zip(predict(model, examples), examples, strict=True))
        judged = [overlap_and_rmse(counts, it.counts) for counts, it in pairs if it.is_judged]
        whole, _ = overlap_and_rmse(
            np.concatenate([counts for counts, _ in pairs]),
            np.concatenate([it.counts for it in examples]),
        )
        scores.append([*np.mean(judged, axis=0), whole])
    return dict(zip(("overlap", "rmse", "whole"), np.mean(scores, axis=0).tolist(), strict=True))


def summary(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())


def loss_of(model: Model, batch: Sequence[Example], kind: str) -> Tensor:
    """The error within each function, plus those of its total and of its entry count."""
    rows = Rows(batch, model.shape.window)
    truth = torch.from_numpy(np.concatenate([it.counts / it.time_ns for it in batch])).float()
    log_rates = model(rows)
    log_totals, true_totals = rows.log_sum_exp(log_rates), rows.total(truth)
    log_shares, true_shares = log_rates - rows.spread(log_totals), truth / rows.spread(true_totals)
    errors = log_shares.exp() - true_shares

    if kind == "rmse":
        within = (rows.total(errors**2) / rows.sizes + 1e-9).sqrt() * 4
    else:
        # Overlap alone has no gradient left for a block whose share has collapsed.
        divergence = rows.total(true_shares * ((true_shares + 1e-9).log() - log_shares))
        within = rows.total(errors.abs()) / 2 + 0.2 * divergence
    total_error = (log_totals - true_totals.log()).abs()
    entry_error = (log_rates - (truth + 1e-6 * rows.spread(true_totals)).log())[rows.entries].abs()
    # Hot functions decide how fast a program is, so they weigh more.
    weights = torch.tensor([(it.samples + 1) ** 0.2 for it in batch])
    losses = within + 0.1 * total_error + 0.02 * entry_error
    mean: Tensor = (losses * weights).sum() / weights.sum()
    return mean


def fit(
    model: Model,
    functions: Sequence[Views],
    validation: Sequence[Sequence[Example]],
    plan: Plan,
    checkpoint: Path | None = None,
) -> None:
    """Leaves the model at its best epoch for `validation`, which may be its start."""
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=plan.decay)
    setting = repr((model.shape, plan, len(functions)))
    done, best_score = 0, score(model, validation)["overlap"]
    best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    if checkpoint and checkpoint.exists():
        saved_setting, done, best_score, best, parameters, moments = torch.load(checkpoint)
        if saved_setting != setting:
            raise SystemExit(f"{checkpoint} is from other options or data; remove it to start anew")
        model.load_state_dict(parameters)
        optimiser.load_state_dict(moments)

    for epoch in range(done, plan.epochs):
        rng = random.Random(f"{plan.seed} {epoch}")
        torch.manual_seed(rng.getrandbits(32))
        chosen = [rng.choice(views) for views in rng.sample(functions, len(functions))]
        work, losses = list(batches(chosen)), []
        model.train()
        for number, batch in enumerate(work):
            progress = (epoch + (number + 0.5) / len(work)) / plan.epochs
            optimiser.param_groups[0]["lr"] = plan.rate * min(progress / 0.05, 1 - progress)
            loss = loss_of(model, batch, plan.loss)
            optimiser.zero_grad()
            loss.backward()
            clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.item())

        scores = score(model, validation)
        report = summary(scores)
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.4f}; held out: {report}", flush=True)
        if scores["overlap"] > best_score:
            best_score = scores["overlap"]
            best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        if checkpoint:
            partial = checkpoint.with_suffix(".partial")
            state = (model.state_dict(), optimiser.state_dict())
            torch.save((setting, epoch + 1, best_score, best, *state), partial)
            partial.replace(checkpoint)
    model.load_state_dict(best)
