"""What envs/llvm.toml defines: the toolchain pin and the passes."""

import os
import tomllib
from functools import cache
from pathlib import Path

import msgspec

from rlcompopt.compilers.toolchain import conda_toolchain
from rlcompopt.errors import ToolchainError
from rlcompopt.paths import resource


class Pass(msgspec.Struct, frozen=True):
    """Text for LLVM's pass builder, and command-line options that hold while it runs."""

    pipeline: str
    options: tuple[str, ...] = ()


class Variant(msgspec.Struct, frozen=True):
    base: str
    options: tuple[str, ...]


class Safeguards(msgspec.Struct, frozen=True):
    options: tuple[str, ...]
    # By the name of a pass.
    skip_patterns: dict[str, str]


class Definition(msgspec.Struct, frozen=True):
    version: str
    packages: list[str]
    oz_outline: tuple[str, ...]
    module_passes: tuple[str, ...]
    passes: dict[str, str | Variant]
    stages: dict[str, str | Variant]
    unsafe_passes: dict[str, str | Variant]
    generator_options: dict[str, str]
    first_generator_options: dict[str, tuple[str, ...]]
    safeguards: Safeguards

    def spelling(self, name: str) -> Pass:
        entry = (self.passes | self.stages | self.unsafe_passes)[name]
        if isinstance(entry, Variant):
            return Pass(self.spelling(entry.base).pipeline, entry.options)
        # Long pipelines are written over several lines, and LLVM takes no white space.
        return Pass("".join(entry.split()))

    @property
    def major(self) -> str:
        return self.version.partition(".")[0]

    @property
    def toolchain(self) -> str:
        return f"llvm-{self.version}"


@cache
def definition() -> Definition:
    return msgspec.convert(tomllib.loads(resource("envs", "llvm.toml").read_text()), Definition)


def own_prefix() -> Path | None:
    own = os.environ.get("RLCOMPOPT_LLVM")
    return Path(own).expanduser().absolute() if own else None


@cache
def _check_version(own: Path) -> Path:
    """Plans, the bitcode's format and the structures that workers read from memory are those of one major version."""
    import subprocess

    major = definition().major
    clang = _first_existing("clang", own / "bin", f"clang-{major}", "clang")
    version = subprocess.run([clang, "-dumpversion"], capture_output=True, text=True).stdout.strip()
    if version.partition(".")[0] != major:
        raise ToolchainError(
            f"RLCOMPOPT_LLVM must name an LLVM {major}, but {clang} has version {version or 'unknown'}"
        )
    return own


def prefix() -> Path:
    if own := own_prefix():
        return _check_version(own)
    pin = definition()
    return conda_toolchain(
        pin.toolchain,
        [f"{package}=={pin.version}" for package in pin.packages],
        f"RLCOMPOPT_LLVM points at an LLVM {pin.major} of your own.",
    )


def _first_existing(what: str, folder: Path, *patterns: str) -> Path:
    for pattern in patterns:
        for path in sorted(folder.glob(pattern)):
            return path
    raise ToolchainError(f"{folder} has no {what} of LLVM {definition().major}")


def tool(name: str) -> Path:
    return _first_existing(name, prefix() / "bin", f"{name}-{definition().major}", name)


def library() -> Path:
    major = definition().major
    return _first_existing("libLLVM", prefix(), f"lib*/libLLVM.so.{major}*", f"lib*/libLLVM-{major}.so")
