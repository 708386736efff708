"""The model, its training and its twin in C. Only the last tests sample a process."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import PATIENCE, PROGRAMS, ROOT, finish

sys.path.append(str(ROOT / "train"))
import branches
import corpus
import counts
import data
import fit
import train
import tune
import weights
from model import GRAPH_LAYERS, Model, Shape
from rows import Rows

torch.set_num_threads(1)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """A binary, made-up samples all over its code, and the true counts of one run."""
    folder = tmp_path_factory.mktemp("varied")
    plugin = subprocess.check_output([ROOT / "build/profixctl", "flags", "--cflags"], text=True)
    for name, flags in {"plugin": plugin.split(), "counting": ["-fprofile-generate"]}.items():
        command = ["clang-19", "-O2", *flags, PROGRAMS / "varied.c", "-o", folder / name]
        subprocess.run(command, check=True)
    run_once(str(folder / "counting"), LLVM_PROFILE_FILE=str(folder / "counts"))
    rng = random.Random(1)
    samples = [[offset, rng.randrange(1, 9)] for offset in range(0x1000, 0x3000, 7)]
    return (
        folder / "plugin",
        data.Evidence(10, samples, []),
        counts.read_counters(folder / "counts"),
    )


def run_once(command, **env):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    subprocess.run(command.split(), env={"PATH": "/usr/bin:/bin"} | env, check=True, **quiet)


@pytest.fixture(scope="module")
def examples(varied):
    binary, evidence, truth = varied
    return data.labelled(data.parse(evidence.replay(binary, "features")), truth)


def new_model(examples, **options):
    torch.manual_seed(1)
    return Model(Shape(examples[0].features.shape[1], **{"width": 8, "layers": 1} | options))


@pytest.mark.parametrize("shape", [None, {"width": 20, "layers": 3, "window": 5}])
def test_c_matches_pytorch(varied, examples, tmp_path, shape):
    binary, evidence, _ = varied
    files = [tmp_path / "other"] if shape else []
    for path in files:
        weights.save(new_model(examples, **shape), path)
    model = weights.load(*files or [weights.BUILT_IN])
    lines = data.parse(evidence.replay(binary, "features", *files))
    assert max(len(line["order"]) for line in lines) > 2 * model.shape.window

    rows = Rows([data.example_of(line, None) for line in lines], model.shape.window)
    in_c = [rate for line in lines for rate in line["log_rates"]]
    assert in_c == pytest.approx(model(rows).tolist(), abs=1e-4)


def test_counters_give_every_block_and_edge(varied):
    binary, evidence, truth = varied
    lines = {
        line["name"].split(";")[-1]: line
        for line in data.parse(evidence.replay(binary, "features"))
    }
    for name, calls in {"dispatch": 500, "step10": 10}.items():
        blocks, flows = counts.solve(lines[name], truth)
        inflow = np.bincount(np.array(lines[name]["edges"])[:, 1], flows)
        assert blocks[0] == calls
        assert blocks[1:].tolist() == inflow[1:].tolist()
        assert blocks.tolist() == blocks[lines[name]["leaders"]].tolist()

        burst = np.array(counts.simulated_burst(lines[name], flows, 20000, random.Random(1)))
        assert fit.overlap_and_rmse(burst[: len(blocks)], blocks)[0] > 0.9


def test_branch_records_of_a_whole_trace_repair_to_nearly_the_truth(varied, tmp_path):
    binary, _, truth = varied
    evidence, records = branches.simulate(binary, truth, run_once)
    symbols = subprocess.check_output(["nm", binary], text=True).split()
    assert dict(evidence.samples)[int(symbols[symbols.index("dispatch") - 2], 16)] == 500
    assert records > 100

    (tmp_path / "flow").write_bytes(evidence.replay(binary, "flow"))
    repaired = counts.read_counters(tmp_path / "flow")
    (line,) = (
        it for it in data.parse(evidence.replay(binary, "features")) if "step10" in it["name"]
    )
    overlap, _ = fit.overlap_and_rmse(counts.solve(line, repaired)[0], counts.solve(line, truth)[0])
    assert overlap > 0.8


ABLATIONS = [
    {"sequence": "gru"},
    {"sequence": "none"},
    {"feed_forward": False},
    {"hidden_features": (0, 1)},
    *({"graph": name} for name in GRAPH_LAYERS),
]


@pytest.mark.parametrize("options", ABLATIONS, ids=str)
def test_an_ablation_learns_and_is_saved_but_not_served(varied, examples, tmp_path, capfd, options):
    model = new_model(examples, **options)
    before = fit.score(model, [examples])
    fit.fit(model, [[it] for it in examples], [examples], fit.Plan(epochs=8, rate=0.01))
    weights.save(model, tmp_path / "ablated")
    after = fit.score(weights.load(tmp_path / "ablated"), [examples])
    assert after == fit.score(model, [examples])
    assert after["overlap"] > before["overlap"]

    with pytest.raises(subprocess.CalledProcessError):
        varied[1].replay(varied[0], "gnn", tmp_path / "ablated")
    assert "'ablations' must be" in capfd.readouterr().err


def test_a_group_is_hidden_in_a_block_and_in_its_successors():
    assert train.columns_of(["b"], {"a": 1, "b": 2}) == (1, 2, 4, 5, 7, 8)
    assert train.columns_of(["successors"], {"a": 1, "b": 2}) == (3, 4, 5, 6, 7, 8)
    with pytest.raises(SystemExit, match="no feature group is called c"):
        train.columns_of(["c"], {"a": 1})


def test_interrupted_training_resumes_to_the_same_weights(examples, tmp_path, monkeypatch):
    def trained(checkpoint, epochs=4):
        model = new_model(examples, dropout=0.1)
        fit.fit(model, [[it] for it in examples], [examples], fit.Plan(epochs, 0.01), checkpoint)
        return torch.cat([it.flatten() for it in model.parameters()])

    def interrupt(report, **_):
        if report.startswith("epoch 3"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("builtins.print", interrupt)
        trained(tmp_path / "checkpoint")
    with pytest.raises(SystemExit, match="other options"):
        trained(tmp_path / "checkpoint", epochs=5)
    assert trained(tmp_path / "checkpoint").equal(trained(None))


def test_tuning_learns_what_holds_for_other_functions_too(examples, tmp_path):
    tune.tune(examples, 20, tmp_path / "tuned")
    before, after = (
        fit.score(weights.load(path), [examples]) for path in (weights.BUILT_IN, tmp_path / "tuned")
    )
    assert after["overlap"] > before["overlap"]
    with pytest.raises(SystemExit, match="tuning needs 8"):
        tune.tune(examples[:3], 20, tmp_path / "tuned")


def test_the_corpus_is_split_by_program_and_holds_no_test_program():
    programs = corpus.read_manifest()
    script = '. "$0" help >&2; for name in "${NAMES[@]}"; do package_of "$name"; done'
    command = ["bash", "-c", script, ROOT / "bench/workloads/workloads"]
    tested = subprocess.check_output(command, text=True).split()
    assert len(programs) >= 25
    assert {it.split for it in programs} == {"train", "validation"}
    assert len(tested) == 6
    assert not {it.package for it in programs} & set(tested)


def test_bursts_judge_repair_and_teach_weights_that_the_store_then_uses(profix, examples):
    def accuracy():
        return profix.query("status", "app", "--accuracy")["accuracy"]

    app = profix.run("--no-jit", "--", profix.build("varied.c"))
    profix.wait(lambda it: it["bursts"] >= 10 and it["samples"] >= 1500)
    finish(app)
    built_in = accuracy()
    assert built_in["functions"] >= 12
    assert 0.3 < built_in["flow"] <= 1
    assert 0.5 < built_in["gnn"] <= 1
    assert not built_in["local_weights"]
    assert f"{built_in['gnn']:.1%} with gnn" in profix.ctl("status", "app", "--accuracy").stdout

    local = profix.folder / "state/weights.safetensors"
    tuning = profix.start(sys.executable, ROOT / "train/tune.py", "app", "--epochs=2", "-o", local)
    report, errors = tuning.communicate(timeout=PATIENCE)
    assert tuning.returncode == 0, errors
    assert local.exists() == ("Wrote" in report)

    weights.save(new_model(examples), local)
    untrained = accuracy()
    assert untrained["local_weights"]
    assert untrained["gnn"] != built_in["gnn"]
    assert untrained["flow"] == built_in["flow"]

    overflowing = new_model(examples)
    overflowing.load_state_dict({key: 1e30 * it for key, it in overflowing.state_dict().items()})
    weights.save(overflowing, local)
    for damaged in (local.read_bytes(), local.read_bytes()[:-1], b""):
        local.write_bytes(damaged)
        cause = "weights.safetensors: the weights are damaged"
        assert cause in profix.refusal("export", "app", "-o", "x")
        assert profix.query("export", "app", "-o", "x", "--repair", "flow")["counted_functions"]
    bursts = profix.query("status", "app")["bursts"]
    finish(profix.run("--swap", "counting", "--", profix.folder / "app"))
    assert profix.query("status", "app")["bursts"] > bursts


def test_without_bursts_there_is_nothing_to_judge_by(profix):
    app = profix.run("--no-jit", "--no-bursts", "--", profix.build("varied.c"))
    profix.sampled(100)
    finish(app)
    assert profix.query("status", "app", "--accuracy")["accuracy"]["gnn"] is None
    assert "cannot be judged" in profix.ctl("status", "app", "--accuracy").stdout
    assert "needs a program's name" in profix.refusal("status", "--accuracy")

    profix.query("export", "app", "--format", "features", "-o", "features")
    lines = [json.loads(line) for line in (profix.folder / "features").read_text().splitlines()]
    assert {line["bursts"] for line in lines} == {None}
