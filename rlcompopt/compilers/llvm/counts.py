"""Counts read from a module: instructions, opcodes and Autophase's 56 features. Workers only."""

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.graph import AUTOPHASE_INSTRUCTIONS, AUTOPHASE_SIZE, OPCODES
from rlcompopt.compilers.llvm import native as n
from rlcompopt.compilers.llvm import scout


def _codes(names: str) -> NDArray[np.int64]:
    return np.array([OPCODES.index(name) for name in names.split()])


_OPCODE_COUNT = len(OPCODES)
_BR, _SWITCH, _PHI, _CALL = (OPCODES.index(name) for name in ("br", "switch", "phi", "call"))
_FIRST_BINARY, _LAST_BINARY = OPCODES.index("add"), OPCODES.index("xor")

# Autophase's features by number (Haj-Ali et al., MLSys 2020).
_PHI_ARGUMENTS_HIGH, _PHI_ARGUMENTS_LOW = 0, 1
_ONE_PREDECESSOR, _ONE_SUCCESSOR, _TWO_PREDECESSORS, _TWO_SUCCESSORS, _MORE_PREDECESSORS = 2, 5, 6, 9, 10
_FEW_PHIS, _MANY_PHIS, _NO_PHIS, _WITH_PHIS, _BRANCHES, _CALLS_RETURNING_INTEGER = 11, 12, 13, 14, 15, 16
_CRITICAL_EDGES, _EDGES, _CONSTANTS_32, _CONSTANTS_64, _ZEROES, _ONES = 17, 18, 19, 20, 21, 22
_UNCONDITIONAL, _BINARY_CONSTANTS, _MEDIUM_BLOCKS, _SMALL_BLOCKS = 23, 24, 29, 30
_BLOCKS, _MEMORY, _FUNCTIONS, _PHI_ARGUMENTS, _UNARY = 50, 52, 53, 54, 55
_PER_OPCODE_FEATURES = np.array([25, 26, 27, 28, *range(31, 50)])
_PER_OPCODE = _codes(
    "ashr add alloca and bitcast br call getelementptr icmp lshr load mul or phi ret sext select shl store sub "
    "trunc xor zext"
)
_MEMORY_OPCODES = _codes("getelementptr load store call invoke alloca")
_UNARY_OPCODES = _codes(
    "alloca load va_arg extractvalue fneg trunc zext sext fptoui fptosi uitofp sitofp fptrunc fpext "
    "ptrtoint inttoptr bitcast addrspacecast ptrtoaddr" + ("" if n.IS_LLVM_10 else " freeze")
)


@n.compiled
def _predecessors(block: int, enough: int) -> int:
    count = 0
    use = n.first_use(block)
    while use and count < enough:
        count += n.value_kind(n.user_of(use)) == n.INSTRUCTION
        use = n.next_use(use)
    return count


