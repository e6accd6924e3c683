"""Score a policy that ranks a coreset."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import msgspec

from rlcompopt.compilers.base import Compiler, Passes
from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.output import by_size, first_sound, write
from rlcompopt.compilers.objects import object_size
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.selection import Item
from rlcompopt.evaluation.protocol import Evaluator, Outcome
from rlcompopt.search.budget import Budget
from rlcompopt.search.labels import label_program
from rlcompopt.search.records import Coreset, Label
from rlcompopt.search.timed import search_until


class Ranker(Protocol):
    @property
    def coreset(self) -> Coreset: ...

    @property
    def fixed_order(self) -> list[int]: ...

    def rank_program(self, compiler: Compiler, program: Program) -> list[int]: ...


@dataclass
class InFileOrder:
    """A bare coreset as a policy."""

    coreset: Coreset

    @property
    def fixed_order(self) -> list[int]:
        return list(range(len(self.coreset.sequences)))

    def rank_program(self, compiler: Compiler, program: Program) -> list[int]:
        return self.fixed_order


@dataclass(kw_only=True)
class RankingEvaluator(Evaluator):
    policy: Ranker
    looks_further = True

    @property
    def methods(self) -> list[str]:
        # A bare coreset has no training labels on which to choose an order.
        return [each for each in super().methods if each != "fixed_order" or not isinstance(self.policy, InFileOrder)]

    def _score(self, item: Item, program: Program) -> Outcome:
        coreset, fixed = self.policy.coreset, self.policy.fixed_order
        label = label_program(self.compiler, coreset, item, program)
        order = self.policy.rank_program(self.compiler, program)
        sizer = _Written(self.compiler, coreset, label, program) if coreset.objective == "bytes" else None
        label = msgspec.structs.replace(label, baseline=object_size(sizer.baseline)) if sizer else label

        def size(order: Sequence[int], budget: Budget) -> int:
            return sizer.size(order, budget) if sizer else budget.size(coreset, label, order)

        budgets, fallback = self.budgets, self.budget.size(coreset, label, ())
        sizes = {
            "policy": [size(order, budget) for budget in budgets],
            "fixed_order": [size(fixed, budget) for budget in budgets],
            "oracle": [size(fixed, Budget(2**62, self.budget.in_passes))] * len(budgets),
        }
        sizes |= self._search_sizes(program, fallback)
        if self.seconds:
            rng, deadline = self._generator(program), time.monotonic() + self.seconds
            # Ranked again, so that the policy's own time is part of the search's.
            ranked = [coreset.sequences[index] for index in self.policy.rank_program(self.compiler, program)]
            found = search_until(self.compiler, program, coreset.objective, ranked, deadline, rng)
            sizes["timed_search"] = [min(fallback, found[1] if found else fallback)] * len(budgets)
        trajectory = self._trajectory(label, order) if self.budget.in_passes else []
        return Outcome(item.name, item.suite, label.original, label.baseline, sizes, trajectory, label.sizes.count(()))

    def _trajectory(self, label: Label, order: Sequence[int]) -> list[int]:
        counts = [label.original or 0]
        for index, ran in self.budget.spend(self.policy.coreset, order):
            counts += label.sizes[index][:ran] or counts[:1] * ran
        return counts


class _Written:
    """The sizes of the objects that `optimize` would write: made by clang, checked, and set against real -Oz."""

    def __init__(self, compiler: Compiler, coreset: Coreset, label: Label, program: Program) -> None:
        self._coreset, self._label = coreset, label
        self.baseline = compiler.oz_object(program)
        # `optimize` and its checks exist only for LLVM 22.
        baseline = Baseline(compiler, program, self.baseline) if isinstance(compiler, LlvmCompiler) else None

        @cache
        def written(passes: Passes) -> int:
            if baseline:
                return first_sound(compiler, program, [passes], baseline).size
            return write(compiler, program, passes, None).size

        self._written = written

    def size(self, order: Sequence[int], budget: Budget) -> int:
        baseline = object_size(self.baseline)
        measured = {
            self._coreset.pipeline(index): min(self._label.sizes[index], default=None)
            for index, _ in budget.spend(self._coreset, order)
        }
        return next((size for size in map(self._written, by_size(measured, baseline)) if size < baseline), baseline)
