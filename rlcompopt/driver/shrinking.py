"""From a program and clang's object of it to a smaller object. `optimize` and rlcompopt-cc share this."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.output import Written, by_size, first_sound, write
from rlcompopt.compilers.llvm.plan import OZ, Pipeline
from rlcompopt.compilers.llvm.stages import parse_pipeline
from rlcompopt.compilers.program import Program
from rlcompopt.driver.tuning import Tuned
from rlcompopt.errors import CompilerFailure, require_positive
from rlcompopt.models.heads import Heads, heads_path
from rlcompopt.models.lookup import check_policy, policy_path
from rlcompopt.search.two_stage import Planner

if TYPE_CHECKING:
    from rlcompopt.models.policy import Policy


class Shrunk(NamedTuple):
    written: Written
    # Code generations spent on choosing.
    candidates: int = 0
    failures: tuple[str, ...] = ()
    replayed: bool = False
    # Set where no candidate could be measured, so that keeping clang's object is not the result of a search.
    skip_reason: str = ""


class Shrinker:
    """Any number of threads may use one."""

    def __init__(self, compiler: LlvmCompiler, policy: str, budget: int) -> None:
        self.compiler, self._name, self._budget = compiler, policy, require_positive("the budget", budget)
        compiler.requires_reproducible_results = True

    @cached_property
    def _policy(self) -> "Heads | Policy":
        policy: Heads | Policy
        if path := heads_path(self._name):
            policy = Heads.load(path)
        else:
            check_policy(self._name)
            from rlcompopt.models.policy import load_policy

            policy = load_policy(policy_path(self._name))
        policy.coreset.check(self.compiler, self._name)
        return policy

    def planned(self, program: Program, baseline: Baseline) -> Planner | None:
        """None for a policy that ranks whole-module sequences."""
        if not isinstance(self._policy, Heads):
            return None
        planner = Planner(self.compiler, self._policy, program, baseline)
        planner.plan(self._budget)
        return planner

    def replay(self, program: Program, entries: Sequence[Tuned], baseline: Baseline) -> Written | None:
        """The smallest object among `entries`. None if each fails a check, or is no smaller than clang's."""
        results = []
        for entry in entries:
            pipeline = parse_pipeline(self.compiler, entry.pipeline)
            if pipeline == (OZ,):
                results.append(Written(pipeline, baseline.object))
                continue
            with suppress(CompilerFailure):
                written = write(self.compiler, program, pipeline, baseline)
                if entry.own_measure:
                    return written
                results += [written] if written.size < baseline.size else []
        return min(results, key=lambda written: written.size, default=None)

    def shrink(self, program: Program, baseline: Baseline, tuned: Sequence[Tuned] = ()) -> Shrunk:
        if written := self.replay(program, tuned, baseline):
            return Shrunk(written, replayed=True)
        pipelines: Iterable[Pipeline]
        if planner := self.planned(program, baseline):
            pipelines, spent, failures = planner.plans(), planner.spent, planner.failures
            if failures and not planner.standing:
                skip_reason = failures[0].partition("\n")[0]
                return Shrunk(Written((OZ,), baseline.object), spent, tuple(failures), skip_reason=skip_reason)
        else:
            pipelines, spent, failures = self._ranked(program, baseline)
        written = first_sound(self.compiler, program, pipelines, baseline)
        return Shrunk(written, spent, (*failures, *written.rejected))

    def _ranked(self, program: Program, baseline: Baseline) -> tuple[Iterable[Pipeline], int, list[str]]:
        policy = self._policy
        assert not isinstance(policy, Heads)
        try:
            order = policy.rank_program(self.compiler, program)
        except CompilerFailure as failure:
            # It was the prelude that failed, which every sequence starts with.
            return [], 0, [str(failure)]
        pipelines = map(policy.coreset.pipeline, order[: self._budget])
        trials = {passes: self.compiler.trial(program, passes, "bytes") for passes in pipelines}
        sizes = {passes: trial.best for passes, trial in trials.items()}
        return by_size(sizes, baseline.size), len(trials), [trial.error for trial in trials.values() if trial.error]
