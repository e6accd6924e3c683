"""Facts that are read from a module's text. A regular expression is faster than walking the IR from Python."""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping

_NAME = r'@([-\w$.]+|"[^"]*")'
_DEFINITION = re.compile(rf"^define [^@\n]*{_NAME}.*\n(?:(?!}}$).*\n)*", re.MULTILINE)
_ATTRIBUTE_GROUP = re.compile(r"^attributes (#\d+) = (.*)", re.MULTILINE)
_FLOAT = re.compile(r" -?(\d\.\d+e[+-]\d+|0x[0-9A-F]{16}|0x[KLM][0-9A-F]+)\b")
# The product of two such significands is exact in every type from float up.
_SHORT_SIGNIFICAND_BITS = 12


# By function: the significands of the floating-point constants, in it and its callees, whose products are rounded.
type FloatConstants = dict[str, frozenset[str]]


def _unquote(name: str) -> str:
    escaped = name.strip('"').encode()
    return re.sub(rb"\\(\w\w)", lambda match: bytes.fromhex(match[1].decode()), escaped).decode(errors="replace")


def split_functions(module_text: str) -> dict[str, str]:
    """The text of each function with a body, followed by the attribute groups that it and its calls use."""
    groups = dict(_ATTRIBUTE_GROUP.findall(module_text))
    return {
        _unquote(match[1]): "\n".join([match[0], *(groups.get(key, "") for key in {*re.findall(r"#\d+", match[0])})])
        for match in _DEFINITION.finditer(module_text)
    }


def _find_references(function_text: str) -> set[str]:
    return {*map(_unquote, {*re.findall(_NAME, function_text)})}


def find_callee_closure(functions: Mapping[str, str], roots: Iterable[str]) -> set[str]:
    """The members of `roots` that are in `functions`, and every function that they refer to, transitively."""
    closure: set[str] = set()
    pending = list(roots)
    while pending:
        if (name := pending.pop()) in functions and name not in closure:
            closure.add(name)
            pending += _find_references(functions[name])
    return closure


def _find_long_significands(text: str) -> frozenset[str]:
    """Passes negate constants and scale them by powers of two, so sign and exponent are ignored."""
    significands = set()
    for literal in {*_FLOAT.findall(text)}:
        if literal[2] in "KLM":
            significands.add(literal)
            continue
        value = struct.unpack(">d", bytes.fromhex(literal[2:]))[0] if literal[1] == "x" else float(literal)
        significand = abs(math.frexp(value)[0])
        if math.isfinite(value) and not (significand * 2**_SHORT_SIGNIFICAND_BITS).is_integer():
            significands.add(significand.hex())
    return frozenset(significands)


def read_float_constants(module_text: str) -> FloatConstants:
    """A function's constants include those of its callees, so inlining does not change them."""
    functions = split_functions(module_text)
    callers = defaultdict(list)
    for name, text in functions.items():
        for callee in _find_references(text):
            callers[callee].append(name)
    constants = {name: _find_long_significands(text) for name, text in functions.items()}
    pending = [name for name in functions if constants[name]]
    while pending:
        callee = pending.pop()
        for caller in callers[callee]:
            if not constants[callee] <= constants[caller]:
                constants[caller] |= constants[callee]
                pending.append(caller)
    return constants
