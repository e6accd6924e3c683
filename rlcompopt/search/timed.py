"""Search one program against the clock, starting from a ranked coreset."""

import random
import time
from collections.abc import Sequence
from itertools import chain, count

from rlcompopt.compilers.base import Compiler, Passes
from rlcompopt.compilers.program import Program
from rlcompopt.search.mutation import Mutator

# Of the time, the share that may go to the coreset before its best sequence is improved on.
_CORESET_SHARE = 0.3
_MAX_LENGTH = 90


def search_until(
    compiler: Compiler, program: Program, objective: str, ranked: Sequence[Passes], deadline: float, rng: random.Random
) -> tuple[Passes, int] | None:
    """The best sequence and size among the trials that ended by `deadline` on the monotonic clock.

    `ranked` holds sequences without the prelude.
    """
    prelude, vocabulary = compiler.search_space(objective)
    mutator = Mutator(vocabulary, compiler.oz_outline, _MAX_LENGTH, rng)
    turn = time.monotonic() + _CORESET_SHARE * (deadline - time.monotonic())
    best: tuple[Passes, int] | None = None

    def variation() -> Passes:
        parent = best[0] if best else rng.choice(ranked)
        if rng.random() < 0.5:
            return mutator.child(parent, ranked)
        # Most passes do nothing to a given program, so many can be tried at once, with a clean-up after them.
        return (*parent, *rng.choices(vocabulary, k=8), *rng.choice(ranked)[-rng.randint(4, 16) :])[-_MAX_LENGTH:]

    first = (sequence for index, sequence in enumerate(ranked) if not index or time.monotonic() < turn)
    for sequence in chain(first, (variation() for _ in count())):
        trial = compiler.trial(program, prelude + sequence, objective)
        if time.monotonic() > deadline:
            break
        if trial.best is not None and (best is None or trial.best <= best[1]):
            # Passes after the best count did no good.
            useful = trial.sizes.index(trial.best) + 1 if len(trial.sizes) > 1 else len(sequence)
            best = sequence[:useful], trial.best
    return best
