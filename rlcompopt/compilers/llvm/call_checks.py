"""Compare the calls and stack frames of a candidate's functions with those of clang's object."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from functools import cached_property
from typing import NamedTuple

from rlcompopt.compilers.disassembly import INDIRECT, OUTLINED_PREFIX, MachineCode, MachineFunction

# A frame may exceed clang's by this many machine words, or by this fraction if that is more.
MAX_FRAME_GROWTH_WORDS, MAX_FRAME_GROWTH_FRACTION = 4, 0.25

Functions = Mapping[str, MachineFunction]


class Violation(NamedTuple):
    reason: str
    # The functions whose code can be the cause. The first is the one that differs from clang's.
    functions: tuple[str, ...]
    # Inlining decisions that would make the first function's calls the same as clang's.
    inlining: dict[str, bool] = {}


class _CallSites(NamedTuple):
    calls: Counter[str]
    tail_calls: Counter[str]

    @property
    def totals(self) -> Counter[str]:
        return self.calls + self.tail_calls

    @property
    def targets(self) -> set[str]:
        return {*self.calls, *self.tail_calls}


def _get_targets(function: MachineFunction) -> set[str]:
    return {*function.calls, *function.tail_calls}


def _flatten(functions: Functions, root: str, expanded: Set[str]) -> _CallSites:
    """The call sites of `root` as if the functions in `expanded` were inlined. A recursive call stays a call."""
    flattened: dict[str, _CallSites | None] = {}

    def visit(name: str) -> _CallSites | None:
        if name not in flattened:
            flattened[name] = None
            function, sites = functions[name], _CallSites(Counter(), Counter())
            for counts, is_tail in ((function.calls, False), (function.tail_calls, True)):
                tail_destination = sites.tail_calls if is_tail else sites.calls
                for target, count in counts.items():
                    inner = visit(target) if target in expanded else None
                    inner = inner or _CallSites(Counter(), Counter([target]))
                    sites.calls.update({key: count * value for key, value in inner.calls.items()})
                    tail_destination.update({key: count * value for key, value in inner.tail_calls.items()})
            flattened[name] = sites
        return flattened[name]

    return visit(root) or _CallSites(Counter(), Counter())


def _find_reachable(functions: Functions, roots: Set[str], tail_calls_only: bool = False) -> set[str]:
    reachable, pending = set(roots), list(roots)
    while pending:
        if function := functions.get(pending.pop()):
            targets = {*function.tail_calls} if tail_calls_only else _get_targets(function)
            pending += targets - reachable
            reachable |= targets
    return reachable


def _find_deepest_chain(functions: Functions, root: str, members: Set[str]) -> int:
    """The most stack bytes that `root` and a chain of calls within `members` occupy together."""
    depths: dict[str, int] = {}

    def visit(name: str) -> int:
        if name not in depths:
            function = functions[name]
            depths[name] = function.stack_bytes
            below = max(map(visit, sorted(members & function.calls.keys())), default=0)
            instead = max(map(visit, sorted(members & function.tail_calls.keys())), default=0)
            depths[name] = max(function.stack_bytes + below, instead)
        return depths[name]

    return visit(root)


class _FunctionComparison:
    """One function that both objects define, with the callees that only one of them has inlined."""

    def __init__(self, name: str, baseline: Functions, candidate: Functions, inlined: Set[str]) -> None:
        self._name, self._baseline, self._candidate, self._inlined = name, baseline, candidate, inlined
        # Callees that only the baseline calls, and those that only the candidate calls.
        self._baseline_only: set[str] = set()
        self._candidate_only: set[str] = set()
        while True:
            self._expected = _flatten(baseline, name, self._baseline_only)
            self._actual = _flatten(candidate, name, self._candidate_only)
            common = {name} | {
                target
                for target in self._expected.targets & self._actual.targets
                if not target.startswith(OUTLINED_PREFIX)
            }
            baseline_only = (self._expected.targets & baseline.keys()) - common - self._baseline_only
            candidate_only = (self._actual.targets & candidate.keys()) - common - self._candidate_only
            if not (baseline_only or candidate_only):
                break
            # A callee that one side calls directly can be behind a callee that only the other side calls.
            behind_baseline = _find_reachable(baseline, baseline_only) - baseline_only
            behind_candidate = _find_reachable(candidate, candidate_only) - candidate_only
            outermost = baseline_only - behind_candidate, candidate_only - behind_baseline
            baseline_only, candidate_only = outermost if any(outermost) else (baseline_only, candidate_only)
            self._baseline_only |= baseline_only
            self._candidate_only |= candidate_only

    @cached_property
    def _extra_callees(self) -> set[str]:
        """The functions that the candidate calls at a site where clang has their code inline."""
        expected, actual = self._expected.totals, self._actual.totals
        partly_inlined = {name for name in self._inlined & self._candidate.keys() if actual[name] > expected[name]}
        return (self._candidate_only | partly_inlined) - {self._name}

    def find_lost_tail_call(self) -> str | None:
        expected, actual = self._expected, self._actual
        # clang turns tail recursion into a loop, which leaves no tail call to compare with.
        for name in sorted({self._name} | self._candidate_only):
            if actual.calls[name] > expected.calls[name]:
                return f"{self._name} has a recursive call of {name} that clang's object does not have"
        # Inlining can turn a call through a pointer into a direct call, and that into a loop.
        behind_extra_callees = _find_reachable(self._candidate, self._extra_callees - self._candidate_only)
        if actual.calls[INDIRECT] > expected.calls[INDIRECT] or INDIRECT in behind_extra_callees:
            return f"{self._name} has a call through a pointer that clang's object does not have"
        for target, tail_count in expected.tail_calls.items():
            is_lost = actual.calls[target] > expected.calls[target]
            if target != INDIRECT and actual.tail_calls[target] < tail_count:
                # Merged call sites could hide a lost tail call in the counts.
                is_lost |= actual.calls[target] > 0
                if target not in _find_reachable(self._candidate, {self._name}, tail_calls_only=True):
                    is_lost |= target in _find_reachable(self._candidate, {self._name})
                    is_lost |= target in self._candidate[self._name].references
            if is_lost:
                return f"{self._name} loses a tail call of {target}"
        return None

    def find_stack_growth(self, word_bytes: int) -> str | None:
        expected = self._baseline[self._name].stack_bytes
        actual = _find_deepest_chain(self._candidate, self._name, self._extra_callees)
        if actual > expected + max(MAX_FRAME_GROWTH_WORDS * word_bytes, MAX_FRAME_GROWTH_FRACTION * expected):
            return f"{self._name} uses {actual} bytes of stack, and {expected} in clang's object"
        return None

    def find_changed_binding(self, preemptible: Set[str]) -> str | None:
        """A call of a preemptible function reaches the definition that overrides it, and an inlined copy does not."""
        expected, actual = self._expected.totals, self._actual.totals
        with_fewer_calls = {name for name in expected if actual[name] < expected[name]}
        if names := sorted((self._baseline_only | self._extra_callees | with_fewer_calls) & preemptible):
            return f"{self._name} and clang's version differ in their calls of the preemptible function {names[0]}"
        return None

    def create_violation(self, reason: str) -> Violation:
        inlining = dict.fromkeys(self._baseline_only, False) | dict.fromkeys(self._extra_callees & self._inlined, True)
        inlining = {name: inlining[name] for name in sorted(inlining) if not name.startswith(OUTLINED_PREFIX)}
        return Violation(reason, (self._name, *sorted(self._extra_callees)), inlining)


def find_call_violations(
    baseline: MachineCode, candidate: MachineCode, inlined: Mapping[str, Set[str]], preemptible: Set[str]
) -> Iterator[Violation]:
    """Yield the candidate's lost tail calls, stack growth and changes of symbol binding.

    Args:
        baseline: clang's object.
        candidate: The object to check.
        inlined: For each function, the functions that clang inlined into it, transitively.
        preemptible: The functions that the dynamic linker may replace.
    """
    common = {name for name in baseline.functions.keys() & candidate.functions if not name.startswith(OUTLINED_PREFIX)}
    for name in sorted(common):
        comparison = _FunctionComparison(name, baseline.functions, candidate.functions, inlined.get(name, set()))
        reason = (
            comparison.find_lost_tail_call()
            or comparison.find_stack_growth(baseline.word_bytes)
            or comparison.find_changed_binding(preemptible)
        )
        if reason:
            yield comparison.create_violation(reason)
    for name in sorted(candidate.functions.keys() - _find_reachable(candidate.functions, common)):
        yield Violation(f"{name} is called only through a pointer, and clang's object does not define it", (name,))
