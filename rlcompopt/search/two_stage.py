"""Choose a plan for a program: first its inlining, then a sequence for each function.

One code generation measures a change to every function at once, and each keeps its own best.
"""

import re
from functools import cached_property
from typing import Protocol

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.plan import FRAME_POINTER, NO_MINSIZE, Passes, Plan, Sizes, part_settings
from rlcompopt.compilers.llvm.stages import first_generator_options
from rlcompopt.compilers.llvm.view import View
from rlcompopt.compilers.program import Program
from rlcompopt.errors import CompilerFailure
from rlcompopt.search.inlining import Decision, Reach
from rlcompopt.search.records import Coreset
from rlcompopt.search.stage_labels import prepared
from rlcompopt.search.trials import Standing, Trials

# Later rounds of inlining leave this many to the functions.
_FUNCTION_ROUNDS = 3
# Scores of the advisor, which are log odds. Each round of inlining is bolder than the last.
_LIKELY, _POSSIBLE = (1, -0.5, -1.5), -5
_MARK_TAIL_CALLS = "tailcallelim"
_X86 = re.compile(r"x86_64|i\d86")


class Advisor(Protocol):
    """The learned part: see models/heads.py."""

    coreset: Coreset

    def describe(self, view: View) -> NDArray[np.floating]: ...

    def score_decisions(self, described: NDArray, reach: Reach, sizes: Sizes, decisions: list[Decision]) -> NDArray:
        """Above 0 for the decisions that are likely to pay."""

    def next_sequences(self, described: NDArray, tried: NDArray, best: NDArray) -> list[int]:
        """For each function, the sequence of the coreset that is most likely to beat its best."""


