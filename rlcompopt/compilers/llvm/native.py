"""LLVM's IR as compiled functions read it, with handles as integers. Workers only.

Most of it goes through the C API. What is asked of every instruction and operand is read from LLVM's objects
instead, which the tests hold against the C API. A major release of LLVM keeps their layout.
"""

import ctypes

from rlcompopt.compilers.llvm.capi import IS_LLVM_10, api, library

# isort: split
import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.llvm.machine_code import Compiled, Deferred, externals

compiled = Compiled


def bind(name: str, signature: str, on_llvm_10: str = "") -> Deferred:
    # Under a name of ours, since the code is linked by an LLVM of llvmlite's own.
    symbol = f"rlcompopt_{name}"
    function = getattr(library, "LLVM" + (on_llvm_10 if on_llvm_10 and IS_LLVM_10 else name))
    externals[symbol] = ctypes.cast(function, ctypes.c_void_p).value or 0
    return Deferred("c_function", symbol, signature)


first_function = bind("GetFirstFunction", "pp")
next_function = bind("GetNextFunction", "pp")
first_block = bind("GetFirstBasicBlock", "pp")
successor_count = bind("GetNumSuccessors", "ip")
successor_at = bind("GetSuccessor", "ppi")
# LLVM 10 has a switch's cases among its operands, so the stand-in is never called.
switch_case_at = bind("GetSwitchCaseValue", "ppi", on_llvm_10="GetOperand")
user_of = bind("GetUser", "pp")
linkage_of = bind("GetLinkage", "ip")
intrinsic_id = bind("GetIntrinsicID", "ip")
is_constant_global = bind("IsGlobalConstant", "ip")
is_null = bind("IsNull", "ip")
signed_value = bind("ConstIntGetSExtValue", "pp")
type_kind = bind("GetTypeKind", "ip")
element_type = bind("GetElementType", "pp")
member_count = bind("CountStructElementTypes", "ip")
member_at = bind("StructGetTypeAtIndex", "ppi")
allocated_type = bind("GetAllocatedType", "pp")
indexed_type = bind("GetGEPSourceElementType", "pp", on_llvm_10="TypeOf")

# LLVMValueKind
ARGUMENT, BLOCK, FUNCTION, GLOBAL_VARIABLE, CONSTANT_EXPRESSION = 0, 1, 5, 8, 10
UNDEF, CONSTANT_INT, CONSTANT_FLOAT, METADATA, INSTRUCTION, POISON = 14, 18, 19, 22, 24, 25
# LLVMTypeKind
VOID, FLOAT, DOUBLE, INTEGER, STRUCT, ARRAY, POINTER, VECTOR = 0, 2, 3, 8, 10, 11, 12, 13
# LLVMLinkage
AVAILABLE_EXTERNALLY, LINKONCE_ANY, LINKONCE_ODR, INTERNAL, PRIVATE = 1, 2, 3, 8, 9

# Offsets in a Value: its class, the word with its number of operands, its type, and its first use.
_CLASS, _OPERANDS, _TYPE, _USES = (16, 20, 0, 8) if IS_LLVM_10 else (0, 4, 8, 16)
_OPERAND_COUNT = (1 << (28 if IS_LLVM_10 else 27)) - 1
# Operands lie before their instruction, or with this bit behind a pointer that does.
_HUNG_OFF = 1 << 30
_USE_BYTES, _NEXT_USE = 24 if IS_LLVM_10 else 32, 8
# Instructions and blocks are in circular lists, whose links point at other links.
_LINK, _NEXT, _BLOCK_OF = 24, 32, 40
_INSTRUCTIONS, _FUNCTION_OF, _BLOCKS = (40, 56, 72) if IS_LLVM_10 else (48, 72, 72)
_LAST_CONSTANT, _FIRST_INSTRUCTION, _CLASSES = (16, 25, 92) if IS_LLVM_10 else (21, 30, 98)
# In a Type: its class in the low byte, and above that an integer's width.
_TYPE_WORD, _VOID_CLASS = 8, 0 if IS_LLVM_10 else 7
# In a ConstantInt: up to 64 bits or a pointer to more, and their number.
_BITS, _WIDTH = 24, 32
_CACHE_LINE = 64

