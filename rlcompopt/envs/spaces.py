"""The space of each observation."""

import string
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcompopt.compilers.graph import AUTOPHASE_SIZE, EDGE_KINDS, OPCODES, TOKENS

_MOST = 2**31 - 1


def _rows_in(rows: Any, box: Any) -> bool:
    return (
        isinstance(rows, np.ndarray)
        and rows.shape[1:] == box.shape
        and np.can_cast(rows.dtype, box.dtype)
        and bool(np.all((rows >= box.low) & (rows <= box.high)))
    )


class ProgramGraph(spaces.Graph):
    def __init__(self) -> None:
        super().__init__(
            spaces.Box(0, np.array([len(TOKENS) - 1, _MOST, _MOST]), dtype=np.int32),
            spaces.Box(0, np.array([len(EDGE_KINDS) - 1, _MOST]), dtype=np.int32),
        )

    def contains(self, x: Any) -> bool:
        """Whole arrays at once. Gymnasium's own check goes node by node, and takes seconds."""
        if not (isinstance(x, spaces.GraphInstance) and _rows_in(x.nodes, self.node_space)):
            return False
        if x.edges is None or x.edge_links is None:
            return x.edges is None and x.edge_links is None
        nodes, edges, links = map(np.asarray, x)
        return (
            _rows_in(edges, self.edge_space)
            and links.shape == (len(edges), 2)
            and bool(np.all((links >= 0) & (links < len(nodes))))
        )


class IrText(spaces.Text):
    def __init__(self) -> None:
        super().__init__(_MOST, min_length=0, charset=string.printable)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        # A length drawn up to the maximum would be a gigabyte.
        return super().sample((80, None) if mask is None and probability is None else mask, probability)


def counts(length: int) -> spaces.Box:
    return spaces.Box(0, _MOST, (length,), np.int64)


# Each has a reader of the same name in compilers/llvm/reading.py.
SPACES: dict[str, Callable[[], spaces.Space]] = {
    "graph": ProgramGraph,
    "autophase": lambda: counts(AUTOPHASE_SIZE),
    "instcount": lambda: counts(len(OPCODES)),
    "ir": IrText,
}
