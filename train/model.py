"""The GNN and its weights file. inference/model.c is the twin of this module."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

WIDTH = 32
LAYERS = 6


@dataclass
class Graphs:
    """Several functions' blocks, side by side."""

    features: Tensor
    sources: Tensor
    targets: Tensor
    function_of: Tensor
    functions: int


def sum_by(values: Tensor, group_of: Tensor, groups: int) -> Tensor:
    return values.new_zeros((groups, *values.shape[1:])).index_add(0, group_of, values)


def mean_by(rows: Tensor, group_of: Tensor, groups: int) -> Tensor:
    sizes = torch.bincount(group_of, minlength=groups).clamp(min=1)
    return sum_by(rows, group_of, groups) / sizes.unsqueeze(1)


class Model(nn.Module):
    """Residual GraphSAGE layers that tell predecessors from successors."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.embed = nn.Linear(features, WIDTH)
        self.mix = nn.ModuleList(nn.Linear(4 * WIDTH, WIDTH) for _ in range(LAYERS))
        self.update = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, graphs: Graphs) -> Tensor:
        """Returns each block's log executions per nanosecond of its function's sampled time."""
        state = self.embed(graphs.features).relu()
        blocks = len(state)
        for mix, update in zip(self.mix, self.update, strict=True):
            function_means = mean_by(state, graphs.function_of, graphs.functions)
            views = (
                state,
                mean_by(state.index_select(0, graphs.sources), graphs.targets, blocks),
                mean_by(state.index_select(0, graphs.targets), graphs.sources, blocks),
                function_means.index_select(0, graphs.function_of),
            )
            state = state + update(mix(torch.cat(views, dim=1)).relu())
        log_rates: Tensor = self.head(state).squeeze(1)
        return log_rates


def save(model: Model, path: Path) -> None:
    """Writes safetensors, for which Debian 12 has no library."""
    header, data = {}, b""
    for name, tensor in model.state_dict().items():
        raw = tensor.numpy().astype("<f4").tobytes()
        span = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": span}
        data += raw
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def load(path: Path) -> Model:
    raw = path.read_bytes()
    (length,) = struct.unpack_from("<Q", raw)
    data = raw[8 + length :]
    tensors = {}
    for name, entry in json.loads(raw[8 : 8 + length]).items():
        start, end = entry["data_offsets"]
        values = torch.frombuffer(bytearray(data[start:end]), dtype=torch.float32)
        tensors[name] = values.reshape(entry["shape"])
    model = Model(tensors["embed.weight"].shape[1])
    model.load_state_dict(tensors)
    return model
