"""Models as safetensors files, for which Debian 12 has no library."""

import hashlib
import json
import struct
from dataclasses import asdict
from pathlib import Path

import torch

from model import Model, Shape

BUILT_IN = Path(__file__).resolve().parents[1] / "inference/weights.safetensors"


UNSIGNED = b"?" * 64


def digest_without(digest: bytes, raw: bytes) -> bytes:
    """A file's digest is of all of it but the digest itself."""
    return hashlib.sha256(raw.replace(digest, b"", 1)).hexdigest().encode()


def save(model: Model, path: Path) -> None:
    """The file appears whole or not at all, since a daemon may be reading it."""
    header: dict[str, object] = {}
    data = b""
    for name, tensor in model.state_dict().items():
        raw = tensor.numpy().astype("<f4").tobytes()
        span = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": span}
        data += raw
    shape = model.shape
    full = Shape(shape.features, shape.width, shape.layers, shape.window, dropout=shape.dropout)
    header["__metadata__"] = {key: json.dumps(value) for key, value in asdict(shape).items()} | {
        "ablations": str(int(shape != full)),
        "sha256": UNSIGNED.decode(),
    }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    partial = path.with_name(path.name + ".partial")
    raw = struct.pack("<Q", len(text)) + text + data
    partial.write_bytes(raw.replace(UNSIGNED, digest_without(UNSIGNED, raw), 1))
    partial.replace(path)


def load(path: Path) -> Model:
    raw = path.read_bytes()
    (length,) = struct.unpack_from("<Q", raw)
    header, data = json.loads(raw[8 : 8 + length]), raw[8 + length :]
    metadata = header.pop("__metadata__")
    if (digest := metadata["sha256"].encode()) != digest_without(digest, raw):
        raise ValueError(f"{path} is damaged: it does not match its checksum")
    settings = {key: json.loads(metadata[key]) for key in asdict(Shape(0))}
    settings["hidden_features"] = tuple(settings["hidden_features"])
    model = Model(Shape(**settings))
    tensors = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        values = torch.frombuffer(bytearray(data[start:end]), dtype=torch.float32)
        tensors[name] = values.reshape(entry["shape"])
    model.load_state_dict(tensors)
    return model.eval()
