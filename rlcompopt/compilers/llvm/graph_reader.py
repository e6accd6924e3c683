"""Read the typed program graph from a module. Workers only.

Functions, instructions and results are the early nodes, and all others follow them. One function is read at a time,
while it is in the cache, so a late node and a function that is called have a negative number until the end.
Writes past the end of an array are counted but not made, and the caller tries again with more room.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.graph import CALL, CONTROL, DATA, OPCODES, TOKENS, TYPE, Graph
from rlcompopt.compilers.llvm import native as n
from rlcompopt.compilers.llvm import scout
from rlcompopt.compilers.llvm.address_table import Table, clear, find, insert
from rlcompopt.compilers.llvm.capi import IS_LLVM_10


class Builder(NamedTuple):
    nodes: NDArray[np.int32]
    edges: NDArray[np.int32]
    links: NDArray[np.int32]
    # Token and function of what number ~row stands for. The first rows are the functions with a body.
    late: NDArray[np.int32]
    # The address of each, and in the end its node.
    sources: NDArray[np.int64]
    places: NDArray[np.int32]
    # The numbers of the late nodes, and of one function's blocks and results.
    shared: Table
    local: Table
    # The addresses of that function's blocks and results with their nodes, until they go into `local`.
    pending: NDArray[np.int64]
    used: NDArray[np.int64]
    ahead: scout.Scout


# In `used`.
_NODES, _EDGES, _LATE, _FUNCTIONS, _BLOCKS, _INSTRUCTIONS, _SHARED_BITS, _LOCAL_BITS = range(8)
_LEAST_ROOM, _EDGES_A_NODE = 128, 3
# Room for more nodes than this is given back once it is so many times what a graph needs.
_ALWAYS_KEPT, _MOST_SPARE = 1 << 16, 16
_RET, _ALLOCA, _GEP = (OPCODES.index(name) for name in ("ret", "alloca", "getelementptr"))
_CALL, _INVOKE = OPCODES.index("call"), OPCODES.index("invoke")
(
    _VARIABLE, _ARGUMENT, _ZERO, _ONE, _SMALL, _LARGE, _FLOAT_CONSTANT, _UNDEFINED, _EXPRESSION, _OTHER_CONSTANT,
    _CONSTANT_GLOBAL, _MUTABLE_GLOBAL, _EXPORTED, _LOCAL, _SHARED, _INLINABLE, _DECLARED, _INTRINSIC,
    _I1, _I8, _I16, _I32, _I64, _INTEGER, _FLOAT, _DOUBLE, _POINTER, _STRUCT, _ARRAY, _VECTOR, _OTHER_TYPE,
) = range(len(OPCODES), len(TOKENS))  # fmt: skip


@n.compiled
def _find_local(graph: Builder, address: int) -> int:
    return find(graph.local, graph.used[_LOCAL_BITS], address)


@n.compiled
def _find_late(graph: Builder, address: int) -> int:
    """0 if it has no number yet."""
    return find(graph.shared, graph.used[_SHARED_BITS], address)


@n.compiled
def _add_late(graph: Builder, address: int, token: int, function: int) -> int:
    used = graph.used
    row = used[_LATE]
    used[_LATE] += 1
    if row < len(graph.late):
        graph.late[row, 0], graph.late[row, 1], graph.sources[row] = token, function, address
        is_full = 2 * row >= 1 << used[_SHARED_BITS]
        if is_full:
            used[_SHARED_BITS] = clear(graph.shared, row + 1)
        for each in range(0 if is_full else row, row + 1):
            insert(graph.shared, used[_SHARED_BITS], graph.sources[each], ~each)
    return ~row


@n.compiled
def _add_node(graph: Builder, token: int, function: int, block: int) -> int:
    nodes, used = graph.nodes, graph.used
    node = used[_NODES]
    used[_NODES] += 1
    if node < len(nodes):
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = token, function, block
    return node


@n.compiled
def _add_edge(graph: Builder, kind: int, position: int, source: int, target: int) -> None:
    edges, links, used = graph.edges, graph.links, graph.used
    edge = used[_EDGES]
    used[_EDGES] += 1
    if edge < len(edges):
        edges[edge, 0], edges[edge, 1] = kind, position
        links[edge, 0], links[edge, 1] = source, target


@n.compiled
def _type_token(value_type: int) -> int:
    kind = n.type_kind(value_type)
    if kind == n.INTEGER:
        width = n.integer_width(value_type)
        for token, known in ((_I1, 1), (_I8, 8), (_I16, 16), (_I32, 32), (_I64, 64)):
            if width == known:
                return token
        return _INTEGER
    for token, known in (
        (_POINTER, n.POINTER), (_STRUCT, n.STRUCT), (_ARRAY, n.ARRAY),
        (_VECTOR, n.VECTOR), (_FLOAT, n.FLOAT), (_DOUBLE, n.DOUBLE),
    ):  # fmt: skip
        if kind == known:
            return token
    return _OTHER_TYPE


@n.compiled
def _type_node(graph: Builder, value_type: int) -> int:
    return _find_late(graph, value_type) or _add_late(graph, value_type, _type_token(value_type), 0)


@n.compiled
def _link_members(graph: Builder) -> None:
    """Give aggregate types edges from their members, which may add more types to look at."""
    row = 0
    while row < graph.used[_LATE] <= len(graph.late):
        token, aggregate = graph.late[row, 0], graph.sources[row]
        if token == _STRUCT:
            for position in range(n.member_count(aggregate)):
                _add_edge(graph, TYPE, position, _type_node(graph, n.member_at(aggregate, position)), ~row)
        elif token in (_ARRAY, _VECTOR) or (token == _POINTER and IS_LLVM_10):
            _add_edge(graph, TYPE, 0, _type_node(graph, n.element_type(aggregate)), ~row)
        row += 1


@n.compiled
def _function_token(function: int) -> int:
    if not n.first_block(function):
        return _INTRINSIC if n.intrinsic_id(function) else _DECLARED
    linkage = n.linkage_of(function)
    if linkage in (n.INTERNAL, n.PRIVATE):
        return _LOCAL
    if linkage in (n.LINKONCE_ANY, n.LINKONCE_ODR):
        return _SHARED
    return _INLINABLE if linkage == n.AVAILABLE_EXTERNALLY else _EXPORTED


@n.compiled
def _constant_token(value: int, kind: int) -> int:
    if kind == n.FUNCTION:
        return _function_token(value)
    if kind == n.GLOBAL_VARIABLE:
        return _CONSTANT_GLOBAL if n.is_constant_global(value) else _MUTABLE_GLOBAL
    if n.is_null(value):
        return _ZERO
    if kind == n.CONSTANT_INT and n.type_kind(n.type_of(value)) == n.INTEGER:
        number = n.signed_value(value) if n.integer_width(n.type_of(value)) <= 64 else 1 << 62
        return _ONE if number == 1 else _SMALL if -128 <= number < 128 else _LARGE
    if kind in (n.UNDEF, n.POISON):
        return _UNDEFINED
    if kind == n.CONSTANT_FLOAT:
        return _FLOAT_CONSTANT
    return _EXPRESSION if kind == n.CONSTANT_EXPRESSION else _OTHER_CONSTANT


@n.compiled
def _operand_node(graph: Builder, value: int, kind: int, function: int) -> int:
    if kind == n.INSTRUCTION:
        return _find_local(graph, value)
    node = _find_late(graph, value)
    if not node:
        if kind == n.ARGUMENT:
            node = _add_late(graph, value, _ARGUMENT, function)
        else:
            node = _add_late(graph, value, _constant_token(value, kind), 0)
        _add_edge(graph, TYPE, 0, _type_node(graph, n.type_of(value)), node)
    return node


@n.compiled
def _note(graph: Builder, noted: int, address: int) -> int:
    """The address stands for the next node."""
    if noted < len(graph.pending):
        graph.pending[noted, 0], graph.pending[noted, 1] = address, graph.used[_NODES]
    return noted + 1


@n.compiled
def _add_body(graph: Builder, function: int, number: int) -> None:
    """Number instructions and results before any is linked, since an edge may point forwards."""
    used, noted = graph.used, 0
    block = n.first_block(function)
    while block:
        scout.keep_ahead(graph.ahead, used[_INSTRUCTIONS])
        used[_BLOCKS] += 1
        noted = _note(graph, noted, block)
        instruction = scout.first_prefetched(block)
        while instruction:
            following = scout.next_prefetched(instruction)
            used[_INSTRUCTIONS] += 1
            _add_node(graph, n.opcode_of(instruction), number, used[_BLOCKS])
            if n.has_result(instruction):
                noted = _note(graph, noted, instruction)
                _add_node(graph, _VARIABLE, number, used[_BLOCKS])
            instruction = following
        block = n.next_block(block)
    # There are no more of them than nodes.
    if used[_NODES] <= len(graph.nodes):
        used[_LOCAL_BITS] = clear(graph.local, noted)
        for each in range(noted):
            insert(graph.local, used[_LOCAL_BITS], graph.pending[each, 0], graph.pending[each, 1])


@n.compiled
def _link_instruction(graph: Builder, instruction: int, node: int, function_node: int) -> int:
    """Add an instruction's edges, but for control. Returns the node of the next instruction."""
    opcode, function = graph.nodes[node, 0], graph.nodes[node, 1]
    operands = n.operand_count(instruction)
    for position in range(operands):
        value = n.operand_at(instruction, position)
        kind = n.value_kind(value)
        if kind in (n.BLOCK, n.METADATA):
            continue
        source = _operand_node(graph, value, kind, function)
        if kind == n.FUNCTION and position == operands - 1 and opcode in (_CALL, _INVOKE):
            _add_edge(graph, CALL, 0, node, source)
        else:
            _add_edge(graph, DATA, position, source, node)
    if opcode == _RET:
        _add_edge(graph, CALL, 2, node, function_node)
    elif opcode in (_ALLOCA, _GEP):
        # With opaque pointers, these are the only places where a struct's layout shows.
        layout = n.allocated_type(instruction) if opcode == _ALLOCA else n.indexed_type(instruction)
        _add_edge(graph, TYPE, 0, _type_node(graph, layout), node)
    if not n.has_result(instruction):
        return node + 1
    _add_edge(graph, DATA, 0, node, node + 1)
    _add_edge(graph, TYPE, 0, _type_node(graph, n.type_of(instruction)), node + 1)
    return node + 2