class Planner(Trials):
    def __init__(self, compiler: LlvmCompiler, advisor: Advisor, program: Program, baseline: Baseline) -> None:
        super().__init__(compiler, program, baseline)
        self.advisor = advisor
        # Most passes that run after tailcallelim can expose more tail calls, which clang's last run of it marks.
        self.sequences = [(*sequence, _MARK_TAIL_CALLS) for sequence in advisor.coreset.sequences]

    def plan(self, budget: int) -> None:
        """Follow the advisor for up to `budget` code generations. The load on the machine changes nothing."""
        self.may_go_on = lambda: self.spent < budget
        try:
            self._follow_advisor(budget)
        except CompilerFailure as failure:
            self.failures.append(str(failure))

    def _follow_advisor(self, budget: int) -> None:
        self.baseline.check_reproducible()
        self._start()
        tried: set[Decision] = set()
        for likely in _LIKELY:
            if self.standing and budget - self.spent > (_FUNCTION_ROUNDS if tried else 1):
                self._follow_advice_on_inlining(self.standing, likely, tried)
        if self.standing:
            self._try_other_settings(self.standing)
            self.follow_coreset(self.standing, budget - self.spent)

    def resume(self, plan: Plan) -> None:
        """Go on from an earlier search's plan, if that is the better one."""
        self.may_go_on = lambda: True
        self.consider(self.stand(replace(plan, functions={}, others=(), last=()), plan.others, plan.functions))

    def exhaust_coreset(self) -> None:
        """Give every function the rest of the coreset, whatever the budget was."""
        self.may_go_on = lambda: True
        if self.standing:
            self.follow_coreset(self.standing, len(self.advisor.coreset.sequences))

    @property
    def _settings(self) -> tuple[Passes, ...]:
        """Those that functions start with, and then those that each tries."""
        if not _X86.match(self.program.target.triple):
            return ((),)
        return ((FRAME_POINTER,), (NO_MINSIZE,)) if self.baseline.has_unwind_table else ((), (FRAME_POINTER,))

    def _try_other_settings(self, standing: Standing) -> None:
        for settings in self._settings[1:] if standing.chosen else ():
            sequences = {name: part_settings(sequence)[0] + settings for name, sequence in standing.chosen.items()}
            standing.record(sequences, self.try_sequences(standing, sequences) or standing.now)

    def _start(self) -> None:
        """Find a module stage under which the program passes the checks, or nearly does."""
        coreset, settings, baseline = self.advisor.coreset, self._settings[0], self.baseline
        if not baseline.clang_pipeline_reason:
            options = first_generator_options(self.program)
            stage = Plan(coreset.prelude, dict(baseline.preemptible_functions), generator=options)
            self.consider(self.stand(stage, self.sequences[0] + settings, {}))
            self._repair_module_stage()
        if not self.standing:
            self.consider(self.stand(self.clang_stage, settings, {}))

    def _repair_module_stage(self) -> None:
        """Give the functions that fail a check the inlining that clang chose for them."""
        if standing := self.standing:
            violations, stage = standing.first.violations, standing.staged.plan
            decisions = {decision for violation in violations for decision in violation.inlining.items()}
            if decisions := decisions - {*stage.inlining.items()}:
                self.consider(self.stand(standing.stage_with(sorted(decisions)), standing.others, {}))

    def _follow_advice_on_inlining(self, standing: Standing, likely: float, tried: set[Decision]) -> None:
        reach, scores = self.inlining_options(standing)
        # Decisions that touch the same function win or lose together, so only likely ones may. Alone, a loser is free.
        bold = [option for option, score in scores.items() if score > likely and option not in tried]
        if tried and not any(score > likely for score in scores.values()):
            return
        possible = [option for option, score in scores.items() if score > _POSSIBLE and option not in bold]
        if not (decisions := bold + reach.apart(sorted(possible, key=tried.__contains__), bold)):
            return
        tried.update(decisions)
        paid, measured = self.try_inlining(standing, reach, decisions)
        if measured and paid:
            self.consider(measured if len(paid) == len(decisions) else self.spliced(standing, measured, reach, paid))

    @cached_property
    def _before(self) -> View:
        return prepared(self.compiler, self.program).view

    @cached_property
    def _described(self) -> NDArray[np.floating]:
        return self.advisor.describe(self._before)

    def inlining_options(self, standing: Standing) -> tuple[Reach, dict[Decision, float]]:
        """The decisions that would change something, with the advisor's score for each, the best first."""
        reach, stage = Reach(self._before, standing.staged.view), standing.staged.plan
        fixed = stage.pinned | self.baseline.preemptible_functions.keys()
        options = [
            (callee, inline)
            for callee, inline in reach.options
            if stage.inlining.get(callee) != inline
            and callee not in fixed
            and reach.of(callee) - {callee} - stage.pinned
        ]
        if not options or self.baseline.clang_pipeline_reason:
            return reach, {}
        scores = self.advisor.score_decisions(self._described, reach, standing.now, options)
        return reach, {options[index]: scores[index] for index in np.argsort(-scores, kind="stable")}

    def follow_coreset(self, standing: Standing, rounds: int) -> None:
        """Give each function the sequences of the coreset that its results so far speak for."""
        coreset, view = self.sequences, standing.staged.view
        rows = [row for row, name in enumerate(view.names) if name in standing.sizes]
        if not rows or rounds < 1:
            return
        names, described = [view.names[row] for row in rows], self.advisor.describe(view)[rows]
        own = {name: [each + part_settings(standing.chosen[name])[1] for each in coreset] for name in names}
        for _ in range(rounds):
            tried = np.array([[standing.tried[name].get(each, np.nan) for each in own[name]] for name in names])
            if not (np.isnan(tried).any() and self.may_go_on()):
                break
            picks = self.advisor.next_sequences(described, tried, np.array([standing.sizes[name] for name in names]))
            sequences = {name: own[name][pick] for name, pick in zip(names, picks, strict=True)}
            # A lost round counts as no gain, so that it is not tried again.
            standing.record(sequences, self.try_sequences(standing, sequences) or standing.now)
