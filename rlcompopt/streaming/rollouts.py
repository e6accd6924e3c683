"""What generators send, and the checks that it passes before a learner may use it."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from rlcompopt.compilers.graph import AUTOPHASE_SIZE, COLUMNS, EDGE_KINDS, TOKENS, Graph

MAX_STEPS = 1000
MAX_EPISODES = 256
_MAX_SIZE = 2**31 - 1
# Past these, one number would make a gradient infinite.
_LEAST_LOG_PROBABILITY = -50.0
_MAX_VALUE = 1e4

_PerState = msgspec.Meta(max_length=MAX_STEPS + 1)
Name = Annotated[str, msgspec.Meta(max_length=4096)]
# Little-endian int32 arrays: Autophase's one, or a graph's three. As bytes, equal observations hash alike.
Packed = Annotated[tuple[bytes, ...], msgspec.Meta(max_length=3)]


class Episode(msgspec.Struct):
    """T steps through T + 1 states. Many passes change nothing, so each distinct observation is held once."""

    observations: Annotated[list[Packed], _PerState] = []
    # Per state: its place in `observations`, its instruction count, and the actor's estimate of its value.
    states: Annotated[list[int], _PerState] = []
    sizes: Annotated[list[int], _PerState] = []
    values: Annotated[list[float], _PerState] = []
    # Per step.
    actions: Annotated[list[int], _PerState] = []
    log_probabilities: Annotated[list[float], _PerState] = []
    # The last pass crashed the compiler or passed a limit. Any other episode was truncated.
    failed: bool = False


class Rollout(msgspec.Struct):
    """Episodes of one program, under one version of the weights."""

    program: Name
    baseline: int
    version: int
    episodes: Annotated[list[Episode], msgspec.Meta(max_length=MAX_EPISODES)]


def pack(observation: Any) -> Packed:
    arrays = observation if isinstance(observation, tuple) else (observation,)
    return tuple(array.astype("<i4", copy=False).tobytes() for array in arrays)


def unpack(packed: Packed) -> Any:
    """Read-only views: a Graph, or Autophase's counts."""
    arrays = [np.frombuffer(part, "<i4") for part in packed]
    if len(arrays) == 1:
        return arrays[0]
    return Graph(*(array.reshape(-1, columns) for array, columns in zip(arrays, COLUMNS["graph"], strict=True)))


def count_nodes(packed: Packed) -> int:
    return len(packed[0]) // (4 * COLUMNS["graph"][0]) if len(packed) > 1 else 1


def _within(numbers: Sequence[float], lowest: float, highest: float) -> bool:
    return all(lowest <= number <= highest for number in numbers)  # false for NaN, as min() might not be


class Shape(msgspec.Struct, frozen=True):
    """The rollouts that a learner can train on."""

    observation: str
    actions: int
    steps: int
    episodes: int

    def fault(self, rollout: Rollout) -> str | None:
        if len(rollout.episodes) != self.episodes:
            return f"{len(rollout.episodes)} episodes in place of {self.episodes}"
        if not 0 <= rollout.baseline <= _MAX_SIZE:
            return "an impossible -Oz size"
        return next(filter(None, map(self._episode_fault, rollout.episodes)), None)

    def _episode_fault(self, episode: Episode) -> str | None:
        steps = len(episode.actions)
        if not 1 <= steps <= self.steps:
            return f"an episode of {steps} steps, not 1 to {self.steps}"
        lengths = {len(episode.states), len(episode.sizes), len(episode.values), len(episode.log_probabilities) + 1}
        if lengths != {steps + 1}:
            return "an episode whose lists differ in length"
        if set(episode.states) != set(range(len(episode.observations))):
            return "states that do not match the observations"
        for name, numbers, lowest, highest in (
            ("an action", episode.actions, 0, self.actions - 1),
            ("a size", episode.sizes, 0, _MAX_SIZE),
            ("a value", episode.values, -_MAX_VALUE, _MAX_VALUE),
            ("a log-probability", episode.log_probabilities, _LEAST_LOG_PROBABILITY, 0),
        ):
            if not _within(numbers, lowest, highest):
                return f"{name} outside {lowest:g} to {highest:g}"
        if not all(map(self._fits, episode.observations)):
            return f"an observation that is no valid {self.observation}"
        return None

    def _fits(self, packed: Packed) -> bool:
        columns = COLUMNS[self.observation]
        if len(packed) != len(columns) or any(len(part) % (4 * n) for part, n in zip(packed, columns, strict=True)):
            return False
        seen = unpack(packed)
        if self.observation == "autophase":
            return len(seen) == AUTOPHASE_SIZE and seen.min() >= 0
        return (
            len(seen.edges) == len(seen.edge_links)
            and all(array.min(initial=0) >= 0 for array in seen)
            and seen.nodes[:, 0].max(initial=0) < len(TOKENS)
            and seen.edges[:, 0].max(initial=0) < len(EDGE_KINDS)
            and seen.edge_links.max(initial=-1) < len(seen.nodes)
        )
