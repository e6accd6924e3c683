"""What every evaluation does: run a policy and its alternatives on one program, at several budgets."""

import random
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import islice

import msgspec

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.selection import Item
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.search.budget import Budget
from rlcompopt.search.simple import greedy_search, random_search

PASS_BUDGETS = (13, 25, 45, 100)
CANDIDATE_BUDGETS = (1, 2, 4, 8, 16)
SEARCHES = {"random_search": random_search, "greedy_search": greedy_search}


class Outcome(msgspec.Struct, omit_defaults=True):
    """A program that failed has no sizes, and counts as no gain."""

    program: str
    suite: str
    original: int | None = None
    baseline: int = 0
    # For each method, the size at each budget.
    sizes: dict[str, list[int]] = {}
    # The policy's count before any pass and after each, on the main budget in passes.
    trajectory: list[int] = []
    failed_sequences: int = 0
    # What a policy that chooses single passes chose.
    passes: list[str] = []
    error: str | None = None


@dataclass(kw_only=True)
class Evaluator(ABC):
    """There is one for each kind of policy: see rankings.py, plans.py and episode.py."""

    compiler: Compiler
    objective: str
    budget: Budget
    # If given, a search of this long per program is one more method.
    seconds: float | None = None
    seed: int = 0
    searches: bool = True
    # Whether budgets above the main one come at no cost, and so are reported too.
    looks_further = False

    @property
    def budgets(self) -> list[Budget]:
        main, usual = self.budget.amount, PASS_BUDGETS if self.budget.in_passes else CANDIDATE_BUDGETS
        amounts = {amount for amount in usual if amount < main or self.looks_further} | {main}
        return [Budget(amount, self.budget.in_passes) for amount in sorted(amounts)]

    @property
    def methods(self) -> list[str]:
        searched = SEARCHES if self.searches else ()
        return ["policy", "fixed_order", *searched, "oracle", *(("timed_search",) if self.seconds else ())]

    def score(self, item: Item) -> Outcome:
        try:
            return self._score(item, item.load())
        except (InputError, CompilerFailure) as error:
            return Outcome(item.name, item.suite, error=str(error))

    @abstractmethod
    def _score(self, item: Item, program: Program) -> Outcome: ...

    def _generator(self, program: Program) -> random.Random:
        """Seeded by the contents, so that neither the other programs nor the file's place changes a result."""
        return random.Random(f"{self.seed} {program.digest}")

    def _search_sizes(self, program: Program, fallback: int) -> dict[str, list[int]]:
        """For each search that is asked for, the smallest size that it finds on each budget."""
        rng, budgets, sizes = self._generator(program), self.budgets, {}
        for method, search in SEARCHES.items() if self.searches else ():
            tries = search(self.compiler, program, self.objective, self.budget.in_passes, rng)
            seen = [fallback if each is None else each for each in islice(tries, budgets[-1].amount)]
            sizes[method] = [min(fallback, *seen[: budget.amount]) for budget in budgets]
        return sizes
