"""What the heads are told of a function: its nodes' vectors from the trunk, and counts, which a mean hides."""

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.graph import DATA, OPCODES, TOKENS
from rlcompopt.compilers.llvm.plan import Sizes
from rlcompopt.compilers.llvm.view import View
from rlcompopt.models.array_files import Arrays
from rlcompopt.models.trunk import Floats, node_vectors
from rlcompopt.search.inlining import Decision, Reach

_LINKAGES = slice(TOKENS.index("function.exported"), TOKENS.index("function.declared"))
_CONSTANTS = slice(TOKENS.index("constant.zero"), TOKENS.index("function.exported"))
_ALLOCA, _INVOKE = OPCODES.index("alloca"), OPCODES.index("invoke")
_TELLING_OPCODES = [
    OPCODES.index(name) for name in ("br", "invoke", "alloca", "load", "store", "getelementptr", "phi", "call")
]
# The columns of `counts` that others are derived from.
_INSTRUCTIONS, _CALLED = 0, 1
# The trunk's vectors are turned down. At full strength the heads learn the training projects by them.
_TRUNK_SCALE = 0.1
# About what a function costs beside its body, in bytes: an entry, a return and an unwind record.
_OVERHEAD = 35
# Differences in size are told in this many bytes, times the root of the function's size.
_UNIT = 0.5


def _sums(functions: NDArray, values: NDArray, count: int) -> Floats:
    """Add up rows by function number. Number 0 is outside any function."""
    sums = np.zeros((count + 1, *values.shape[1:]), np.float32)
    np.add.at(sums, functions, values)
    return sums[1:]


def _histogram(functions: NDArray, tokens: NDArray, count: int) -> NDArray[np.int64]:
    cells = functions.astype(np.int64) * len(TOKENS) + tokens
    return np.bincount(cells, minlength=(count + 1) * len(TOKENS)).reshape(count + 1, -1)[1:]


def counts(view: View) -> Floats:
    """(functions, features), as logarithms: what each function holds, and how it is called."""
    (nodes, edges, links), count = view.graph, len(view.names)
    tokens, functions = nodes[:, 0], nodes[:, 1]
    own = _histogram(functions, tokens, count)
    values, users = links[edges[:, 0] == DATA].T
    sites, called = view.calls[:, 0], functions[view.calls[:, 1]]
    callee_of = np.zeros(len(nodes), np.int64)
    callee_of[sites] = called
    # An instruction's result is the node after it.
    passed = np.where(tokens[values] == TOKENS.index("variable"), tokens[values - 1], tokens[values])
    arguments = _histogram(callee_of[users], passed, count)
    columns = [
        own[:, : len(OPCODES)].sum(axis=1),
        np.bincount(called, minlength=count + 1)[1:],
        own[:, [*_TELLING_OPCODES, TOKENS.index("variable"), TOKENS.index("argument")]],
        3 * own[:, _LINKAGES],
        _histogram(functions[users], tokens[values], count)[:, _CONSTANTS],
        np.bincount(called[tokens[sites] == _INVOKE], minlength=count + 1)[1:],
        np.bincount(functions[sites], minlength=count + 1)[1:],
        np.bincount(values, minlength=len(nodes))[view.function_nodes],  # uses of its address
        arguments[:, _ALLOCA],
        arguments[:, _CONSTANTS],
    ]
    return np.log1p(np.column_stack(columns), dtype=np.float32)


def describe(trunk: Arrays, view: View) -> Floats:
    """(functions, features)."""
    vectors, nodes, count = node_vectors(trunk, view.graph), view.graph.nodes, len(view.names)
    vectors = _TRUNK_SCALE * vectors / (vectors.std(axis=1, keepdims=True) + 1e-6)
    instructions = nodes[:, 0] < len(OPCODES)
    groups = (nodes[instructions, 1], vectors[instructions]), (nodes[view.calls[:, 1], 1], vectors[view.calls[:, 0]])
    means = [
        _sums(owners, rows, count) / np.bincount(owners, minlength=count + 1)[1:, None].clip(1)
        for owners, rows in groups
    ]
    return np.column_stack([counts(view), *means]).astype(np.float32)


def decision_features(described: Floats, reach: Reach, sizes: Sizes, decisions: list[Decision]) -> Floats:
    """(decisions, features): the callee before inlining, and what LLVM's own decisions have left of it."""
    before, after = ({name: row for row, name in enumerate(view.names)} for view in (reach.before, reach.after))
    left = counts(reach.after)
    left = np.vstack([left, np.zeros(left.shape[1])])
    rows = []
    for callee, inline in decisions:
        holders = [sizes.functions.get(name, 0) for name in reach.of(callee) - {callee}] or [0]
        shared = len(reach.of(callee) & reach.before.shared)
        was, now, size = described[before[callee]], left[after.get(callee, -1)], sizes.functions.get(callee, 0)
        instructions, calls, calls_left = np.expm1([was[_INSTRUCTIONS], was[_CALLED], now[_CALLED]]).round()
        copies = [(size - _OVERHEAD) * (calls_left - 1) / 30, (size - _OVERHEAD) / 10, instructions * (calls - 1) / 10]
        own = np.log1p([size, len(holders), min(holders), sum(holders), shared])
        rows.append(np.concatenate([was, now, own, np.arcsinh(copies), [calls == 1, calls_left == 1, 2 * inline]]))
    return np.array(rows, np.float32)


def in_units(difference: NDArray, best: NDArray) -> Floats:
    """Bytes, on a scale that suits small and large functions alike."""
    return np.arcsinh(difference / (_UNIT * np.sqrt(best[:, None] + 1))).astype(np.float32)


def trial_features(described: Floats, tried: NDArray, best: NDArray) -> Floats:
    """(functions, features). `tried` has each sequence's size so far, and NaN for those not yet run."""
    losses = np.nan_to_num(in_units(tried - best[:, None], best))
    return np.column_stack([described, np.log1p(best), ~np.isnan(tried), losses]).astype(np.float32)
