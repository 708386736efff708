#!/usr/bin/python3
"""Trains the GNN on the corpus that train/corpus.py built. A second run resumes the first."""

import argparse
from collections import defaultdict
from pathlib import Path

import torch

import data
import weights
from corpus import read_manifest
from fit import Plan, Views, fit, score, summary
from model import GRAPH_LAYERS, HEADS, Model, Shape


def read_corpus(corpus: Path, source: str) -> tuple[list[Views], list[list[data.Example]]]:
    """The training programs' functions, and each validation program's at one depth."""
    functions: dict[tuple[Path, str], Views] = defaultdict(list)
    validation: dict[str, list[data.Example]] = defaultdict(list)
    for program in read_manifest():
        for run in program.run_folders(corpus):
            by_depth = data.read_examples(run, source)
            if program.split == "validation":
                validation[program.package] += by_depth[data.JUDGED_DEPTH]
                continue
            for examples in by_depth.values():
                for example in examples:
                    functions[run, example.name].append(example)
    return list(functions.values()), list(validation.values())


def columns_of(names: list[str], groups: dict[str, int]) -> tuple[int, ...]:
    """Among a block's features and its two successors'."""
    if unknown := set(names) - {*groups, "successors"}:
        raise SystemExit(f"no feature group is called {unknown.pop()}: there are {list(groups)}")
    own = [name for name, size in groups.items() for _ in range(size)]
    return tuple(
        column
        for column, name in enumerate(3 * own)
        if name in names or (column >= len(own) and "successors" in names)
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path)
    add("-o", "--output", type=Path, required=True)
    add("--source", choices=data.SOURCES, default="timer", help="the kind of samples")
    add("--start", type=Path, help="begin with these weights, and their shape")
    add("--epochs", type=int, default=64)
    add("--rate", type=float, default=4e-3, help="the peak learning rate")
    add("--decay", type=float, default=Plan.decay)
    add("--seed", type=int, default=Plan.seed)
    add("--loss", choices=["overlap", "rmse"], default=Plan.loss)
    for name in ("width", "layers", "window"):
        add(f"--{name}", type=int, default=getattr(Shape, name))
    add("--dropout", type=float, default=Shape.dropout)
    add = parser.add_argument_group("ablations, which C does not serve").add_argument
    add("--sequence", choices=["lstm", "gru", "none"], default=Shape.sequence)
    add("--graph", choices=[Shape.graph, *GRAPH_LAYERS], default=Shape.graph)
    add("--no-feed-forward", dest="feed_forward", action="store_false")
    add("--without", action="append", default=[], metavar="GROUP", help="a group of features")
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.width, arguments.layers, arguments.window) < 1:
        parser.error("--epochs, --width, --layers and --window must be at least 1")
    if arguments.width % HEADS:
        parser.error(f"--width must be a multiple of {HEADS}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)  # The matrices are too small to share, and results stay repeatable.
    try:
        functions, validation = read_corpus(arguments.corpus, arguments.source)
    except FileNotFoundError as error:
        raise SystemExit(f"{error.filename} is missing; run train/corpus.py first") from error

    groups = functions[0][0].groups
    chosen = ("width", "layers", "window", "dropout", "sequence", "graph", "feed_forward")
    shape = Shape(
        sum(groups.values()),
        hidden_features=columns_of(arguments.without, groups),
        **{name: getattr(arguments, name) for name in chosen},
    )
    model = weights.load(arguments.start) if arguments.start else Model(shape)
    parameters = sum(it.numel() for it in model.parameters())
    print(f"{parameters} parameters; {len(functions)} functions by run", flush=True)

    plan = Plan(arguments.epochs, arguments.rate, arguments.seed, arguments.decay, arguments.loss)
    checkpoint = arguments.output.with_suffix(".checkpoint")
    fit(model, functions, validation, plan, checkpoint)
    weights.save(model, arguments.output)
    checkpoint.unlink()
    print("best:", summary(score(model, validation)))


if __name__ == "__main__":
    main()
