"""Compilers behind one interface. Everything above this package is written once for all of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rlcompopt.errors import require_choice

if TYPE_CHECKING:
    from rlcompopt.compilers.base import Compiler
    from rlcompopt.compilers.workers.client import Limits

COMPILERS = ("llvm", "compilergym")


def get_compiler(name: str = "llvm", *, unsafe_passes: bool = False, limits: Limits | None = None) -> Compiler:
    require_choice("compiler", name, COMPILERS)
    from rlcompopt.compilers.compilergym.compiler import CompilerGymCompiler
    from rlcompopt.compilers.llvm.compiler import LlvmCompiler
    from rlcompopt.compilers.workers.client import Limits

    return (LlvmCompiler if name == "llvm" else CompilerGymCompiler)(unsafe_passes, limits or Limits())
