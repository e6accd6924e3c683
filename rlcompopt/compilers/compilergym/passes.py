"""What CompilerGym's service does to a module, with the same release of LLVM. Workers only.

benchmarks/agreement.py and the tests compare the IR after every step with the service's.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_size_t, c_void_p
from functools import cache
from typing import Any

from rlcompopt.compilers.llvm.capi import api, library

# isort: split
from rlcompopt.compilers.compilergym import by_function
from rlcompopt.compilers.compilergym.definition import definition
from rlcompopt.compilers.llvm.module import Module
from rlcompopt.errors import CompilerFailure

_LIBRARIES = (
    *("Core", "Analysis", "TransformUtils", "ScalarOpts", "InstCombine", "AggressiveInstCombiner", "IPO"),
    *("Vectorization", "Instrumentation", "Target"),
)
# Where LLVM 10's PassInfo keeps the function that makes the pass.
_CONSTRUCTOR_OFFSET = 72
# Where a Pass keeps its kind. Passes over regions, loops and functions come first.
_KIND_OFFSET, _FUNCTION_KIND = 24, 2
_LOOP_PASSES = frozenset(definition().loop_passes)
# Above the size of a Triple and of a TargetLibraryInfoImpl.
_OBJECT_BYTES = 1024
_TWINE_EMPTY, _TWINE_C_STRING = 1, 3
_OZ_LEVEL, _OZ_SIZE_LEVEL, _OZ_INLINE_THRESHOLD = 2, 2, 5


class _Twine(ctypes.Structure):
    _fields_ = (("left", c_char_p), ("right", c_char_p), ("kinds", ctypes.c_uint8 * 2))


def _function(symbol: str, result: type | None, *arguments: type) -> Callable[..., Any]:
    return ctypes.CFUNCTYPE(result, *arguments)((symbol, library))


# What the C API lacks.
_find_pass = _function("_ZNK4llvm12PassRegistry11getPassInfoENS_9StringRefE", c_void_p, c_void_p, c_char_p, c_size_t)
_add_pass = _function("_ZN4llvm6legacy11PassManager3addEPNS_4PassE", None, c_void_p, c_void_p)
_erase_metadata = _function("_ZN4llvm6Module18eraseNamedMetadataEPNS_11NamedMDNodeE", None, c_void_p, c_void_p)
_make_triple = _function("_ZN4llvm6TripleC1ERKNS_5TwineE", None, c_void_p, c_void_p)
_make_library_info = _function("_ZN4llvm21TargetLibraryInfoImplC1ERKNS_6TripleE", None, c_void_p, c_void_p)

_registry = _function("LLVMGetGlobalPassRegistry", c_void_p)()
for _part in _LIBRARIES:
    _function(f"LLVMInitialize{_part}", None, c_void_p)(_registry)
_function("_ZN4llvm20initializeCoroutinesERNS_12PassRegistryE", None, c_void_p)(_registry)


@cache
def _constructor(name: str) -> Callable[..., Any]:
    """The C API makes only some passes. The registry behind `opt` has all, under the service's names."""
    info = _find_pass(_registry, name[1:].encode(), len(name) - 1)
    if not info:
        raise CompilerFailure(f"LLVM 10 has no pass {name}")
    return ctypes.CFUNCTYPE(c_void_p)(c_void_p.from_address(info + _CONSTRUCTOR_OFFSET).value or 0)


@cache
def _library_info(triple: bytes) -> ctypes.Array[ctypes.c_char]:
    """Which library functions the target has."""
    parsed, info = (ctypes.create_string_buffer(_OBJECT_BYTES) for _ in range(2))
    _make_triple(parsed, ctypes.byref(_Twine(triple, None, (_TWINE_C_STRING, _TWINE_EMPTY))))
    _make_library_info(info, parsed)
    return info


def opened(bitcode: bytes) -> Module:
    """Names of values stay, since passes and the IR observation see them."""
    return Module(bitcode, b"-", keep_names=True)


def stripped(bitcode: bytes) -> Module:
    """Without the file's name, debug information and named metadata."""
    module = opened(bitcode)
    api.SetSourceFileName(module.address, b"-", 1)
    api.StripModuleDebugInfo(module.address)
    while node := api.GetFirstNamedMetadata(module.address):
        _erase_metadata(module.address, node)
    return module


def first_state(bitcode: bytes) -> bytes:
    """An episode starts from the stripped program written out again, which reorders its use lists."""
    with stripped(bitcode) as module:
        return module.bitcode()


def run(module: Module, name: str, verify: bool = False) -> bool:
    """Returns whether LLVM says that the pass changed something. Some, such as -mergereturn, fail to."""
    made = _constructor(name)()
    by_functions = ctypes.c_int.from_address(made + _KIND_OFFSET).value <= _FUNCTION_KIND
    manager = api.CreateFunctionPassManagerForModule(module.address) if by_functions else api.CreatePassManager()
    api.AddTargetLibraryInfo(_library_info(api.GetTarget(module.address)), manager)
    _add_pass(manager, made)
    if by_functions:
        around = api.InitializeFunctionPassManager(manager)
        outcome = by_function.run(module.address, manager, name in _LOOP_PASSES, verify)
        around |= api.FinalizeFunctionPassManager(manager)
    else:
        around, outcome = api.RunPassManager(manager, module.address), by_function.UNCHANGED
    api.DisposePassManager(manager)
    if verify and (around or outcome == by_function.BROKEN):
        module.verify()
    return bool(around) or outcome != by_function.UNCHANGED


def run_oz(module: Module) -> None:
    """Unlike `opt -Oz`, this knows no target and runs function passes last."""
    # The service optimises a clone, whose use lists are in another order. The context frees both.
    copy = module.address = api.CloneModule(module.address)
    builder = api.PassManagerBuilderCreate()
    api.PassManagerBuilderSetOptLevel(builder, _OZ_LEVEL)
    api.PassManagerBuilderSetSizeLevel(builder, _OZ_SIZE_LEVEL)
    api.PassManagerBuilderUseInlinerWithThreshold(builder, _OZ_INLINE_THRESHOLD)
    for_module, for_functions = api.CreatePassManager(), api.CreateFunctionPassManagerForModule(copy)
    api.PassManagerBuilderPopulateFunctionPassManager(builder, for_functions)
    api.PassManagerBuilderPopulateModulePassManager(builder, for_module)
    api.RunPassManager(for_module, copy)
    api.InitializeFunctionPassManager(for_functions)
    function = api.GetFirstFunction(copy)
    while function:
        api.RunFunctionPassManager(for_functions, function)
        function = api.GetNextFunction(function)
    api.FinalizeFunctionPassManager(for_functions)
    api.PassManagerBuilderDispose(builder)
    api.DisposePassManager(for_functions)
    api.DisposePassManager(for_module)
