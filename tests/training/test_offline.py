import json
import shutil

import numpy as np
import pytest
import torch

from rlcompopt.compilers.graph import Graph
from rlcompopt.models.batching import batch_graphs
from rlcompopt.models.policy import load_policy, observe, policy_path
from rlcompopt.paths import resource
from rlcompopt.training import data
from rlcompopt.training.objectives import OBJECTIVES
from rlcompopt.training.supervised import mix
from rlcompopt.training.tracking import read_metrics

pytestmark = pytest.mark.usefixtures("one_thread")
every_pair = pytest.mark.parametrize(
    ("model", "objective"),
    [(model, objective) for model in ("mlp", "gcn", "ggc", "gin", "gat", "gean") for objective in ("nvp", "bc", "q")],
)


@pytest.fixture(scope="module")
def sample_labels(tmp_path_factory):
    """Where the first smoke run leaves its labels for the others."""
    return tmp_path_factory.mktemp("smoke") / "labels.jsonl"


@every_pair
def test_every_pair_trains_with_smoke(cli, sample_labels, tmp_path, model, objective):
    labels = [f"data.labels={sample_labels}"] if sample_labels.exists() else []
    cli("train", "experiment=smoke", f"model={model}", f"objective={objective}", *labels, f"output={tmp_path}")
    if not labels:
        shutil.copy(tmp_path / "labels.jsonl", sample_labels)
    first, last = read_metrics(tmp_path)
    assert last["loss"] < first["loss"]
    assert load_policy(tmp_path / "policy.safetensors").header.encoder == model


@every_pair
def test_every_pair_learns_what_it_fails_untrained(cli, llvm, toy, tmp_path, model, objective):
    def right_on_unseen_programs(name, steps, rate):
        schedule = [f"optimizer.steps={steps}", "optimizer.validate_every=1000", f"optimizer.learning_rate={rate}"]
        cli("train", *toy.words, f"model={model}", f"objective={objective}", *schedule, f"output={tmp_path / name}")
        policy = load_policy(tmp_path / name / "policy.safetensors")
        return sum(policy.rank_program(llvm, program)[0] == best for program, best in toy.held)

    assert right_on_unseen_programs("untrained", 1, 0) < len(toy.held) == right_on_unseen_programs("trained", 50, 5e-3)


def test_the_best_checkpoint_is_the_one_validated(cli, compiler, tmp_path):
    words = ["train", "experiment=smoke", f"compiler={compiler.name}", f"output={tmp_path}"]
    # In bytes, `evaluate` reports checked objects, which can be larger than the labels.
    words += [f"data.coreset={resource('data', 'coresets', 'llvm-instructions.json')}"] * (compiler.name == "llvm")
    cli(*words)
    best = max(read_metrics(tmp_path), key=lambda line: line["validation_gain"])
    results = json.loads(cli("evaluate", "--policy", tmp_path, "--programs", "samples/cpp", "--json"))
    assert results["mean_over_oz"] == pytest.approx(best["validation_gain"])
    assert json.loads((tmp_path / "summary.json").read_text())["best"] == best
    assert "earlier run" in cli(*words, fails=True)


def test_patience_stops_a_run_and_the_first_best_is_kept(cli, toy, tmp_path):
    """With two sequences and a budget of eight, the gain never changes."""
    words = ["train", *toy.words, "model=mlp", "optimizer.steps=100"]
    cli(*words, "optimizer.patience=1", f"output={tmp_path}/short")
    cli(*words, "optimizer.patience=3", f"output={tmp_path}/long")
    assert [line["step"] for line in read_metrics(tmp_path / "long")] == [4, 8, 12, 16]
    short, long = (load_policy(tmp_path / name / "policy.safetensors") for name in ("short", "long"))
    torch.testing.assert_close(short.state_dict(), long.state_dict(), rtol=0, atol=0)


def test_each_loss_is_least_where_its_formula_says():
    values = torch.tensor([[0.02, 0.05, 0.05]])
    for name, optimum in (("nvp", values / 0.01), ("q", values * 20), ("bc", torch.tensor([[0.0, 50, 0]]))):
        outputs = optimum.clone().requires_grad_()
        OBJECTIVES[name](outputs, values, 0.01).backward()
        assert outputs.grad.abs().max() < 1e-6


