"""The typed program graph, and the vocabularies of the other observations."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# At the numbers that LLVM's C API gives them. Stored models depend on every position in this file.
OPCODES = (
    *("unknown", "ret", "br", "switch", "indirectbr", "invoke", "unused", "unreachable", "add", "fadd"),
    *("sub", "fsub", "mul", "fmul", "udiv", "sdiv", "fdiv", "urem", "srem", "frem"),
    *("shl", "lshr", "ashr", "and", "or", "xor", "alloca", "load", "store", "getelementptr"),
    *("trunc", "zext", "sext", "fptoui", "fptosi", "uitofp", "sitofp", "fptrunc", "fpext", "ptrtoint"),
    *("inttoptr", "bitcast", "icmp", "fcmp", "phi", "call", "select", "userop1", "userop2", "va_arg"),
    *("extractelement", "insertelement", "shufflevector", "extractvalue", "insertvalue"),
    *("fence", "cmpxchg", "atomicrmw", "resume", "landingpad"),
    *("addrspacecast", "cleanupret", "catchret", "catchpad", "cleanuppad"),
    *("catchswitch", "fneg", "callbr", "freeze", "ptrtoaddr"),
)
TOKENS = (
    *OPCODES,
    *("variable", "argument"),
    *("constant.zero", "constant.one", "constant.small", "constant.large", "constant.float"),
    *("constant.undefined", "constant.expression", "constant.other", "global.constant", "global.mutable"),
    *("function.exported", "function.local", "function.shared", "function.inlinable"),
    *("function.declared", "function.intrinsic"),
    *("type.i1", "type.i8", "type.i16", "type.i32", "type.i64", "type.integer", "type.float", "type.double"),
    *("type.pointer", "type.struct", "type.array", "type.vector", "type.other"),
)
EDGE_KINDS = ("control", "data", "call", "type")
CONTROL, DATA, CALL, TYPE = range(len(EDGE_KINDS))

# Raise it when a reader gives something else for the same module, so that cached observations are read again.
READERS_VERSION = 2

AUTOPHASE_SIZE = 56
AUTOPHASE_INSTRUCTIONS = 51
# Of each array in the observations that models read.
COLUMNS = {"graph": (3, 2, 2), "autophase": (AUTOPHASE_SIZE,)}


class Graph(NamedTuple):
    """The fields of Gymnasium's GraphInstance.

    nodes       (N, 3): token, function, block. Both count from 1, and are 0 outside any.
    edges       (E, 2): kind, position of the operand, successor or member.
    edge_links  (E, 2): source node, target node.
    """

    nodes: NDArray[np.int32]
    edges: NDArray[np.int32]
    edge_links: NDArray[np.int32]
