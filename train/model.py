"""The GNN, with its ablations. inference/ is the twin of the full model."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from rows import Rows

HEADS = 4  # Half attend to predecessors, and half to successors.
MAX_SCORE = 15


@dataclass(frozen=True)
class Shape:
    features: int
    width: int = 48
    layers: int = 2
    window: int = 32  # The most blocks that the LSTM reads in one go.
    sequence: str = "lstm"
    graph: str = "sage+gat"
    feed_forward: bool = True
    hidden_features: tuple[int, ...] = ()
    dropout: float = 0.1


class Sequence(nn.Module):
    """Reads the blocks in reverse post-order, and backwards."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        cell = {"lstm": nn.LSTM, "gru": nn.GRU}.get(shape.sequence)
        self.directions = nn.ModuleList(
            cell(shape.width, shape.width // 2) for _ in range(2) if cell
        )

    def forward(self, state: Tensor, rows: Rows) -> Tensor:
        halves = [
            cell(state.index_select(0, steps.flatten()).view(*steps.shape, -1))[0]
            .flatten(0, 1)
            .index_select(0, step_of)
            for cell, (steps, step_of) in zip(self.directions, rows.readings, strict=False)
        ]
        return torch.cat(halves, dim=1) if halves else torch.zeros_like(state)


class Sage(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(4 * width, width)

    def forward(self, state: Tensor, rows: Rows) -> Tensor:
        means = [rows.predecessors(state), rows.successors(state), rows.equals(state)]
        messages: Tensor = self.linear(torch.cat([state, *means], dim=1))
        return messages


class Gat(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.values = nn.Linear(width, width)
        self.scores = nn.Linear(width, 2 * HEADS)

    def forward(self, state: Tensor, rows: Rows) -> Tensor:
        """Works on two rows for each block, one for each half of the heads."""
        values = self.values(state).view(2 * len(state), HEADS // 2, -1)
        scores = self.scores(state).view(2 * len(state), HEADS // 2, 2)
        lookers, seen = rows.attention
        score = scores.index_select(0, lookers)[..., :1] + scores.index_select(0, seen)[..., 1:]
        weights = functional.leaky_relu(score, 0.2).clamp(-MAX_SCORE, MAX_SCORE).exp()
        weighted = torch.cat([weights, weights * values.index_select(0, seen)], dim=2)
        sums = weighted.new_zeros(len(values), *weighted.shape[1:]).index_add(0, lookers, weighted)
        return (sums[..., 1:] / sums[..., :1]).view(len(state), -1)


class Gcn(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, state: Tensor, rows: Rows) -> Tensor:
        damping = (1 + rows.neighbours(torch.ones(len(state), 1))).rsqrt()
        damped = damping * state
        messages: Tensor = self.linear(damping * (damped + rows.neighbours(damped)))
        return messages


class Gin(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.epsilon = nn.Parameter(torch.zeros(1))
        self.linear = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))

    def forward(self, state: Tensor, rows: Rows) -> Tensor:
        messages: Tensor = self.linear((1 + self.epsilon) * state + rows.neighbours(state))
        return messages


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, state: Tensor, _: Rows) -> Tensor:
        messages: Tensor = self.linear(state)
        return messages


GRAPH_LAYERS = {"sage": Sage, "gat": Gat, "gcn": Gcn, "gin": Gin, "mlp": Mlp}


class Layer(nn.Module):
    """An LSTM, then SAGEAttention. Each of the three steps adds to the state."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.feeds_forward = shape.feed_forward
        self.sequence_norm, self.sequence = nn.LayerNorm(width), Sequence(shape)
        self.graph_norm, self.merge = nn.LayerNorm(width), nn.Linear(width, width)
        self.graph = nn.ModuleDict({it: GRAPH_LAYERS[it](width) for it in shape.graph.split("+")})
        if self.feeds_forward:
            self.feed_norm = nn.LayerNorm(width)
            self.expand, self.contract = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, state: Tensor, rows: Rows) -> Tensor:
        state = state + self.sequence(self.sequence_norm(state), rows)
        normalised = self.graph_norm(state)
        first, *others = (part(normalised, rows) for part in self.graph.values())
        state = state + self.merge(self.dropout(sum(others, first).relu()))
        if self.feeds_forward:
            state = state + self.contract(self.expand(self.feed_norm(state)).relu())
        return state


class Model(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.shape = shape
        self.embed = nn.Linear(3 * shape.features, width)
        self.sequence = Sequence(shape)
        self.sage = GRAPH_LAYERS[shape.graph.split("+")[0]](width)
        self.fuse_sequence, self.fuse_graph = nn.Linear(width, width), nn.Linear(width, width)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.head = nn.Linear(width, 2)

    def forward(self, rows: Rows) -> Tensor:
        """Returns each block's log executions per nanosecond of its function's sampled time."""
        own = rows.features
        views = torch.cat([own, rows.true_successor(own), rows.false_successor(own)], dim=1)
        views[:, list(self.shape.hidden_features)] = 0
        state = self.embed(functional.dropout(views, self.shape.dropout, self.training))
        sequence, graph = self.sequence(state, rows), self.sage(state, rows).relu()
        state = state + self.fuse_sequence(sequence) + self.fuse_graph(graph)
        for layer in self.layers:
            state = layer(state, rows)

        # A softmax gives each block's share, and the blocks vote on their total with those shares.
        logits, votes = rows.equals(self.head(state)).unbind(1)
        log_shares = logits - rows.spread(rows.log_sum_exp(logits))
        return log_shares + rows.spread(rows.total(log_shares.exp().detach() * votes))
