"""Set how the code generator treats one function. Workers only."""

from collections.abc import Mapping
from ctypes import byref, c_uint, string_at

from rlcompopt.compilers.llvm.capi import api
from rlcompopt.compilers.llvm.ir_text import split_functions
from rlcompopt.compilers.llvm.module import Module
from rlcompopt.compilers.llvm.plan import FRAME_POINTER, NO_MINSIZE, Passes
from rlcompopt.compilers.program import Target

FUNCTION_ITSELF = -1
_FRAME_POINTER = b"frame-pointer"
# C, fast and cold. Other conventions may pass a value in the frame pointer's register.
_ORDINARY_CONVENTIONS = (0, 8, 9)


def _with_inline_assembly(module: Module) -> set[int]:
    texts = split_functions(module.text())
    return {function for name, function in module.functions() if " asm " in texts.get(name, " asm ")}


def _is_left_open(function: int) -> bool:
    given = api.GetStringAttributeAtIndex(function, FUNCTION_ITSELF, _FRAME_POINTER, len(_FRAME_POINTER))
    length = c_uint()
    is_unset = not given or string_at(api.GetStringAttributeValue(given, byref(length)), length.value) == b"none"
    return is_unset and api.GetFunctionCallConv(function) in _ORDINARY_CONVENTIONS


def apply_settings(module: Module, target: Target, settings: Mapping[int, Passes]) -> None:
    """`settings` are by the handle of each function."""
    framed = {function for function, own in settings.items() if FRAME_POINTER in own and _is_left_open(function)}
    if framed and not target.omit_frame_pointer:
        # Assembly may need that register, or count on the layout of the stack.
        for function in framed - _with_inline_assembly(module):
            api.AddTargetDependentFunctionAttr(function, _FRAME_POINTER, b"non-leaf")
    for function, own in settings.items():
        if NO_MINSIZE in own:
            api.RemoveEnumAttributeAtIndex(function, FUNCTION_ITSELF, api.GetEnumAttributeKindForName(b"minsize", 7))
