"""What a worker does for the two stages of a plan, and to measure their result. Workers only."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import xxhash

from rlcompopt.compilers.llvm.capi import api, take_message

# isort: split
from rlcompopt.compilers.elf import GROUP_PREFIX
from rlcompopt.compilers.llvm.definition import Pass
from rlcompopt.compilers.llvm.function_attributes import disable_optimization
from rlcompopt.compilers.llvm.ir_text import find_callee_closure, split_functions
from rlcompopt.compilers.llvm.module import Module
from rlcompopt.compilers.llvm.plan import Passes
from rlcompopt.compilers.llvm.settings import FUNCTION_ITSELF, apply_settings
from rlcompopt.compilers.program import Target

# These replace the inliner's estimate and nothing else. alwaysinline would also skip its checks that inlining is
# allowed: of a weak function, or across target features. The threshold keeps a chain of callees from exploding.
_INLINE, _KEEP = (b"function-inline-threshold", b"1500"), (b"function-inline-cost", b"1000000")
_EXTERNAL, _AVAILABLE_EXTERNALLY, _PRIVATE = 0, 1, 9
# What differs between two checkouts of the same code: paths, and strings, which may hold __FILE__.
_NOT_CODE = re.compile(r"^(; ModuleID|source_filename|@\.str[.0-9]* =).*$", re.MULTILINE)

# A pipeline, its options, and a pattern for the text of functions that it skips.
Step = tuple[str, list[str], str]
# Steps, settings, and the names of the functions that get them. None is all that no group names.
Group = tuple[list[Step], Passes, list[str] | None]


@contextmanager
def inlining_decided(module: Module, inlining: Mapping[str, bool]) -> Iterator[None]:
    for name, function in module.functions():
        if name in inlining:
            api.AddTargetDependentFunctionAttr(function, *(_INLINE if inlining[name] else _KEEP))
    yield
    for _, function in module.functions() if inlining else ():
        for key, _ in (_INLINE, _KEEP):
            api.RemoveStringAttributeAtIndex(function, FUNCTION_ITSELF, key, len(key))


def _matches(pattern: str, function: int) -> bool:
    return bool(pattern and re.search(pattern, take_message(api.PrintValueToString(function))))


def run_on_functions(module: Module, target: Target, groups: Sequence[Group]) -> None:
    group_of = {name: index for index, (*_, names) in enumerate(groups) for name in names or ()}
    others = [names for *_, names in groups].index(None)
    members: list[list[int]] = [[] for _ in groups]
    for name, function in module.functions():
        members[group_of.get(name, others)].append(function)
    settings: dict[int, Passes] = {}
    for (steps, own, _), functions in zip(groups, members, strict=True):
        for pipeline, options, skip_pattern in steps if functions else ():
            selected = [function for function in functions if not _matches(skip_pattern, function)]
            module.run(Pass(pipeline, tuple(options)), target, selected)
        settings |= dict.fromkeys(functions, own)
    apply_settings(module, target, settings)


def run_clang_pipeline(module: Module, target: Target, pipeline: str, pinned: Sequence[str]) -> None:
    """Run `pipeline` on the functions in `pinned` and on all that they call, and on no others."""
    functions = split_functions(module.text())
    with disable_optimization(module, functions.keys() - find_callee_closure(functions, pinned)):
        module.run(Pass(pipeline), target)


def group_functions(module: Module) -> list[str]:
    """Give each function sections of its own, so that it can be measured. Returns the functions' names."""
    module.verify()
    functions = module.functions()
    for number, (_, function) in enumerate(functions):
        api.SetComdat(function, api.GetOrInsertComdat(module.address, f"{GROUP_PREFIX}{number}".encode()))
    return [name for name, _ in functions]


def isolate(module: Module, target: Target, name: str) -> None:
    """Leave the code of one function only. Constants stay readable, and take no bytes."""

    def disown(value: int) -> None:
        api.SetComdat(value, None)
        api.SetLinkage(value, _AVAILABLE_EXTERNALLY)

    for _, alias in module.definitions("GlobalAlias"):
        api.SetLinkage(alias, _PRIVATE)
    for found, function in module.functions():
        disown(function)
        if found == name:
            api.SetLinkage(function, _EXTERNAL)
    module.run(Pass("elim-avail-extern"), target)
    for found, variable in list(module.definitions("Global")):
        (api.DeleteGlobal if found.startswith("llvm.") else disown)(variable)
    module.run(Pass("globaldce"), target)


def code_digest(module: Module) -> str:
    """The same for the same code in another folder. The module is of no use afterwards."""
    api.StripModuleDebugInfo(module.address)
    return xxhash.xxh3_64_hexdigest(_NOT_CODE.sub("", module.text()).encode())
