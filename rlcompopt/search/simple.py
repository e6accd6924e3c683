"""Searches that know nothing beforehand: what a policy must beat on the same budget."""

import random
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle

from rlcompopt.compilers.base import Compiler, Passes
from rlcompopt.compilers.program import Program
from rlcompopt.errors import CompilerFailure
from rlcompopt.search.budget import PAPER_PASSES

# Each search yields, without end, the size after each unit of its budget, or None where that unit failed.
Sizes = Iterator[int | None]


def random_search(compiler: Compiler, program: Program, objective: str, in_passes: bool, rng: random.Random) -> Sizes:
    """Episodes of 45 uniformly drawn passes, each from the original program."""
    prelude = compiler.search_space(objective)[0]
    while True:
        trial = compiler.trial(program, (*prelude, *rng.choices(compiler.actions, k=PAPER_PASSES)), objective)
        yield from (trial.sizes or [None] * PAPER_PASSES) if in_passes else [trial.best]


def greedy_search(compiler: Compiler, program: Program, objective: str, in_passes: bool, rng: random.Random) -> Sizes:
    """Try the passes in turn, and keep each that shrinks the program. Every try costs one unit.

    A few candidates cannot get near -Oz from nothing, so on a budget in candidates this starts from its outline.
    """
    kept: Passes = () if in_passes else compiler.search_space(objective)[0] + compiler.oz_outline
    best = None
    with compiler.borrow(program) as session:
        for name in cycle(rng.sample(compiler.actions, len(compiler.actions))):
            size = None
            with suppress(CompilerFailure):
                session.load(program)
                best = session.step(kept, objective if best is None else None)[0] or best
                size = session.step([name], objective)[0]
                if best is None or size < best:
                    kept, best = (*kept, name), size
            yield size