_byte_at, _int_at, _pointer_at = (Deferred("memory_read", bits) for bits in (8, 32, 64))
_prefetch = Deferred("prefetch")


def _by_class(name: str, first: int) -> NDArray[np.uint8]:
    """What the C API, which looks at nothing else, answers for a value of each class."""
    value, answers = ctypes.create_string_buffer(64), np.zeros(256, np.uint8)
    for number in range(first, _CLASSES):
        value[_CLASS] = bytes([number])
        answers[number] = getattr(api, name)(value)
    return answers


_KINDS, _OPCODES = _by_class("GetValueKind", 0), _by_class("GetInstructionOpcode", _FIRST_INSTRUCTION)


@compiled
def _linked(link: int, end: int) -> int:
    return 0 if link == end else link - _LINK


@compiled
def function_of(block: int) -> int:
    return _pointer_at(block + _FUNCTION_OF)


@compiled
def next_block(block: int) -> int:
    return _linked(_pointer_at(block + _NEXT), function_of(block) + _BLOCKS)


@compiled
def first_instruction(block: int) -> int:
    return _linked(_pointer_at(block + _INSTRUCTIONS + 8), block + _INSTRUCTIONS)


@compiled
def terminator_of(block: int) -> int:
    # A build of LLVM with assertions keeps a flag in the low bits of this link.
    return _linked(_pointer_at(block + _INSTRUCTIONS) & ~7, block + _INSTRUCTIONS)


@compiled
def next_instruction(instruction: int) -> int:
    return _linked(_pointer_at(instruction + _NEXT), _pointer_at(instruction + _BLOCK_OF) + _INSTRUCTIONS)


@compiled
def opcode_of(instruction: int) -> int:
    return np.int64(_OPCODES[_byte_at(instruction + _CLASS)])  # type: ignore[return-value]


@compiled
def value_kind(value: int) -> int:
    return np.int64(_KINDS[_byte_at(value + _CLASS)])  # type: ignore[return-value]


@compiled
def is_constant(value: int) -> bool:
    return _byte_at(value + _CLASS) <= _LAST_CONSTANT


@compiled
def operand_count(user: int) -> int:
    return _int_at(user + _OPERANDS) & _OPERAND_COUNT


@compiled
def operand_at(user: int, position: int) -> int:
    is_apart = _int_at(user + _OPERANDS) & _HUNG_OFF
    first = _pointer_at(user - 8) if is_apart else user - _USE_BYTES * operand_count(user)
    return _pointer_at(first + _USE_BYTES * position)


@compiled
def first_use(value: int) -> int:
    return _pointer_at(value + _USES)


@compiled
def next_use(use: int) -> int:
    return _pointer_at(use + _NEXT_USE)


@compiled
def type_of(value: int) -> int:
    return _pointer_at(value + _TYPE)


@compiled
def has_result(instruction: int) -> bool:
    return _byte_at(type_of(instruction) + _TYPE_WORD) != _VOID_CLASS


@compiled
def integer_width(integer_type: int) -> int:
    return _int_at(integer_type + _TYPE_WORD) >> 8


@compiled
def constant_width(integer: int) -> int:
    return _int_at(integer + _WIDTH)


@compiled
def integer_word(integer: int, index: int) -> int:
    """64 bits of a constant, from the lowest. The C API gives only the first."""
    words = integer + _BITS if constant_width(integer) <= 64 else _pointer_at(integer + _BITS)
    return _pointer_at(words + 8 * index)


@compiled
def prefetch_block(block: int) -> None:
    _prefetch(block + _NEXT)
    _prefetch(block + _FUNCTION_OF)


@compiled
def prefetch_instruction(instruction: int, with_operands: bool) -> None:
    _prefetch(instruction + _NEXT)
    if with_operands:
        _prefetch(instruction + _NEXT - _CACHE_LINE)
        _prefetch(instruction + _NEXT - 2 * _CACHE_LINE)