@n.compiled
def _link_function(graph: Builder, function: int, function_node: int) -> None:
    node = function_node + 1
    _add_edge(graph, CALL, 1, function_node, node)
    block = n.first_block(function)
    while block:
        instruction = n.first_instruction(block)
        while instruction:
            following_node = _link_instruction(graph, instruction, node, function_node)
            following = n.next_instruction(instruction)
            if following:
                _add_edge(graph, CONTROL, 0, node, following_node)
            else:
                for position in range(n.successor_count(instruction)):
                    _add_edge(graph, CONTROL, position, node, _find_local(graph, n.successor_at(instruction, position)))
            instruction, node = following, following_node
        block = n.next_block(block)


@n.compiled
def _place_late_nodes(graph: Builder) -> None:
    used, links = graph.used, graph.links
    for row in range(used[_FUNCTIONS], used[_LATE]):
        graph.places[row] = _add_node(graph, graph.late[row, 0], graph.late[row, 1], 0)
    for edge in range(min(used[_EDGES], len(links))):
        for end in range(2):
            # Without a branch, which could not be predicted.
            link = links[edge, end]
            links[edge, end] = max(link, 0) | graph.places[max(~link, 0)] & link >> 31


@n.compiled
def _build(module: int, *arrays: NDArray) -> None:
    graph = Builder(*arrays)
    used = graph.used
    used[:] = 0
    used[_SHARED_BITS] = clear(graph.shared, _LEAST_ROOM)
    scout.start(graph.ahead, module)
    function = n.first_function(module)
    while function:
        if n.first_block(function):
            _add_late(graph, function, _function_token(function), 0)
        function = n.next_function(function)
    used[_FUNCTIONS] = used[_LATE]
    for row in range(min(used[_FUNCTIONS], len(graph.late))):
        function = graph.sources[row]
        graph.places[row] = _add_node(graph, graph.late[row, 0], row + 1, 0)
        _add_body(graph, function, row + 1)
        if used[_NODES] <= len(graph.nodes):
            _link_function(graph, function, graph.places[row])
    _link_members(graph)
    if used[_LATE] <= len(graph.late):
        _place_late_nodes(graph)


