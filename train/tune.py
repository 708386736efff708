#!/usr/bin/python3
"""Fine-tunes the built-in model on programs in your store, with their bursts as the truth."""

import argparse
import os
import random
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

import data
import weights
from fit import Plan, fit, score

MIN_JUDGED = 8  # Functions, of which a quarter is held out.


def read_program(name: str) -> list[data.Example]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "features"
        command = ["profixctl", "export", "--json", "--format", "features", "-o", str(path), name]
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode != 0:
            raise SystemExit(1)
        lines = data.parse(path.read_bytes())
    return [data.example_of(line, np.array(line["bursts"])) for line in lines if line["bursts"]]


def tune(examples: list[data.Example], epochs: int, output: Path) -> None:
    # Builds of one program share functions, which must not land on both sides.
    names = sorted({it.name for it in examples if it.is_judged})
    if len(names) < MIN_JUDGED:
        raise SystemExit(
            f"{len(names)} functions of at least {data.MIN_BLOCKS} blocks have both samples and "
            f"burst counts, and tuning needs {MIN_JUDGED}; profile for longer, with bursts"
        )
    held_names = set(random.Random(1).sample(names, len(names) // 4))
    held_out = [[it for it in examples if it.name in held_names]]
    model = weights.load(weights.BUILT_IN)
    before = score(model, held_out)["overlap"]
    functions = [[it] for it in examples if it.name not in held_names]
    fit(model, functions, held_out, Plan(epochs, rate=3e-4, decay=0))
    after = score(model, held_out)["overlap"]

    print(
        f"Overlap in {len(held_names)} held-out functions: {before:.1%} before, {after:.1%} after"
    )
    if after > before:
        weights.save(model, output)
    print(f"Wrote {output}" if after > before else "That is no gain, so nothing was written")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME", help="as profixctl status lists it")
    where = "the daemon uses weights.safetensors in its state folder"
    parser.add_argument("-o", "--output", type=Path, required=True, help=where)
    parser.add_argument("--epochs", type=int, default=30)
    arguments = parser.parse_args()
    if not os.access(arguments.output.parent, os.W_OK):
        parser.error(f"cannot write into {arguments.output.parent}")
    torch.set_num_threads(1)
    try:
        examples = [it for name in arguments.names for it in read_program(name)]
        tune(examples, arguments.epochs, arguments.output)
    except OSError as error:
        raise SystemExit(f"{error.filename}: {error.strerror}") from error


if __name__ == "__main__":
    main()
