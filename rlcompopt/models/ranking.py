"""From a policy's outputs to an order in which to try sequences.

Sorting by output puts near copies side by side, although only the best of those tried counts. So the outputs
instead say which training programs this one resembles: those that were won by the sequences it favours. Each
next sequence is the one that adds the most on them. Outputs that say nothing give the best fixed order.
"""

import numpy as np
from numpy.typing import NDArray

from rlcompopt.search.coreset import tempered

# Resemblance through shared winners alone is faint. Chosen by cross-validation over training projects.
_SHARPNESS = 2


def _softmax(logits: NDArray) -> NDArray:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def rank(outputs: NDArray, examples: NDArray, temperature: float, objective: str) -> NDArray[np.int64]:
    """`outputs` is (programs, sequences), and `examples` holds the gains of some training programs likewise.

    Without examples, this is a plain sort.
    """
    orders = np.argsort(-outputs, axis=1, kind="stable")
    if not len(examples):
        return orders
    wins = _softmax(examples / temperature)
    resemblance = (_softmax(outputs) @ (wins / (wins.sum(axis=0) + 1e-12)).T) ** _SHARPNESS
    gains = tempered(examples, objective).T
    # In bytes, -Oz is always there to fall back on.
    floor = 0.0 if objective == "bytes" else gains.min()
    for order, weights in zip(orders, resemblance, strict=True):
        best = np.full(len(examples), floor, gains.dtype)
        for place in range(len(order)):
            # Ties go to the higher output, which comes first.
            winner = place + (np.maximum(gains[order[place:]] - best, 0) @ weights).argmax()
            order[place : winner + 1] = np.roll(order[place : winner + 1], 1)
            best = np.maximum(best, gains[order[place]])
    return orders
