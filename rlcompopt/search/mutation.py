"""Random sequences, and small changes to good ones."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence

from rlcompopt.compilers.base import Passes


class Mutator:
    def __init__(self, vocabulary: Passes, outline: Passes, max_length: int, rng: random.Random) -> None:
        self._vocabulary, self._max_length, self._rng = vocabulary, max_length, rng
        self._outline = [name for name in outline if self._family(name) in map(self._family, vocabulary)]
        self._families = defaultdict(list)
        for name in vocabulary:
            self._families[self._family(name)].append(name)

    @staticmethod
    def _family(name: str) -> str:
        """Variants and relatives of a pass share its first word: inline, inline-30."""
        return name.lstrip("-").partition("-")[0]

    def random(self) -> Passes:
        """Either any passes at all, or the outline of -Oz with some passes gone and others varied."""
        rng = self._rng
        if rng.random() < 0.25:
            return tuple(rng.choices(self._vocabulary, k=self._max_length))
        length = math.ceil(min(self._max_length, len(self._outline)) * rng.uniform(0.6, 1))
        kept = [self._outline[index] for index in sorted(rng.sample(range(len(self._outline)), length))]
        return tuple(
            name if name in self._vocabulary and rng.random() < 0.6 else rng.choice(self._families[self._family(name)])
            for name in kept
        )

    def child(self, parent: Passes, pool: Sequence[Passes]) -> Passes:
        """One or more edits, some of which borrow from another sequence of the pool."""
        passes = list(parent)
        self._edit(passes, self._rng.choice(pool))
        while self._rng.random() < 0.45:
            self._edit(passes, self._rng.choice(pool))
        while len(passes) > self._max_length:
            del passes[self._rng.randrange(len(passes))]
        return tuple(passes) or parent

    def neighbour(self, parent: Passes, pool: Sequence[Passes]) -> Passes:
        """For a sequence that is already good, where most edits do harm: mostly one more pass that others use."""
        rng, passes = self._rng, list(parent)
        if rng.random() < 0.15:
            return self.child(parent, pool)
        if len(passes) >= self._max_length or rng.random() < 0.2:
            name = passes.pop(rng.randrange(len(passes)))
        else:
            name = rng.choice(self._vocabulary if rng.random() < 0.2 else sorted({*rng.choice(pool)}))
        passes.insert(rng.randint(0, len(passes)), name)
        return tuple(passes)

    def _edit(self, passes: list[str], donor: Passes) -> None:
        rng = self._rng
        if passes and rng.random() < 0.15:
            # What one pass leaves undone, its relatives further on would do: change or drop them all.
            family = self._family(rng.choice(passes))
            relative = rng.choice([None, *self._families[family]])
            passes[:] = filter(None, (relative if self._family(name) == family else name for name in passes))
            return
        place = rng.randint(0, len(passes))
        # A pass that has earned a place in the pool is a better guess than any pass.
        name = rng.choice(donor if rng.random() < 0.5 else self._vocabulary)
        edit = rng.choices(
            ("insert", "delete", "replace", "vary", "move", "graft", "head", "tail", "extend"),
            (6, 3, 3, 3, 3, 2, 1, 1, 1),
        )[0]
        donor_place = place * len(donor) // (len(passes) + 1)
        if edit == "insert" or not passes:
            passes.insert(place, name)
        elif edit == "graft":
            start = rng.randrange(len(donor))
            passes[place:place] = donor[start : start + rng.randint(2, 4)]
        elif edit == "extend":
            # The best count along a sequence is what counts, so a second attempt can follow the first.
            passes += donor[-max(2, self._max_length - len(passes)) :]
        elif edit == "head":
            passes[:place] = donor[:donor_place]
        elif edit == "tail":
            passes[place:] = donor[donor_place:]
        else:
            taken_from = rng.randrange(len(passes))
            taken = passes.pop(taken_from)
            if edit == "move":
                passes.insert(place, taken)
            elif edit != "delete":
                relatives = self._families[self._family(taken)]
                passes.insert(taken_from, rng.choice(relatives) if edit == "vary" and len(relatives) > 1 else name)