@n.compiled
def _count_constant(value: int, features: NDArray[np.int64]) -> None:
    width = n.constant_width(value)
    features[_CONSTANTS_32] += width == 32
    features[_CONSTANTS_64] += width == 64
    low, high = n.integer_word(value, 0), 0
    for index in range(1, (width + 63) // 64):
        high |= n.integer_word(value, index)
    features[_ZEROES] += low | high == 0
    features[_ONES] += (low ^ 1) | high == 0


@n.compiled
def _count_edges(block: int, features: NDArray[np.int64]) -> None:
    terminator = n.terminator_of(block)
    predecessors, successors = _predecessors(block, 3), n.successor_count(terminator)
    if predecessors > 2:
        features[_MORE_PREDECESSORS] += 1
    elif predecessors:
        feature = _ONE_PREDECESSOR if predecessors == 1 else _TWO_PREDECESSORS
        features[feature] += 1
        if 1 <= successors <= 2:
            features[feature + successors] += 1
    features[_ONE_SUCCESSOR] += successors == 1
    features[_TWO_SUCCESSORS] += successors == 2
    features[_EDGES] += successors
    opcode = n.opcode_of(terminator)
    features[_BRANCHES] += opcode == _BR
    features[_UNCONDITIONAL] += opcode == _BR and successors == 1
    for index in range(successors if successors > 1 else 0):
        features[_CRITICAL_EDGES] += _predecessors(n.successor_at(terminator, index), 2) > 1
        if opcode == _SWITCH and index and not n.IS_LLVM_10:
            _count_constant(n.switch_case_at(terminator, index), features)


@n.compiled
def _count_block(block: int, features: NDArray[np.int64], opcodes: NDArray[np.int64]) -> None:
    size = phis = phi_arguments = 0
    instruction = scout.first_prefetched(block)
    while instruction:
        following = scout.next_prefetched(instruction)
        opcode, operands = n.opcode_of(instruction), n.operand_count(instruction)
        opcodes[opcode] += 1
        size += 1
        if opcode == _PHI:
            phis += 1
            phi_arguments += operands
        elif opcode == _CALL and n.value_kind(n.operand_at(instruction, operands - 1)) == n.FUNCTION:
            features[_CALLS_RETURNING_INTEGER] += n.type_kind(n.type_of(instruction)) == n.INTEGER
        has_constant = False
        for index in range(operands):
            value = n.operand_at(instruction, index)
            kind = n.value_kind(value)
            if kind == n.CONSTANT_INT:
                _count_constant(value, features)
            if _FIRST_BINARY <= opcode <= _LAST_BINARY and n.is_constant(value):
                has_constant = True
        features[_BINARY_CONSTANTS] += has_constant
        instruction = following
    features[AUTOPHASE_INSTRUCTIONS] += size
    features[_BLOCKS] += 1
    features[_SMALL_BLOCKS] += size < 15
    features[_MEDIUM_BLOCKS] += 15 <= size <= 500
    features[_NO_PHIS if phis == 0 else _FEW_PHIS if phis <= 3 else _MANY_PHIS] += 1
    features[_WITH_PHIS] += phis > 0
    features[_PHI_ARGUMENTS] += phi_arguments
    features[_PHI_ARGUMENTS_HIGH] += phi_arguments > 5
    features[_PHI_ARGUMENTS_LOW] += 1 <= phi_arguments <= 5


@n.compiled
def _sum_opcodes(features: NDArray[np.int64], opcodes: NDArray[np.int64]) -> None:
    for index in range(len(_PER_OPCODE)):
        features[_PER_OPCODE_FEATURES[index]] = opcodes[_PER_OPCODE[index]]
    for opcode in _MEMORY_OPCODES:
        features[_MEMORY] += opcodes[opcode]
    for opcode in _UNARY_OPCODES:
        features[_UNARY] += opcodes[opcode]


@n.compiled
def _count_module(module: int, features: NDArray[np.int64], opcodes: NDArray[np.int64], ahead: scout.Scout) -> None:
    features[:] = 0
    opcodes[:] = 0
    scout.start(ahead, module)
    function = n.first_function(module)
    while function:
        block = n.first_block(function)
        features[_FUNCTIONS] += 1
        while block:
            scout.keep_ahead(ahead, features[AUTOPHASE_INSTRUCTIONS])
            _count_block(block, features, opcodes)
            _count_edges(block, features)
            block = n.next_block(block)
        function = n.next_function(function)
    _sum_opcodes(features, opcodes)


_features, _opcodes = (np.zeros(size, np.int64).data for size in (AUTOPHASE_SIZE, _OPCODE_COUNT))
count_instructions = scout.count.given(scout.new_scout())
_count = _count_module.given(_features.obj, _opcodes.obj, scout.new_scout())


def read_opcode_counts(module: int) -> memoryview:
    """The next call overwrites it. Right after a pass, sending an array would take longer than counting does."""
    _count(module)
    return _opcodes


def read_autophase(module: int) -> memoryview:
    _count(module)
    return _features
