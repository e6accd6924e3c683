"""One sequence for each kind of program, for budgets that leave room for only one.

Evolution rewards a sequence for any program that it wins, and much of that is luck, which no policy can foresee.
Here programs are grouped by what a policy can see of them, and each group gets the sequence that is best on average.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.base import Passes
from rlcompopt.compilers.graph import AUTOPHASE_INSTRUCTIONS
from rlcompopt.search.mutation import Mutator
from rlcompopt.search.scorer import Scorer

# How many passes a sequence may grow past its limit before it is cut back. Otherwise each new pass would
# have to outweigh the loss of one drawn at random.
OVERGROWTH = 8
# A change runs on this many programs at each stage, for as long as it is not behind.
_STAGES = (10, 28, 70)
# The mean gain that a change must bring on all of them.
_LEAST_GAIN = 1.5e-4
# No one program counts for more than this in judging a change.
_MOST_CHANGE = 0.04
_CLUSTERING_TRIES, _CLUSTERING_STEPS = 20, 30


def cluster(autophase: NDArray[np.int64], count: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
    """Groups of row numbers, by k-means on the roots of each feature's share."""
    points = np.sqrt(autophase / np.maximum(autophase[:, [AUTOPHASE_INSTRUCTIONS]], 1))

    def attempt() -> tuple[float, list[NDArray[np.int64]]]:
        centres = rng.permutation(points)[:count]
        for _ in range(_CLUSTERING_STEPS):
            distances = ((points[:, None] - centres) ** 2).sum(axis=2)
            nearest = distances.argmin(axis=1)
            groups = [np.flatnonzero(nearest == each) for each in np.unique(nearest)]
            centres = np.array([points[group].mean(axis=0) for group in groups])
        return distances.min(axis=1).sum(), groups

    return min((attempt() for _ in range(_CLUSTERING_TRIES)), key=lambda result: result[0])[1]


class Specialist:
    """Climbs from the best of `pool` on a group of the scorer's programs."""

    def __init__(
        self, scorer: Scorer, group: NDArray[np.int64], pool: Sequence[Passes], rng: np.random.Generator
    ) -> None:
        self._scorer, self._group, self._rng = scorer, group, rng
        self._costs = np.sqrt([len(scorer.programs[index].bitcode) for index in group])
        self.sequence = pool[0]
        self.reconsider(pool)

    def gain(self) -> float:
        return float(self._scorer.gains([(self.sequence, self._group.tolist())], temper=False)[0].mean())

    def reconsider(self, pool: Sequence[Passes]) -> None:
        """Change to another sequence if that is better."""
        candidates = [self.sequence, *pool]
        order = self._cheap_first()
        leaders = self._ranked(candidates, order[: _STAGES[1]])[: max(2, len(candidates) // 3)]
        self.sequence = self._ranked([self.sequence, *leaders], order)[0]

    def climb(self, mutator: Mutator, pool: Sequence[Passes], tries: int) -> None:
        for _ in range(tries):
            child, order = mutator.neighbour(self.sequence, pool), self._cheap_first()
            needed = _LEAST_GAIN * max(1, len(child) - len(self.sequence))
            # The stages only weed out harm, since a useful pass may do nothing on most programs.
            is_harmless = all(self._advantage(child, order[:count]) >= 0 for count in _STAGES)
            if is_harmless and self._advantage(child, order) > needed:
                self.sequence = child

    def cut_to(self, length: int) -> None:
        """Drop the passes that are missed least. Within `length`, a pass that is idle here may serve other programs."""

        def without(gone: set[int]) -> Passes:
            return tuple(name for place, name in enumerate(whole) if place not in gone)

        if len(self.sequence) <= length:
            return
        whole, gone, order = self.sequence, set[int](), self._cheap_first()
        few = order[: _STAGES[1]]
        losses = {place: -self._advantage(without({place}), few) for place in range(len(whole))}
        measured: set[int] = set()
        while len(losses) > length:
            place = min(losses, key=losses.__getitem__)
            if place not in measured:
                losses[place] = -self._advantage(without(gone | {place}), order)
                measured.add(place)
            else:
                gone.add(place)
                del losses[place]
                self.sequence, measured = without(gone), set()

    def _ranked(self, candidates: Sequence[Passes], programs: list[int]) -> list[Passes]:
        gains = self._scorer.gains([(each, programs) for each in candidates])
        return [candidates[index] for index in np.argsort(-np.mean(gains, axis=1), kind="stable")]

    def _advantage(self, candidate: Passes, programs: list[int]) -> float:
        new, old = self._scorer.gains([(candidate, programs), (self.sequence, programs)])
        return float(np.clip(new - old, -_MOST_CHANGE, _MOST_CHANGE).mean())

    def _cheap_first(self) -> list[int]:
        return self._group[np.argsort(self._rng.exponential(self._costs))].tolist()
