import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from rlcompopt.cli.online import online_config
from rlcompopt.corpus.selection import select
from rlcompopt.errors import CompilerFailure
from rlcompopt.streaming.rollouts import Episode, Rollout, Shape
from rlcompopt.training.distributed import World
from rlcompopt.training.online.advantages import generalized_advantages, group_advantages, make_samples
from rlcompopt.training.online.cloning import best_scripts
from rlcompopt.training.online.episodes import Player, most_likely, sampling
from rlcompopt.training.online.run import first_actor
from rlcompopt.training.online.update import Steps, Trainer, clipped_loss


def test_a_truncated_episode_bootstraps_and_a_failed_one_does_not():
    episode = Episode(sizes=[100, 50, 50], values=[1.0, 2.0, 4.0], actions=[0, 0])
    first = 3 * math.log(2) + 0.5 * 2 - 1
    assert generalized_advantages(episode, 0.5, 0.8) == pytest.approx([first + 0.4 * 0, 0.5 * 4 - 2])
    episode.failed = True
    assert generalized_advantages(episode, 0.5, 0.8) == pytest.approx([first + 0.4 * -2, -2])


def test_a_group_is_ranked_by_the_smallest_count_seen():
    best, worst = group_advantages([Episode(sizes=[100, 40, 200]), Episode(sizes=[100, 60, 50])])
    assert best == pytest.approx(-worst) and 0.9 < best < 1
    assert group_advantages([Episode(sizes=[9, 5])] * 3) == pytest.approx([0, 0, 0], abs=1e-9)


def test_no_gradient_pushes_a_ratio_further_past_the_clip():
    taken = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1]).log().requires_grad_()
    zeros, advantages = torch.zeros(5), torch.tensor([1.0, -1, 1, -1, 1])
    figures = clipped_loss(
        Steps(torch.zeros(5, 1), taken, zeros, zeros, advantages, zeros), online_config([]).objective
    )
    figures["loss"].sum().backward()
    assert taken.grad.tolist() == pytest.approx([0, 1.5, -0.5, 0, -1.1])
    assert figures["clip_fraction"].tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("model", ["mlp", "gcn", "ggc", "gin", "gat", "gean"])
def test_the_learner_sees_what_the_actor_saw(llvm, samples, model):
    config = online_config([f"model={model}", "steps=6"])
    actor, rng = first_actor(config, llvm), np.random.default_rng(0)
    torch.nn.init.normal_(actor.policy[-1].weight, std=0.2)
    items = select(llvm, f"{samples['matrix']},{samples['compress']}")
    games = Player(llvm, jobs=2).play(actor.eval(), items, sampling(rng))
    rollouts = [Rollout("", game.baseline, 0, [game.episode]) for game in games]
    assert not any(map(Shape(actor.observation, len(llvm.actions), 6, 1).fault, rollouts))
    for item, game in zip(items, games, strict=True):
        passes = [llvm.actions[action] for action in game.episode.actions]
        assert llvm.trial(item.load(), passes, "instructions").sizes == tuple(game.episode.sizes[1:])

    prepared = make_samples(actor, rollouts, config.objective)
    gradients = []
    for batch_nodes in (10**6, 1):
        trainer = Trainer(
            copy.deepcopy(actor).train(),
            World(actor.device),
            replace(config.optimizer, batch_nodes=batch_nodes, minibatches=1),
        )
        assert trainer.update(prepared, config.objective, 0.0, rng)["kl"] == pytest.approx(0, abs=1e-6)
        gradients.append(
            torch.cat([each.grad.flatten() for each in trainer.actor.parameters() if each.grad is not None])
        )
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
    # The ratio is against the log-probabilities that were sent, so it leaves 1 as the weights move.
    assert trainer.update(prepared, replace(config.objective, target_kl=1e9), 0.01, rng)["clip_fraction"] > 0


def test_an_episode_ends_at_a_crash_or_at_the_size_of_a_message(llvm, samples, monkeypatch):
    actor, items = first_actor(online_config(["model=gcn"]), llvm), select(llvm, samples["matrix"])
    player, shape = Player(llvm, jobs=1), Shape("graph", len(llvm.actions), 45, 1)
    (whole,) = player.play(actor, items, sampling(np.random.default_rng(0)))
    (cut,) = player.play(actor, items, sampling(np.random.default_rng(0)), max_bytes=whole.used_bytes / 2)
    assert 0 < len(cut.episode.actions) < 45 and not cut.episode.failed
    assert cut.episode.values == pytest.approx(whole.episode.values[: len(cut.episode.values)])
    assert "too large" in player.play(actor, items, most_likely, max_bytes=100)[0].error

    session_type = type(llvm.open())
    step = session_type.step

    def crash_in_gvn(session, passes, *readings):
        if "gvn" in passes:
            raise CompilerFailure("LLVM crashed")
        return step(session, passes, *readings)

    monkeypatch.setattr(session_type, "step", crash_in_gvn)
    script = [llvm.actions.index(name) for name in ("sroa", "gvn")]
    (failed,) = player.play(actor, items, lambda game, _: script[len(game.episode.actions)])
    assert failed.episode.failed and failed.episode.sizes[0] > failed.episode.sizes[1] == failed.episode.sizes[2]
    assert [shape.fault(Rollout("", 1, 0, [game.episode])) for game in (cut, failed)] == [None, None]


def test_scripts_chain_the_best_sequences(llvm, samples):
    idle, useful = ("lower-expect",) * 5, ("sroa", "early-cse", "instcombine", "simplifycfg", "adce")
    (script,) = best_scripts(llvm, [llvm.read(samples["matrix"])], [idle, useful], online_config(["steps=12"]))
    assert len(script) == 12 and script[:5] == useful
