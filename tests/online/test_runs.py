import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from rlcompopt.models.actor import ActorHeader
from rlcompopt.models.policy import read_tensors
from rlcompopt.training.online import learner
from rlcompopt.training.online.run import OnlineState
from rlcompopt.training.tracking import read_metrics

CHECKOUT = Path(__file__).parents[2]


def last_weights(run):
    tensors = read_tensors(run / "state.safetensors", OnlineState)[1]
    return {name: tensor for name, tensor in tensors.items() if name.startswith("model/")}


def test_smoke_starts_both_sides_and_eval_local_scores_it(processes, command, tmp_path):
    run = tmp_path / "a run"
    trainer = processes.start(*command, "train", "objective=ppo", "experiment=smoke", f"output='{run}'")
    assert trainer.wait() == 0, trainer.log.read_text()
    last = read_metrics(run)[-1]
    assert (last["step"], last["validated_update"], last["trained"], last["waiting"]) == (3, 3, 24, 0)
    best = max(line.get("validation_gain", -1e9) for line in read_metrics(run))
    assert read_tensors(run / "policy.safetensors", ActorHeader)[0].validation_gain == best

    subprocess.run([sys.executable, CHECKOUT / "rlcompopt" / "eval_local.py", "--args_path", run], check=True)
    results = json.loads((run / "evaluation" / "test" / "results.json").read_text())
    assert (results["budgets"], results["programs"], results["failures"]) == ([13, 25, 45], 4, 0)
    for outcome in results["outcomes"]:
        assert (len(outcome["passes"]), outcome["sizes"]["policy"][-1]) == (45, min(outcome["trajectory"]))
    assert (run / "evaluation" / "test" / "report.html").exists()


@pytest.mark.parametrize(("objective", "model"), [("ppo", "gean"), ("grpo", "mlp")])
def test_both_objectives_on_both_compilers(cli, compiler, small, tmp_path, objective, model):
    options = [f"objective={objective}", f"model={model}", f"compiler={compiler.name}", "optimizer.updates=1", "envs=1"]
    cli(
        "train",
        *small,
        "serial=true",
        "data.train=samples/c/matrix.c",
        "data.validation=samples/c/compress.c",
        *options,
    )
    header, tensors = read_tensors(tmp_path / "run" / "policy.safetensors", ActorHeader)
    assert any("critic" in name for name in tensors) == (objective == "ppo")
    # The checkpoint is the one that was validated.
    options = ["--policy", tmp_path / "run", "--programs", "samples/c/compress.c", "--no-searches"]
    assert json.loads(cli("evaluate", *options, "--passes", 4, "--json"))["mean_over_oz"] == header.validation_gain
    assert "single passes" in cli("evaluate", *options, "--budget", 8, fails=True)


@pytest.mark.parametrize("objective", ["ppo", "grpo"])
def test_it_learns(cli, small, tmp_path, objective):
    options = ["optimizer.updates=12", "optimizer.batch_episodes=32", "optimizer.learning_rate=5e-3", "steps=2"]
    cli("train", *small, f"objective={objective}", "serial=true", "optimizer.validate_every=99", *options)
    gains = [line["train_gain"] for line in read_metrics(tmp_path / "run") if "train_gain" in line]
    assert gains[-1] > gains[0] + 0.3


def test_a_clone_beats_oz_and_can_start_another_run(cli, small, samples, tmp_path):
    options = [*small, "serial=true", "steps=45", "optimizer.updates=0"]
    cli("train", *options, "cloning.programs=1", "cloning.epochs=60")
    first = read_metrics(tmp_path / "run")[0]
    assert first["cloning_accuracy"] > 0.9
    results = cli("evaluate", "--policy", tmp_path / "run", "--programs", samples["matrix"], "--no-searches", "--json")
    assert json.loads(results)["mean_over_oz"] > 0
    options += [f"start={tmp_path}/run", f"output={tmp_path}/next"]
    assert "other encoder" in cli("train", *options, "model=gcn", fails=True)
    cli("train", *options, "objective=grpo")
    assert read_metrics(tmp_path / "next")[0]["validation_gain"] == first["validation_gain"]


def test_a_resumed_serial_run_equals_an_unbroken_one(cli, small, tmp_path, monkeypatch):
    options = [*small, "serial=true", "optimizer.updates=4", "optimizer.checkpoint_every=2"]
    cli("train", *options, f"output={tmp_path}/unbroken")
    describe = learner._describe

    def interrupt_the_fourth(rollouts, version):
        if version == 3:
            raise KeyboardInterrupt
        return describe(rollouts, version)

    with monkeypatch.context() as patch:
        patch.setattr(learner, "_describe", interrupt_the_fourth)
        cli("train", *options, fails=True)
    assert "other objective" in cli("train", *options, "objective.clip=0.1", fails=True)
    cli("train", *options, "envs=4", "stream.timeout=9")
    assert "has finished" in cli("train", *options, fails=True)
    torch.testing.assert_close(last_weights(tmp_path / "run"), last_weights(tmp_path / "unbroken"), rtol=0, atol=0)
    assert [line["step"] for line in read_metrics(tmp_path / "run") if "loss" in line] == [1, 2, 3, 4]


def test_two_processes_learn_what_one_does(cli, small, processes, tmp_path):
    # batch_nodes=3 gives the processes different numbers of parts.
    options = [*small, "serial=true", "device=cpu", "optimizer.batch_nodes=3", "optimizer.batch_episodes=7"]
    options += ["optimizer.updates=1"]
    cli("train", *options, f"output={tmp_path}/alone")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    both = processes.start(*torchrun, "-m", "rlcompopt", "train", *options)
    assert both.wait() == 0, both.log.read_text()
    torch.testing.assert_close(last_weights(tmp_path / "run"), last_weights(tmp_path / "alone"), rtol=0, atol=1e-4)


def test_a_killed_learner_takes_its_own_generators_along(small, processes, command):
    trainer = processes.start(*command, "train", *small, "optimizer.updates=100000")
    processes.wait_for_metrics(lambda line: line["step"] > 0)
    family = psutil.Process(trainer.pid).children()
    assert any("generate" in child.cmdline() for child in family)
    trainer.kill()

    def ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    processes.wait_until(lambda: all(map(ended, family)))


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["objective=grpo", "objective.group=1"], "objective.group must be from 2"),
        (["objective=grpo", "optimizer.batch_episodes=12"], "multiple of objective.group"),
        (["objective.gamma=nan"], "objective.gamma"),
        (["steps=0"], "steps must be"),
        (["stream.address=tcp://127.0.0.1:5555"], "needs stream.keys"),
        (["start=default"], "another kind"),
        (["data.train=samples/cpp", "data.validation=samples"], "also in data.validation"),
        (["serial=true", "cloning.programs=1", f"cloning.coreset={CHECKOUT}/data/coresets/llvm.json"], "stages"),
    ],
)
def test_bad_settings_are_named(cli, small, overrides, reason):
    assert reason in cli("train", *small, *overrides, fails=True)
