"""How much better than expected each step turned out."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlcompopt.models.actor import Actor, log_gain
from rlcompopt.streaming.rollouts import Episode, Rollout
from rlcompopt.training.online.config import ObjectiveConfig

# Brings the returns of usual programs near 1, where a critic learns fastest.
_REWARD_SCALE = 3.0
# Results that differ by much less than this say little, and are not blown up to full size.
_LEAST_SPREAD = 0.005


class Sample(NamedTuple):
    """An episode, with one row for each step."""

    episode: Episode
    contexts: NDArray[np.float32]
    advantages: NDArray[np.float64]
    returns: NDArray[np.float64]


def contexts_of(actor: Actor, episode: Episode, baseline: int) -> NDArray[np.float32]:
    actions, states, sizes = episode.actions, episode.states, episode.sizes
    return np.stack(
        [actor.context(actions[:n], states[: n + 1], sizes[: n + 1], baseline) for n in range(len(actions))]
    )


def generalized_advantages(episode: Episode, gamma: float, gae_lambda: float) -> NDArray[np.float64]:
    """GAE (Schulman et al., 2016). A truncated episode goes on in the value of its last state; a failed one ends."""
    rewards = _REWARD_SCALE * np.array([log_gain(before, after) for before, after in pairwise(episode.sizes)])
    values = np.array([*episode.values[:-1], 0.0 if episode.failed else episode.values[-1]])
    advantages = rewards + gamma * values[1:] - values[:-1]
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += gamma * gae_lambda * advantages[step + 1]
    return advantages


def group_advantages(episodes: Sequence[Episode]) -> NDArray[np.float64]:
    """GRPO (Shao et al., 2024): each episode against the others of its program, by the smallest count it saw."""
    scores = np.array([log_gain(episode.sizes[0], min(episode.sizes)) for episode in episodes])
    return (scores - scores.mean()) / (scores.std() + _LEAST_SPREAD)


def _standardised_by_step(advantages: Sequence[NDArray[np.float64]]) -> list[NDArray[np.float64]]:
    """Each step against the same step of the others, or the large drops of the first would drown out the rest."""
    steps, flat = np.concatenate([np.arange(len(each)) for each in advantages]), np.concatenate(advantages)
    counts = np.bincount(steps)
    means = np.bincount(steps, flat) / counts
    spreads = np.sqrt(np.bincount(steps, (flat - means[steps]) ** 2) / counts) + _LEAST_SPREAD
    return [(each - means[: len(each)]) / spreads[: len(each)] for each in advantages]


def make_samples(actor: Actor, rollouts: Sequence[Rollout], objective: ObjectiveConfig) -> list[Sample]:
    episodes = [episode for rollout in rollouts for episode in rollout.episodes]
    if objective.name == "grpo":
        whole = np.concatenate([group_advantages(rollout.episodes) for rollout in rollouts])
        advantages = [np.full(len(episode.actions), each) for episode, each in zip(episodes, whole, strict=True)]
        returns = [np.zeros_like(each) for each in advantages]
    else:
        raw = [generalized_advantages(episode, objective.gamma, objective.gae_lambda) for episode in episodes]
        returns = [each + episode.values[:-1] for episode, each in zip(episodes, raw, strict=True)]
        advantages = _standardised_by_step(raw)
    contexts = [contexts_of(actor, episode, rollout.baseline) for rollout in rollouts for episode in rollout.episodes]
    return list(map(Sample, episodes, contexts, advantages, returns))
