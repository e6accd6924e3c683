"""What envs/compilergym.toml defines."""

import platform
import sys
import tomllib
from functools import cache
from pathlib import Path

import msgspec

from rlcompopt.compilers.toolchain import conda_toolchain
from rlcompopt.errors import ToolchainError
from rlcompopt.paths import resource


class Definition(msgspec.Struct, frozen=True):
    toolchain: str
    llvm: str
    packages: list[str]
    corpus_flags: tuple[tuple[str, ...], ...]
    oz_outline: tuple[str, ...]
    unsafe_passes: tuple[str, ...]
    loop_passes: tuple[str, ...]
    passes: tuple[str, ...]


@cache
def definition() -> Definition:
    return msgspec.convert(tomllib.loads(resource("envs", "compilergym.toml").read_text()), Definition)


def llvm_prefix() -> Path:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise ToolchainError(
            f"CompilerGym's LLVM 10 runs only on Linux x86-64, and this is {sys.platform} {platform.machine()}"
        )
    return conda_toolchain(definition().llvm, definition().packages)


def library() -> Path:
    return llvm_prefix() / "lib" / "libLLVM-10.so"
