"""A program's graph, with the names of its functions and who calls whom."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.graph import CALL, TOKENS, Graph

_SHARED = TOKENS.index("function.shared")
_DEFINED = [TOKENS.index(f"function.{linkage}") for linkage in ("exported", "local", "shared", "inlinable")]


@dataclass(frozen=True, eq=False)
class View:
    graph: Graph
    # Of the functions with a body, in the order of the graph's numbers.
    names: list[str]

    @cached_property
    def function_nodes(self) -> NDArray[np.int64]:
        return np.flatnonzero(np.isin(self.graph.nodes[:, 0], _DEFINED))

    @cached_property
    def calls(self) -> NDArray[np.int32]:
        """(calls, 2): the node of each direct call of a function with a body, and that function's node."""
        nodes, edges, links = self.graph
        calls = links[(edges[:, 0] == CALL) & (edges[:, 1] == 0)]
        return calls[nodes[calls[:, 1], 1] > 0]

    @cached_property
    def callees(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for caller, callee in (self.graph.nodes[self.calls, 1] - 1).tolist():
            if caller != callee:
                found[self.names[caller]].add(self.names[callee])
        return {name: found[name] for name in self.names}

    @cached_property
    def shared(self) -> set[str]:
        """Inline functions and templates, of which a linker keeps one copy for all objects."""
        is_shared = self.graph.nodes[self.function_nodes, 0] == _SHARED
        return {name for name, shared in zip(self.names, is_shared, strict=True) if shared}
