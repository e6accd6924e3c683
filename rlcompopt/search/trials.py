"""Measure candidate plans for one program, and keep the best so far. two_stage.py and autotune.py choose them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.call_checks import Violation
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.output import Written, first_sound
from rlcompopt.compilers.llvm.plan import OZ, Passes, Plan, Sizes
from rlcompopt.compilers.llvm.stages import Staged, first_generator_options
from rlcompopt.compilers.program import Program
from rlcompopt.errors import CompilerFailure
from rlcompopt.search.inlining import Decision, Reach

_MERGE = ("mergefunc",)


def _is_repairable(sizes: Sizes) -> bool:
    """Whether every violation names a function, which can get another sequence or be pinned."""
    return all(violation.functions for violation in sizes.violations)


@dataclass
class Standing:
    """A module stage, with the best sequence found for each function after it."""

    staged: Staged
    # The measurement that it started with, of `others` and `chosen` as they were then.
    first: Sizes
    others: Passes
    chosen: dict[str, Passes]
    sizes: dict[str, int] = field(init=False)
    tried: defaultdict[str, dict[Passes, int]] = field(init=False)
    # The functions for which no sequence has passed the checks yet.
    violating_functions: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.chosen = {name: self.chosen.get(name, self.others) for name in self.first.functions}
        self.sizes, self.tried = dict(self.first.functions), defaultdict(dict)
        self.violating_functions = self.first.violating_functions
        self.record(dict(self.chosen), self.first)

    @property
    def now(self) -> Sizes:
        """What the chosen sequences should come to together."""
        total = self.first.total + sum(self.sizes.values()) - sum(self.first.functions.values())
        violations = tuple(filter(self._is_unresolved, self.first.violations))
        return Sizes(total, dict(self.sizes), violations)

    def _is_unresolved(self, violation: Violation) -> bool:
        return self.violating_functions.issuperset(violation.functions[:1])

    def is_best(self, name: str, sequence: Passes) -> bool:
        """Whether this has been measured, and is as good as the function's chosen sequence."""
        return self.tried[name].get(sequence) == self.sizes[name]

    def stage_with(self, decisions: list[Decision]) -> Plan:
        return replace(self.staged.plan, inlining=self.staged.plan.inlining | dict(decisions))

    def record(self, sequences: Mapping[str, Passes], measured: Sizes) -> None:
        violating_functions = measured.violating_functions
        for name, sequence in sequences.items():
            size = measured.functions.get(name, self.sizes[name])
            if name in violating_functions:
                size = max(size, self.sizes[name] + 1)
            elif size < self.sizes[name] or name in self.violating_functions:
                self.sizes[name], self.chosen[name] = size, sequence
                self.violating_functions.discard(name)
            self.tried[name][sequence] = size


class Trials:
    """What a search spends its code generations through. It keeps the best standing that is sound."""

    def __init__(self, compiler: LlvmCompiler, program: Program, baseline: Baseline) -> None:
        self.compiler, self.program, self.baseline = compiler, program, baseline
        # Code generations so far, and why any were lost.
        self.spent = 0
        self.failures: list[str] = []
        self.standing: Standing | None = None
        self.may_go_on: Callable[[], bool] = lambda: True

    def written(self) -> Written:
        """The best plan's object, or the baseline."""
        return first_sound(self.compiler, self.program, self.plans(), self.baseline)

    def plans(self) -> Iterator[Plan]:
        """The best plan so far, and plainer ones in case it fails a check."""
        if standing := self.standing:
            plain = replace(standing.staged.plan, others=standing.others)
            best = replace(plain, functions=dict(standing.chosen))
            # Merging two shared functions makes a private copy, which the linker cannot share.
            if not standing.staged.view.shared:
                yield replace(best, last=_MERGE)
            yield from (best, plain, self.clang_stage)

    @property
    def clang_stage(self) -> Plan:
        """The plan that changes nothing but the code generator's options."""
        options = first_generator_options(self.program) if self.baseline.allows_codegen_options else ()
        return Plan((OZ,), generator=options, pinned=self.baseline.required_pins)

    def attempt[T](self, measure: Callable[[], T]) -> T | None:
        """One code generation. A crash or a limit costs that one only."""
        if not self.may_go_on():
            return None
        self.spent += 1
        try:
            return measure()
        except CompilerFailure as failure:
            self.failures.append(str(failure))
            return None

    def stand(self, stage: Plan, others: Passes, chosen: Mapping[str, Passes]) -> Standing | None:
        def measure() -> Standing:
            staged = Staged(self.compiler, self.program, stage)
            return Standing(staged, staged.measure(dict(chosen), others, self.baseline), others, dict(chosen))

        return self.attempt(measure)

    def consider(self, standing: Standing | None) -> None:
        """Fewer violations count before fewer bytes."""
        if standing and _is_repairable(standing.first):
            candidates = filter(None, (self.standing, standing))
            self.standing = min(candidates, key=lambda candidate: (len(candidate.now.violations), candidate.now.total))

    def try_inlining(
        self, standing: Standing, reach: Reach, decisions: list[Decision]
    ) -> tuple[list[Decision], Standing | None]:
        """Those of the decisions that paid, and how the program stands with them all."""
        tried = self._decided(standing, decisions)
        if not (tried and _is_repairable(tried.first)):
            return [], None
        gains = reach.gains(decisions, standing.now, tried.first)
        paid = [decision for part, gain in gains if gain > 0 for decision in part]
        return paid, tried

    def adopt_inlining(self, standing: Standing, results: Iterable[tuple[list[Decision], Standing | None]]) -> None:
        winners = [decision for paid, _ in results for decision in paid]
        if winners:
            self.consider(self._decided(standing, winners))

    def spliced(self, standing: Standing, measured: Standing, reach: Reach, paid: list[Decision]) -> Standing | None:
        """How the program should stand with some of the decisions of `measured`, without generating code again."""
        old, new = standing.now, measured.first.functions
        try:
            staged = Staged(self.compiler, self.program, standing.stage_with(paid))
            names = staged.view.names
        except CompilerFailure as failure:
            self.failures.append(str(failure))
            return None
        touched = set[str]().union(*(reach.of(callee) for callee, _ in paid))
        known = new | old.functions | {name: new[name] for name in touched & new.keys()}
        sizes = {name: known[name] for name in names if name in known}
        # The decisions that paid touch no function that failed a check in `measured`.
        violations = tuple(violation for violation in old.violations if touched.isdisjoint(violation.functions[:1]))
        total = old.total - sum(old.functions.values()) + sum(sizes.values())
        return Standing(staged, Sizes(total, sizes, violations), standing.others, standing.chosen)

    def _decided(self, standing: Standing, decisions: list[Decision]) -> Standing | None:
        return self.stand(standing.stage_with(decisions), standing.others, standing.chosen)

    def try_sequences(self, standing: Standing, sequences: dict[str, Passes]) -> Sizes | None:
        sizes = self.attempt(lambda: standing.staged.measure(sequences, standing.others, self.baseline))
        return sizes if sizes and _is_repairable(sizes) else None
