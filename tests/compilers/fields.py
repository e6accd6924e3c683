"""A worker's state for test_readers.py, with compiled functions of its own."""

from rlcompopt.compilers.llvm import native as n

# isort: split
import numpy as np

from rlcompopt.compilers.llvm.module import Module

c_next_block, c_first, c_next, c_terminator, c_type, c_first_use, c_next_use, c_function = (
    n.bind(name, "pp")
    for name in (
        *("GetNextBasicBlock", "GetFirstInstruction", "GetNextInstruction", "GetBasicBlockTerminator"),
        *("TypeOf", "GetFirstUse", "GetNextUse", "GetBasicBlockParent"),
    )
)
c_opcode, c_kind, c_is_constant, c_operands, c_width = (
    n.bind(name, "ip")
    for name in ("GetInstructionOpcode", "GetValueKind", "IsConstant", "GetNumOperands", "GetIntTypeWidth")
)
c_operand = n.bind("GetOperand", "ppi")


@n.compiled
def _value_agrees(value):
    kind, use = n.type_kind(c_type(value)), c_first_use(value)
    return (
        (n.value_kind(value), n.type_of(value), n.first_use(value)) == (c_kind(value), c_type(value), use)
        and n.is_constant(value) == bool(c_is_constant(value))
        and n.has_result(value) == (kind != n.VOID)
        and (kind != n.INTEGER or n.integer_width(c_type(value)) == c_width(c_type(value)))
        and (not use or n.next_use(use) == c_next_use(use))
    )


@n.compiled
def _compare(module, tally):
    function = n.first_function(module)
    while function:
        block = n.first_block(function)
        while block:
            ours = n.next_block(block), n.first_instruction(block), n.terminator_of(block), n.function_of(block)
            tally[int(ours == (c_next_block(block), c_first(block), c_terminator(block), c_function(block)))] += 1
            each = c_first(block)
            while each:
                read = n.next_instruction(each), n.opcode_of(each), n.operand_count(each)
                tally[int(read == (c_next(each), c_opcode(each), c_operands(each)) and _value_agrees(each))] += 1
                for position in range(c_operands(each)):
                    value = c_operand(each, position)
                    tally[int(n.operand_at(each, position) == value and _value_agrees(value))] += 1
                each = c_next(each)
            block = c_next_block(block)
        function = n.next_function(function)


@n.compiled
def _raises(number):
    assert number


class State:
    def compare(self, bitcode):
        """How many fields differ from what the C API gives, and how many agree."""
        tally = np.zeros(2, np.int64)
        with Module(bitcode) as module:
            _compare(module.address, tally)
        return tally

    def call_what_raises(self):
        _raises(1)