def test_mixup_joins_graphs_and_weights_their_gains_by_size(llvm, toy):
    coreset = load_policy(policy_path("default")).coreset
    graphs = [observe(llvm, coreset, program, "graph") for program, _ in toy.held[:3]]
    values, baselines = np.array([[0.1, 0], [0, 0.2], [0.3, 0.3]], np.float32), np.array([100, 300, 7], np.float32)
    mixed, rows = mix(graphs, values, baselines, 1, np.random.default_rng(0))
    np.testing.assert_allclose(rows, [[0.025, 0.15], [0.3, 0.3]], rtol=1e-6)
    assert all(isinstance(each, Graph) for each in mixed)
    assert torch.equal(batch_graphs(mixed).edge_index, batch_graphs(graphs).edge_index)
    assert len(mix(graphs, values, baselines, 0, np.random.default_rng(0))[0]) == 3


@pytest.mark.parametrize("change", ["mixup=0.5", "ablation=no_type_nodes", "ablation=no_edge_embedding", "seed=1"])
def test_an_option_changes_what_is_learned(cli, toy, tmp_path, change):
    for name, extra in (("plain", "ablation=none"), ("changed", change)):
        cli("train", *toy.words, "optimizer.steps=2", extra, f"output={tmp_path / name}")
    assert read_metrics(tmp_path / "plain")[0]["loss"] != read_metrics(tmp_path / "changed")[0]["loss"]
    options = load_policy(tmp_path / "changed" / "policy.safetensors").header.options
    assert (False in options.values()) == change.startswith("ablation")


def test_only_a_sample_of_many_training_labels_is_kept_whole(llvm, toy, monkeypatch):
    train, held = (data.select(llvm, toy.folder / name) for name in ("train", "held"))
    _, every, _ = data.read_splits(toy.folder / "labels.jsonl", train, held)
    monkeypatch.setattr(data, "_WHOLE_TRAINING_LABELS", 3)
    _, some, validation = data.read_splits(toy.folder / "labels.jsonl", train, held)
    assert (len(every.labels), len(some.labels), len(validation.labels)) == (12, 3, 4)
    np.testing.assert_array_equal(every.values, some.values)


@pytest.mark.parametrize("trained_before", [False, True])
def test_stale_labels_are_refused(cli, tmp_path, trained_before):
    for name in "ab":
        (tmp_path / f"{name}.c").write_text(f'char *{name}(void) {{ return "{tmp_path}"; }}')
    cli("label", "--programs", tmp_path, "-o", tmp_path / "labels.jsonl")
    words = [f"data.labels={tmp_path}/labels.jsonl", f"data.train={tmp_path}/a.c", f"data.validation={tmp_path}/b.c"]
    if trained_before:  # and so its observations are in the cache
        cli("train", *words, "optimizer.steps=1", f"output={tmp_path}/first")
    (tmp_path / "a.c").write_text("int a(void) { return 1; }")
    assert "has changed since" in cli("train", *words, f"output={tmp_path}/run", fails=True)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.stesp=3", "stesp"),
        ("optimizer.steps=many", "many"),
        ("optimizer.steps=0", "at least 1"),
        ("optimizer.learning_rate=-1", "at least 0"),
        ("objective.temperature=0", "above 0"),
        ("model=gaen", "gaen"),
        ("model.widht=3", "widht"),
        ("+model.widht=3", "widht"),
        ("model.width=30", "multiple of model.heads"),
        ("model=inherit", "needs init"),
        ("mixup=2", "probability"),
        ("compiler=gcc", "unknown compiler"),
        ("device=abacus", "abacus"),
    ],
)
def test_a_mistyped_override_fails_at_once(cli, tmp_path, override, message):
    assert message in cli("train", "experiment=smoke", override, f"output={tmp_path}", fails=True)
    assert not (tmp_path / "labels.jsonl").exists()
