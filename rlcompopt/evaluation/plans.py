"""Score the two stages: the objects that `optimize` and `autotune` would write."""

import random
import time
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.view import View
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.selection import Item
from rlcompopt.evaluation.protocol import Evaluator, Outcome
from rlcompopt.search.autotune import search_bytes
from rlcompopt.search.records import Coreset
from rlcompopt.search.two_stage import Advisor, Planner


@dataclass
class _Unlearned:
    """An advisor that leaves inlining to LLVM, and gives every function the coreset in its own order."""

    coreset: Coreset

    def describe(self, view: View) -> NDArray[np.floating]:
        return np.zeros((len(view.names), 0))

    def score_decisions(self, described: NDArray, reach: object, sizes: object, decisions: list) -> NDArray:
        return np.full(len(decisions), -np.inf)

    def next_sequences(self, described: NDArray, tried: NDArray, best: NDArray) -> list[int]:
        return np.isnan(tried).argmax(axis=1).tolist()


@dataclass(kw_only=True)
class PlanEvaluator(Evaluator):
    compiler: LlvmCompiler
    advisor: Advisor

    def _score(self, item: Item, program: Program) -> Outcome:
        baseline, budgets = Baseline(self.compiler, program, self.compiler.oz_object(program)), self.budgets

        def planned(advisor: Advisor, budget: int) -> Planner:
            planner = Planner(self.compiler, advisor, program, baseline)
            planner.plan(budget)
            return planner

        own = [planned(self.advisor, budget.amount) for budget in budgets]
        unlearned = _Unlearned(self.advisor.coreset)
        sizes = {
            "policy": [planner.written().size for planner in own],
            "fixed_order": [planned(unlearned, budget.amount).written().size for budget in budgets],
        }
        main = own[-1]
        failures = len(main.failures)
        main.exhaust_coreset()
        sizes["oracle"] = [min(main.written().size, sizes["policy"][-1])] * len(budgets)
        sizes |= self._search_sizes(program, baseline.size)
        if self.seconds:
            started = time.monotonic()
            tuning = planned(self.advisor, self.budget.amount)
            deque(search_bytes(tuning, started + self.seconds - time.monotonic(), 1, random.Random(self.seed)), 0)
            sizes["timed_search"] = [tuning.written().size] * len(budgets)
        return Outcome(item.name, item.suite, None, baseline.size, sizes, failed_sequences=failures)
