"""Temporary attributes that keep LLVM's passes away from some functions. Workers only."""

from collections.abc import Iterator, Set
from contextlib import contextmanager

from rlcompopt.compilers.llvm.capi import api
from rlcompopt.compilers.llvm.module import Module
from rlcompopt.compilers.llvm.settings import FUNCTION_ITSELF

_ADDED_MARKER = b"rlcompopt-added-"
_DISABLING_ATTRIBUTES = (b"optnone", b"noinline")
_MERGE_CLASS = b"rlcompopt-merge-class"
_EXTERNAL, _WEAK_ODR = 0, 6
# linkonce_odr, weak_odr, internal and private: every definition that a call can reach is equivalent.
_MERGEABLE_LINKAGES = (3, 6, 8, 9)


def _get_kind(name: bytes) -> int:
    return api.GetEnumAttributeKindForName(name, len(name))


def _has_attribute(function: int, name: bytes) -> bool:
    return bool(api.GetEnumAttributeAtIndex(function, FUNCTION_ITSELF, _get_kind(name)))


def _has_string_attribute(function: int, key: bytes) -> bool:
    return bool(api.GetStringAttributeAtIndex(function, FUNCTION_ITSELF, key, len(key)))


@contextmanager
def disable_optimization(module: Module, names: Set[str]) -> Iterator[None]:
    """Within the block, passes neither change nor inline the functions in `names`."""
    context = api.GetModuleContext(module.address)
    for name, function in module.functions() if names else ():
        if name in names and not _has_attribute(function, b"alwaysinline"):
            for attribute in _DISABLING_ATTRIBUTES:
                if not _has_attribute(function, attribute):
                    handle = api.CreateEnumAttribute(context, _get_kind(attribute), 0)
                    api.AddAttributeAtIndex(function, FUNCTION_ITSELF, handle)
                    # A marker survives a pass that replaces or clones the function.
                    api.AddTargetDependentFunctionAttr(function, _ADDED_MARKER + attribute, b"")
    yield
    for _, function in module.functions() if names else ():
        for attribute in _DISABLING_ATTRIBUTES:
            if _has_string_attribute(function, marker := _ADDED_MARKER + attribute):
                api.RemoveEnumAttributeAtIndex(function, FUNCTION_ITSELF, _get_kind(attribute))
                api.RemoveStringAttributeAtIndex(function, FUNCTION_ITSELF, marker, len(marker))


@contextmanager
def hide_preemptible_definitions(module: Module) -> Iterator[None]:
    """Within the block, no pass derives a fact, such as a constant result, from a function that can be interposed."""
    flags = {key for key in (b"PIC Level", b"PIE Level") if api.GetModuleFlag(module.address, key, len(key))}
    functions = module.functions() if flags == {b"PIC Level"} else []
    names = {
        name
        for name, function in functions
        if api.GetLinkage(function) == _EXTERNAL and not api.GetVisibility(function)
    }

    def set_linkage(linkage: int) -> None:
        for name, function in module.functions() if names else ():
            if name in names:
                api.SetLinkage(function, linkage)

    # Such a function can still be inlined, where clang inlines it.
    set_linkage(_WEAK_ODR)
    yield
    set_linkage(_EXTERNAL)


def _is_mergeable(function: int) -> bool:
    """mergefunc makes a function that must keep its symbol or its address call the other.

    That call can be interposed, and is wrong for a handler that does not return as ordinary functions do.
    """
    is_handler = _has_attribute(function, b"naked") or _has_string_attribute(function, b"interrupt")
    return api.GetLinkage(function) in _MERGEABLE_LINKAGES and bool(api.GetUnnamedAddress(function)) and not is_handler


@contextmanager
def restrict_merging(module: Module) -> Iterator[None]:
    """Within the block, mergefunc finds no equal for a function that is unsafe to merge."""
    for index, (_, function) in enumerate(module.functions()):
        # mergefunc does not compare alignments.
        key = f"align {api.GetAlignment(function)}" if _is_mergeable(function) else f"function {index}"
        api.AddTargetDependentFunctionAttr(function, _MERGE_CLASS, key.encode())
    yield
    for _, function in module.functions():
        api.RemoveStringAttributeAtIndex(function, FUNCTION_ITSELF, _MERGE_CLASS, len(_MERGE_CLASS))