class _Room:
    """Kept from one graph to the next, since fresh pages cost more than filling them."""

    def __init__(self, nodes: int) -> None:
        self.nodes = nodes = 1 << max(nodes - 1, _LEAST_ROOM - 1).bit_length()
        edges, links = np.empty((2, _EDGES_A_NODE * nodes, 2), np.int32)
        shared, local = np.empty((2, 2 * nodes, 2), np.int64)
        self.graph = Builder(
            *(np.empty((nodes, 3), np.int32), edges, links),
            *(np.empty((nodes, 2), np.int32), np.empty(nodes, np.int64), np.zeros(nodes, np.int32)),
            *(shared, local, np.empty((nodes, 2), np.int64), np.empty(_LOCAL_BITS + 1, np.int64), scout.new_scout()),
        )
        self.build = _build.given(*self.graph)


_room = _Room(0)


def read_graph(module: int) -> Graph:
    """The next call overwrites it."""
    global _room
    while True:
        _room.build(module)
        graph = _room.graph
        nodes, edges, late = graph.used[:_FUNCTIONS].tolist()
        needed = max(nodes, late, -(-edges // _EDGES_A_NODE))
        if needed <= _room.nodes <= max(_MOST_SPARE * needed, _ALWAYS_KEPT):
            return Graph(graph.nodes[:nodes], graph.edges[:edges], graph.links[:edges])
        del graph, _room  # or both would count towards the memory limit
        _room = _Room(needed)
