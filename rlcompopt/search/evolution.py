"""Evolve sequences for what they add to one another, not for how each does alone."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.base import Passes
from rlcompopt.search.coreset import select_greedily
from rlcompopt.search.mutation import Mutator
from rlcompopt.search.scorer import Scorer

# Programs that a candidate has run on after each round of a race. A third go on from each round.
_ROUNDS = (6, 20, 60)
# The last is all programs: a pass may do nothing on most, and much on a few.
_PRUNING_ROUNDS = (6, 40, None)
# A near miss counts for something, in units of gain. A hard maximum would reward luck on single programs.
_SOFTNESS = 0.004
# The price of one more pass, in the same units.
_PASS_COST = 1e-5


@dataclass
class _Challenge:
    """A candidate to replace `parent`, and the programs to try it on, the most telling first."""

    sequence: Passes
    parent: Passes
    parent_gains: NDArray[np.float64]
    rival_gains: NDArray[np.float64]
    programs: NDArray[np.int64]

    def advantage(self, gains: NDArray[np.float64]) -> float:
        tried = self.programs[: len(gains)]
        new, old = (
            np.logaddexp(own / _SOFTNESS, self.rival_gains[tried] / _SOFTNESS).mean()
            for own in (gains, self.parent_gains[tried])
        )
        return float(new - old) * _SOFTNESS - _PASS_COST * (len(self.sequence) - len(self.parent))


class Population:
    """`members` are in greedy order. The first `budget` of them are rivals of every other."""

    def __init__(self, scorer: Scorer, mutator: Mutator, size: int, budget: int, seed: int) -> None:
        self.members: list[Passes] = []
        self._scorer, self._mutator, self._size, self._budget = scorer, mutator, size, budget
        self._rng = np.random.default_rng(seed)
        self._choose = random.Random(seed).choices
        self._cheapness = np.array([len(program.bitcode) for program in scorer.programs]) ** -0.5

    def admit(self, candidates: Sequence[Passes]) -> None:
        pool = list(dict.fromkeys([*candidates, *self.members]))
        gains = self._scorer.matrix(pool)
        chosen = select_greedily(gains, self._size)
        self.members, self._gains = [pool[index] for index in chosen], gains[chosen]

    def gain(self, count: int) -> float:
        """The mean gain over -Oz of the best of the first `count` members."""
        return float(self._scorer.matrix(self.members[:count], temper=False).max(axis=0).mean())

    def search_randomly(self, count: int) -> None:
        candidates = [self._mutator.random() for _ in range(count)]
        order = self._programs_by(np.ones(len(self._cheapness)))
        for programs in _ROUNDS:
            gains = np.array(self._scorer.gains([(each, order[:programs].tolist()) for each in candidates]))
            candidates = [candidates[index] for index in np.argsort(-gains.mean(axis=1), kind="stable")]
            candidates = candidates[: max(2, len(candidates) // 3)]
        self.admit(candidates)

    def evolve(self, children: int) -> None:
        """One generation. Most children are worse than their parent, so each runs only until that shows."""
        ranks = range(len(self.members))
        weights = [(rank + self._budget) ** -1.5 for rank in ranks]
        racing = [
            self._challenge(rank, self._mutator.child(self.members[rank], self.members))
            for rank in self._choose(ranks, weights, k=children)
        ]
        for programs in _ROUNDS:
            advantages = self._advantages(racing, programs)
            leaders = np.argsort(-advantages, kind="stable")[: max(1, len(racing) // 3)]
            racing = [racing[index] for index in leaders if advantages[index] > 0]
        self.admit([challenge.sequence for challenge in racing])

    def prune(self) -> None:
        """Drop each pass whose absence loses nothing, working from the end of every member."""
        current = [self._challenge(rank, member) for rank, member in enumerate(self.members)]
        for position in reversed(range(max(map(len, self.members)))):
            trying = {
                rank: _Challenge(
                    each.sequence[:position] + each.sequence[position + 1 :],
                    each.parent, each.parent_gains, each.rival_gains, each.programs,
                )
                for rank, each in enumerate(current)
                if position < len(each.sequence) > 1
            }  # fmt: skip
            for programs in _PRUNING_ROUNDS:
                kept = self._advantages([current[rank] for rank in trying], programs)
                shorter = self._advantages(list(trying.values()), programs)
                trying = {rank: trying[rank] for rank, wins in zip(trying, shorter > kept, strict=True) if wins}
            current = [trying.get(rank, each) for rank, each in enumerate(current)]
        self.members = []
        self.admit([each.sequence for each in current])

    def _advantages(self, challenges: Sequence[_Challenge], programs: int | None) -> NDArray[np.float64]:
        gains = self._scorer.gains([(each.sequence, each.programs[:programs].tolist()) for each in challenges])
        return np.array([each.advantage(own) for each, own in zip(challenges, gains, strict=True)])

    def _challenge(self, rank: int, sequence: Passes) -> _Challenge:
        own = self._gains[rank]
        rivals = np.delete(self._gains[: max(rank + 1, self._budget)], rank, axis=0).max(axis=0, initial=-1.0)
        contention = 1 + np.tanh((own - rivals) / (2 * _SOFTNESS))
        return _Challenge(sequence, self.members[rank], own, rivals, self._programs_by(0.05 + contention))

    def _programs_by(self, interest: NDArray[np.float64]) -> NDArray[np.int64]:
        """A random order in which interesting and cheap programs tend to come first."""
        return np.argsort(self._rng.exponential(size=len(interest)) / (interest * self._cheapness))
