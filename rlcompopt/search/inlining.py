"""Try many inlining decisions in one code generation, and tell from the functions' sizes which of them paid."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from rlcompopt.compilers.llvm.plan import Sizes
from rlcompopt.compilers.llvm.view import View

# A callee, and whether to inline it.
Decision = tuple[str, bool]

# A shared function that is inlined here may stay in the linked program for the sake of other objects.
# So a decision must also pay if only this part of such a function's bytes is ours to save:
# at a half, it breaks even when one other object does the same.
_SHARED_WEIGHT = 0.5


class Reach:
    """Which functions each decision would change, given the program before and after a module stage."""

    def __init__(self, before: View, after: View) -> None:
        self.before, self.after = before, after
        # For each callee, the surviving functions that hold a call of it or a copy of its body.
        self._holders: defaultdict[str, set[str]] = defaultdict(set)
        options: set[Decision] = set()
        for host, still_called in after.callees.items():
            pending, seen = [host], {host}
            while pending:
                for callee in before.callees.get(pending.pop(), set()) - seen:
                    seen.add(callee)
                    self._holders[callee].add(host)
                    options.add((callee, callee in still_called))
                    pending += [] if callee in still_called else [callee]
        # The decisions that would make a difference.
        self.options = sorted(options)

    def of(self, callee: str) -> set[str]:
        return self._holders[callee] | {callee}

    def apart(self, decisions: Iterable[Decision], beside: Iterable[Decision] = ()) -> list[Decision]:
        """Those of the decisions, taken in order, that touch no function that an earlier one or `beside` does."""
        chosen, touched = [], set[str]().union(*(self.of(callee) for callee, _ in beside))
        for decision in decisions:
            if touched.isdisjoint(self.of(decision[0])):
                chosen.append(decision)
                touched |= self.of(decision[0])
        return chosen

    def gains(self, tried: Iterable[Decision], old: Sizes, new: Sizes) -> Iterator[tuple[list[Decision], float]]:
        """Each set of decisions that touch the same functions, with the bytes that it saved."""
        names = sorted(old.functions.keys() | new.functions.keys())
        saved = {name: old.functions.get(name, 0) - new.functions.get(name, 0) for name in names}
        parts: list[tuple[list[Decision], set[str]]] = []
        for decision in tried:
            decisions, touched = [decision], self.of(decision[0])
            for others, theirs in [part for part in parts if not touched.isdisjoint(part[1])]:
                parts.remove((others, theirs))
                decisions, touched = others + decisions, touched | theirs
            parts.append((decisions, touched))
        self._add_consequences([touched for _, touched in parts], saved)
        violating_functions = new.violating_functions
        for decisions, touched in parts:
            if not touched.isdisjoint(violating_functions):
                yield decisions, -math.inf
                continue
            in_all = sum(saved.get(name, 0) for name in touched)
            in_shared = sum(saved.get(name, 0) for name in touched & self.before.shared)
            yield decisions, min(in_all, in_all - (1 - _SHARED_WEIGHT) * in_shared)

    def _add_consequences(self, parts: list[set[str]], saved: Mapping[str, int]) -> None:
        """A caller that changes size may itself be inlined, or no longer be: count that with its cause."""
        explained = set[str]().union(*parts)
        for name in [name for name, change in saved.items() if change and name not in explained]:
            near = self.of(name) | self.before.callees.get(name, set())
            for part in parts:
                if not part.isdisjoint(near):
                    part.add(name)
                    break
