"""Random programs, each made again from its seed."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.clang import run_tool
from rlcompopt.compilers.packages import compiler_gym_files
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.kernels import kernel_source

# Each writes a file into a folder, and returns its name and the flags that it needs.
Writer = Callable[[Compiler, int, Path], tuple[str, list[str]]]


def write_csmith(seed: int, folder: Path, options: Sequence[str] = ()) -> tuple[str, list[str]]:
    home = compiler_gym_files() / "third_party" / "csmith" / "csmith"
    arguments = ["--seed", str(seed), *options, "-o", "csmith.c"]
    run_tool(home / "bin" / "csmith", arguments, f"seed {seed}", directory=folder)
    return "csmith.c", [f"-I{home / 'include' / 'csmith-2.3.0'}"]


def _csmith(_: Compiler, seed: int, folder: Path) -> tuple[str, list[str]]:
    return write_csmith(seed, folder)


def _llvm_stress(compiler: Compiler, seed: int, folder: Path) -> tuple[str, list[str]]:
    run_tool(compiler.tool("llvm-stress"), [f"-seed={seed}", "-o", "stress.ll"], f"seed {seed}", directory=folder)
    return "stress.ll", []


def _kernels(_: Compiler, seed: int, folder: Path) -> tuple[str, list[str]]:
    (folder / "kernel.c").write_text(kernel_source(seed))
    return "kernel.c", []


GENERATORS: dict[str, Writer] = {"csmith": _csmith, "llvm-stress": _llvm_stress, "kernels": _kernels}


def generate(compiler: Compiler, generator: str, seed: int, flags: Sequence[str] = ()) -> Program:
    with tempfile.TemporaryDirectory() as folder:
        name, own_flags = GENERATORS[generator](compiler, seed, Path(folder))
        return compiler.read(Path(name), ["-w", *own_flags, *flags], Path(folder))
