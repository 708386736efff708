"""Several functions' blocks side by side, as the rows of one matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]


@dataclass
class Function:
    """The model's input, as `profixctl export --format features` has it."""

    features: NDArray[np.float32]
    edges: Indices
    order: Indices
    leaders: Indices


class Mixer:
    """Makes each row a weighted sum of other rows."""

    def __init__(self, into: Indices, out_of: Indices, weights: NDArray[np.float64], size: int):
        indices = torch.from_numpy(np.stack([into, out_of]))
        values = torch.from_numpy(weights).float()
        self.matrix = torch.sparse_coo_tensor(indices, values, (size, size))

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.mm(self.matrix, rows)


def mean(into: Indices, out_of: Indices, size: int) -> Mixer:
    return Mixer(into, out_of, 1 / np.bincount(into)[into], size)


def readings(order: Indices, sizes: Indices, window: int) -> list[tuple[Tensor, Tensor]]:
    """Cuts each function's order into even windows. For each direction, returns the row that each
    window reads at each step, and where each row is in that matrix."""
    bounds = [0]
    for size in sizes.tolist():
        parts, first = -(-size // window), bounds[-1]
        bounds += [first + part * size // parts for part in range(1, parts + 1)]
    lengths = np.diff(bounds)
    window_of = np.repeat(np.arange(len(lengths)), lengths)
    forwards = np.arange(len(order)) - np.array(bounds)[window_of]
    result = []
    for step in (forwards, lengths[window_of] - 1 - forwards):
        steps, step_of = np.zeros((lengths.max(), len(lengths)), np.int64), np.empty_like(order)
        steps[step, window_of] = order
        step_of[order] = step * len(lengths) + window_of
        result.append((torch.from_numpy(steps), torch.from_numpy(step_of)))
    return result


class Rows:
    def __init__(self, functions: Sequence[Function], window: int) -> None:
        sizes = np.array([len(it.order) for it in functions])
        placed = list(zip(functions, sizes.cumsum() - sizes, strict=True))
        sources, targets = np.concatenate([it.edges + first for it, first in placed]).T
        order = np.concatenate([it.order + first for it, first in placed])
        leaders = np.concatenate([it.leaders + first for it, first in placed])
        size, every = len(order), np.arange(len(order))

        self.sizes = torch.from_numpy(sizes)
        self.entries = self.sizes.cumsum(0) - self.sizes
        self.function_of = torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes))
        self.features = torch.from_numpy(np.concatenate([it.features for it in functions]))
        self.sources, self.targets, self.leaders = sources, targets, torch.from_numpy(leaders)
        self.readings = readings(order, sizes, window)
        self.predecessors, self.successors = (
            mean(targets, sources, size),
            mean(sources, targets, size),
        )
        self.to_leaders = mean(leaders, every, size)

        is_false = (np.bincount(sources)[sources] == 2) & (np.diff(sources, prepend=-1) == 0)
        self.true_successor = mean(sources[~is_false], targets[~is_false], size)
        self.false_successor = mean(sources[is_false], targets[is_false], size)

        selves = np.arange(2 * size)
        lookers = np.concatenate([selves, 2 * targets, 2 * sources + 1])
        seen = np.concatenate([selves, 2 * sources, 2 * targets + 1])
        self.attention = torch.from_numpy(lookers), torch.from_numpy(seen)

    @cached_property
    def neighbours(self) -> Mixer:
        """The sum over both directions."""
        into, out_of = np.r_[self.sources, self.targets], np.r_[self.targets, self.sources]
        return Mixer(into, out_of, np.ones(len(into)), len(self.features))

    def equals(self, rows: Tensor) -> Tensor:
        """The mean over the blocks that must run equally often."""
        return self.to_leaders(rows).index_select(0, self.leaders)

    def total(self, values: Tensor) -> Tensor:
        """From a value for each block to one for each function."""
        return values.new_zeros(len(self.sizes)).index_add(0, self.function_of, values)

    def spread(self, values: Tensor) -> Tensor:
        """From a value for each function to one for each block."""
        return values.index_select(0, self.function_of)

    def log_sum_exp(self, values: Tensor) -> Tensor:
        peaks = torch.from_numpy(np.maximum.reduceat(values.detach().numpy(), self.entries.numpy()))
        return peaks + self.total((values - self.spread(peaks)).exp()).log()
