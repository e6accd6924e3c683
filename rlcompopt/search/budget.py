"""What running a coreset in some order, on a budget, makes of a program."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlcompopt.errors import InputError, require_positive
from rlcompopt.search.records import Coreset, Label

DEFAULT_CANDIDATES = 8
PAPER_PASSES = 45


@dataclass(frozen=True)
class Budget:
    """Either whole sequences with -Oz to fall back on, as `optimize` runs them, or the paper's protocol:
    a number of passes, the last sequence cut short, and only the original program to fall back on."""

    amount: int
    in_passes: bool

    @classmethod
    def choose(cls, objective: str, candidates: int | None = None, passes: int | None = None) -> "Budget":
        if candidates is not None and passes is not None:
            raise InputError("give a budget in candidates or in passes, not both")
        if passes is not None and objective == "bytes":
            raise InputError("a budget in passes needs a policy for the instruction objective; use a candidate budget")
        if candidates is not None or objective == "bytes":
            return cls(require_positive("the budget", DEFAULT_CANDIDATES if candidates is None else candidates), False)
        return cls(require_positive("the budget", PAPER_PASSES if passes is None else passes), True)

    @property
    def unit(self) -> str:
        return "passes" if self.in_passes else "candidates"

    def spend(self, coreset: Coreset, order: Iterable[int]) -> Iterator[tuple[int, int]]:
        """Each sequence that gets to run, with the number of its passes that do."""
        left = self.amount
        for index in order:
            if left <= 0:
                return
            length = len(coreset.pipeline(index))
            yield index, min(length, left) if self.in_passes else length
            left -= length if self.in_passes else 1

    def size(self, coreset: Coreset, label: Label, order: Iterable[int]) -> int:
        fallback = label.original if self.in_passes and label.original is not None else label.baseline
        return min(
            [fallback, *(size for index, ran in self.spend(coreset, order) for size in label.sizes[index][:ran])]
        )


def gain(baseline: int, size: int) -> float:
    return (baseline - size) / max(1, baseline)


def suite_weights(labels: Sequence[Label]) -> NDArray[np.float64]:
    """Weights under which a sum over programs is the mean within each suite, then over suites."""
    _, suite, counts = np.unique([label.suite for label in labels], return_inverse=True, return_counts=True)
    return 1 / (counts[suite] * len(counts))


def mean_gain(coreset: Coreset, labels: Sequence[Label], orders: Iterable[Iterable[int]], budget: Budget) -> float:
    gains = [
        gain(label.baseline, budget.size(coreset, label, order)) for label, order in zip(labels, orders, strict=True)
    ]
    return float(suite_weights(labels) @ gains)


def best_fixed_order(coreset: Coreset, labels: Sequence[Label], budget: Budget) -> list[int]:
    """One order for all programs: greedy on these labels, then improved by swaps within the budget."""
    count = len(coreset.sequences)
    weights = suite_weights(labels)
    baselines = np.array([max(1, label.baseline) for label in labels])
    fallback = np.array([budget.size(coreset, label, ()) for label in labels])
    columns: dict[tuple[int, int], NDArray[np.int64]] = {}

    def value(order: Sequence[int], allowed: Budget = budget) -> float:
        best = fallback
        for index, ran in allowed.spend(coreset, order):
            if (index, ran) not in columns:
                columns[index, ran] = np.array([min(label.sizes[index][:ran], default=2**62) for label in labels])
            best = np.minimum(best, columns[index, ran])
        return -float(weights @ (best / baselines))

    order: list[int] = []
    while len(order) < count:
        allowed = budget if len(list(budget.spend(coreset, [*order, 0]))) > len(order) else Budget(count, False)
        order.append(
            max((index for index in range(count) if index not in order), key=lambda i: value([*order, i], allowed))
        )
    while True:
        swaps = []
        for first in range(len(list(budget.spend(coreset, order)))):
            for second in range(first + 1, count):
                swaps.append(list(order))
                swaps[-1][first], swaps[-1][second] = order[second], order[first]
        better = max(swaps, key=value, default=order)
        if value(better) <= value(order):
            return order
        order = better
