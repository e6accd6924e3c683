"""Gradient steps on episodes: the clipped update of PPO and GRPO, and what cloning shares with it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from rlcompopt.errors import InputError
from rlcompopt.models.actor import Actor
from rlcompopt.models.batching import batch_observations, by_node_budget
from rlcompopt.streaming.rollouts import count_nodes, unpack
from rlcompopt.training.distributed import World
from rlcompopt.training.online.advantages import Sample
from rlcompopt.training.online.config import ObjectiveConfig, OptimizerConfig

_MAX_GRADIENT_NORM = 1.0


class Steps(NamedTuple):
    """The steps of some episodes, one row each."""

    # By the weights being trained: of every action, and of the one taken.
    log_probabilities: Tensor
    taken: Tensor
    values: Tensor
    # By the weights that played.
    taken_when_played: Tensor
    advantages: Tensor
    returns: Tensor


# Figures for each step, of which "loss" is minimised.
Loss = Callable[[Steps], dict[str, Tensor]]


def clipped_loss(steps: Steps, objective: ObjectiveConfig) -> dict[str, Tensor]:
    """Without a critic, values and returns are both 0."""
    log_ratio = steps.taken - steps.taken_when_played
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - objective.clip, 1 + objective.clip)
    policy_loss = -torch.minimum(ratio * steps.advantages, clipped * steps.advantages)
    value_loss = smooth_l1_loss(steps.values, steps.returns, reduction="none")
    entropy = -(steps.log_probabilities.exp() * steps.log_probabilities).sum(dim=1)
    return {
        "loss": policy_loss + value_loss - objective.entropy * entropy,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": ratio - 1 - log_ratio,
        "clip_fraction": (ratio != clipped).float(),
    }


class Trainer:
    """Every process is given the same samples, and works on its share of them."""

    def __init__(self, actor: Actor, world: World, settings: OptimizerConfig) -> None:
        self.actor, self.world, self._settings = actor, world, settings
        self.optimizer = torch.optim.Adam(actor.parameters(), eps=1e-6, fused=True)
        # GGC reads no edge embedding.
        self._model: Any = world.wrap(actor, find_unused_parameters=True)

    def update(
        self, samples: Sequence[Sample], objective: ObjectiveConfig, rate: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """A few epochs over the samples, fewer if the policy has moved far from the one that played them."""
        for epoch in range(1, self._settings.epochs + 1):
            metrics = self.epoch(samples, self._settings.minibatches, lambda s: clipped_loss(s, objective), rate, rng)
            metrics["epochs"] = epoch
            if metrics["kl"] > objective.target_kl:
                break
        return metrics

    def epoch(
        self, samples: Sequence[Sample], minibatches: int, loss: Loss, rate: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """The means, over all steps, of the figures of `loss`."""
        world, totals = self.world, []
        self.optimizer.param_groups[0]["lr"] = rate
        if len(samples) < world.size:
            raise InputError(f"{len(samples)} episodes cannot be shared among {world.size} processes")
        for chosen in np.array_split(rng.permutation(len(samples)), min(minibatches, len(samples) // world.size)):
            share = world.size / sum(len(samples[index].contexts) for index in chosen)
            own = [samples[index] for index in chosen[world.rank :: world.size]]
            nodes = [sum(map(count_nodes, sample.episode.observations)) for sample in own]
            parts = list(by_node_budget(range(len(own)), nodes, self._settings.batch_nodes, len(own)))
            self.optimizer.zero_grad()
            for part in parts:
                # Processes can have different numbers of parts, so only the last one exchanges gradients.
                with nullcontext() if world.size == 1 or part is parts[-1] else self._model.no_sync():
                    figures = loss(self._evaluate([own[index] for index in part]))
                    (figures["loss"].sum() * share).backward()
                totals.append(torch.stack([figure.detach().sum() for figure in figures.values()]))
            torch.nn.utils.clip_grad_norm_(self.actor.parameters(), _MAX_GRADIENT_NORM)
            self.optimizer.step()
        means = world.sum(torch.stack(totals).sum(dim=0)) / sum(len(sample.contexts) for sample in samples)
        if not (means.isfinite().all() and all(each.isfinite().all() for each in self.actor.parameters())):
            raise InputError("training diverged; try a lower learning rate")
        return dict(zip(figures, means.tolist(), strict=True))

    def _evaluate(self, samples: Sequence[Sample]) -> Steps:
        device, episodes = self.actor.device, [sample.episode for sample in samples]

        def joined(rows: Any, kind: torch.dtype = torch.float32) -> Tensor:
            return torch.from_numpy(np.concatenate(list(rows))).to(device, kind)

        # Episodes of one program begin alike, and an observation is encoded once however often it was seen.
        places: dict[Any, int] = {}
        states = [
            [places.setdefault(episode.observations[state], len(places)) for state in episode.states[:-1]]
            for episode in episodes
        ]
        batch = batch_observations(list(map(unpack, places)), device)
        contexts = joined(sample.contexts for sample in samples)
        log_probabilities, values = self._model(batch, joined(states, torch.long), contexts)
        actions = joined((episode.actions for episode in episodes), torch.long)
        return Steps(
            log_probabilities,
            log_probabilities.gather(1, actions[:, None])[:, 0],
            values,
            joined(episode.log_probabilities for episode in episodes),
            joined(sample.advantages for sample in samples),
            joined(sample.returns for sample in samples),
        )
