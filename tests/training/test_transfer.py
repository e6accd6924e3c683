"""Pre-training, and starting from a checkpoint."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from rlcompopt.cli.run_evaluation import evaluate_run
from rlcompopt.compilers.graph import EDGE_KINDS
from rlcompopt.models.batching import batch_graphs
from rlcompopt.models.policy import load_policy, observe, policy_path, read_tensors, write_tensors
from rlcompopt.training.pretraining import hide
from rlcompopt.training.tracking import read_metrics

pytestmark = pytest.mark.usefixtures("one_thread")


def weights(path, prefix):
    return {name: tensor for name, tensor in read_tensors(path, dict)[1].items() if prefix in name}


def test_a_fifth_of_nodes_and_edges_is_hidden(llvm, samples):
    coreset = load_policy(policy_path("default")).coreset
    graphs = [observe(llvm, coreset, llvm.read(samples[name]), "graph") for name in ("matrix", "calculator")]
    whole, puzzle = batch_graphs(graphs), hide(graphs, np.random.default_rng(0))
    assert torch.equal((puzzle.seen.tokens != whole.tokens).nonzero()[:, 0], puzzle.masked)
    assert torch.equal(whole.tokens[puzzle.masked], puzzle.tokens)
    removed = puzzle.pairs[:, puzzle.kinds < len(EDGE_KINDS)]
    assert sorted(torch.cat([puzzle.seen.edge_index, removed], 1).T.tolist()) == sorted(whole.edge_index.T.tolist())
    assert torch.equal(*whole.node_graph[puzzle.pairs])
    shares = [len(puzzle.masked) / len(whole.tokens), removed.shape[1] / len(whole.edge_kinds)]
    assert shares == pytest.approx([0.2, 0.2], abs=0.04)


def test_pretraining_learns_and_is_tuned_head_first(cli, toy, tmp_path):
    schedule = ["optimizer.steps=60", "optimizer.validate_every=60", "optimizer.learning_rate=1e-2"]
    cli("train", *toy.words, "model=gin", "objective=pretrain", "data.labels=null", *schedule, f"output={tmp_path}/pre")
    (line,) = read_metrics(tmp_path / "pre")
    assert line["node_accuracy"] > 0.75 and line["edge_accuracy"] > 0.7
    assert not (tmp_path / "pre" / "labels.jsonl").exists()
    pretrained = weights(tmp_path / "pre" / "encoder.safetensors", "encoder.")
    words = ["train", *toy.words, f"init={tmp_path}/pre", "optimizer.head_only_steps=4"]
    cli(*words, "model=inherit", f"output={tmp_path}/tuned")
    # The best is the first validation, at the end of the first stage.
    torch.testing.assert_close(weights(tmp_path / "tuned/policy.safetensors", "encoder."), pretrained, rtol=0, atol=0)
    last = weights(tmp_path / "tuned" / "state.safetensors", "encoder.")
    assert not any(torch.equal(last[f"model/policy.{name}"], tensor) for name, tensor in pretrained.items())
    assert "use model=inherit" in cli(*words, "model=gat", f"output={tmp_path}/a", fails=True)
    other = ["model=inherit", "compiler=compilergym", f"output={tmp_path}/b"]
    assert "is for the compiler llvm" in cli(*words, *other, fails=True)


def test_one_command_tunes_the_shipped_policy_on_a_folder(cli, toy, tmp_path, monkeypatch):
    words = ["experiment=finetune", f"data.train={toy.folder}/held", "optimizer.steps=2", f"output={tmp_path}"]
    cli("train", *words)
    shipped, tuned = load_policy(policy_path("default")), load_policy(tmp_path / "policy.safetensors")
    first, last = read_metrics(tmp_path)
    assert (first["step"], last["step"]) == (0, 2)
    assert (tuned.coreset, tuned.header.options) == (shipped.coreset, shipped.header.options)
    torch.testing.assert_close(tuned.head.state_dict(), shipped.head.state_dict(), rtol=0, atol=1e-3)
    assert torch.equal(tuned.examples[3:100], shipped.examples[:97])
    monkeypatch.setattr("sys.argv", ["eval_local.py", "--args_path", str(tmp_path), "--test", f"{toy.folder}/held/2.c"])
    assert evaluate_run() == 0
    assert "test_gain" in cli("gather", tmp_path)


def test_a_checkpoint_that_does_not_fit_is_refused(cli, toy, tmp_path):
    def refusal(*words):
        return cli("train", *toy.words, "experiment=finetune", *words, f"output={tmp_path}/run", fails=True)

    assert "ranks another coreset" in refusal()
    assert "is for the compiler compilergym" in refusal("init=compilergym")
    policy, path = load_policy(policy_path("default")), tmp_path / "a.safetensors"
    for change, message in (({"prelude": ("no-such",)}, "passes that are unknown"), ({"toolchain": "old"}, "(old)")):
        write_tensors(path, replace(policy.header, coreset=replace(policy.coreset, **change)), policy.state_dict())
        assert message in refusal(f"init={path}")
    path.write_bytes(path.read_bytes()[:-1])
    assert "damaged" in refusal(f"init={path}")
