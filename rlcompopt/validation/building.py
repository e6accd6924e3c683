"""From pipelines to objects, and from objects to an executable. Starting clang costs more than a small program does."""

import shlex
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from rlcompopt.compilers import elf
from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.clang import NO_PASSES, input_arguments, run_tool
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.jobs import jobs_in
from rlcompopt.compilers.llvm.output import write
from rlcompopt.compilers.llvm.plan import Pipeline, Plan
from rlcompopt.compilers.llvm.stages import carry_out
from rlcompopt.compilers.program import Program, check_input
from rlcompopt.errors import CompilerFailure, InputError

_OBJECTS, _EXECUTABLE = "rlcompopt-objects", "rlcompopt-executable"


def clangs_object(compiler: Compiler, path: Path, flags: Sequence[str], directory: Path, level: str) -> bytes:
    arguments = [*input_arguments(path, check_input(directory / path), flags), "-w", level, "-c", "-o", "-"]
    return run_tool(compiler.tool("clang"), arguments, path, directory=directory).stdout


class Unit:
    """A source file that is built both ways."""

    def __init__(
        self, compiler: Compiler, path: Path, flags: Sequence[str], directory: Path, level: str = "-Oz"
    ) -> None:
        self.compiler, self.path, self.directory = compiler, path, directory
        read = partial(compiler.read, level=level) if isinstance(compiler, LlvmCompiler) else compiler.read
        self.program: Program = read(path, ["-w", *flags], directory)
        self.baseline = clangs_object(compiler, path, self.program.flags or flags, directory, level)
        if not self.baseline.startswith(elf.MAGIC):
            raise InputError(f"{path}: only ELF objects can be linked and run")
        self.exported = elf.exported(self.baseline)

    def objects(self, pipelines: Sequence[Pipeline], scratch: Path) -> list[bytes | CompilerFailure]:
        """For each pipeline, the object that `rlcompopt replay` writes, or why there is none."""
        if any(isinstance(pipeline, Plan) for pipeline in pipelines):
            return [self._written(pipeline) for pipeline in pipelines]
        modules = [self._optimised(pipeline) for pipeline in pipelines]
        distinct = list(dict.fromkeys(module for module in modules if isinstance(module, bytes)))
        made = self._generate_together(distinct, scratch) if len(distinct) > 1 else {}
        made |= {module: self._generate(module) for module in distinct if module not in made}
        return [made[module] if isinstance(module, bytes) else module for module in modules]

    def _written(self, pipeline: Pipeline) -> bytes | CompilerFailure:
        try:
            return write(self.compiler, self.program, pipeline, None).object
        except CompilerFailure as failure:
            return failure

    def _optimised(self, pipeline: Pipeline) -> bytes | CompilerFailure:
        try:
            with self.compiler.loaded(self.program) as session:
                carry_out(session, pipeline)
                bitcode: bytes = session.observe("bitcode")
                session.worker.call("verify", bitcode)
                return bitcode
        except CompilerFailure as failure:
            return failure

    def _generate(self, module: bytes) -> bytes | CompilerFailure:
        try:
            return self.compiler.generate_code(self.program, module)
        except CompilerFailure as failure:
            return failure

    @cached_property
    def _code_generator(self) -> list[str]:
        """What clang's driver tells its compiler, up to the output and the input."""
        program = self.program
        arguments = [*program.flags, program.level, "-w", *NO_PASSES, "-###", "-c", "-x", "ir", "-", "-o", "-"]
        listing = run_tool(self.compiler.tool("clang"), arguments, self.path, directory=program.directory).stderr
        words = jobs_in(listing.decode(errors="replace"))[0].words
        return list(words[: words.index("-o")])

    def _generate_together(self, modules: list[bytes], scratch: Path) -> dict[bytes, bytes | CompilerFailure]:
        """In one process, which writes NAME.o beside each NAME.bc. Nothing if it fails on any of them."""
        with tempfile.TemporaryDirectory(dir=scratch) as folder, suppress(InputError):
            paths = {module: Path(folder, f"{number}.bc") for number, module in enumerate(modules)}
            for module, path in paths.items():
                path.write_bytes(module)
            arguments = [*self._code_generator, "-x", "ir", *map(str, paths.values())]
            run_tool(self.compiler.tool("clang"), arguments, self.path, directory=self.program.directory)
            contents = {module: path.with_suffix(".o").read_bytes() for module, path in paths.items()}
            # With an outside assembler, this job writes text.
            return {module: each for module, each in contents.items() if each.startswith(elf.MAGIC)}
        return {}


class Linker:
    """The command that clang would run, asked for once."""

    def __init__(self, compiler: Compiler, is_cxx: bool, flags: Sequence[str], directory: Path, scratch: Path) -> None:
        self._directory, self._objects, self._executable = directory, scratch / _OBJECTS, scratch / _EXECUTABLE
        self._objects.touch()
        mode = ["--driver-mode=g++"] if is_cxx else []
        arguments = [*mode, "-###", str(self._objects), *flags, "-w", "-o", str(self._executable)]
        listing = run_tool(compiler.tool("clang"), arguments, "linking", directory=directory).stderr
        last = listing.decode(errors="replace").splitlines()[-1]
        self._program, self._words = Path(shlex.split(last)[0]), jobs_in(last)[0].words

    def link(self, objects: Sequence[bytes], folder: Path) -> Path:
        paths = [folder / f"{number}.o" for number in range(len(objects))]
        for path, contents in zip(paths, objects, strict=True):
            path.write_bytes(contents)
        filled = {str(self._objects): paths, str(self._executable): [folder / "program"]}
        arguments = [str(each) for word in self._words for each in filled.get(word, [word])]
        run_tool(self._program, arguments, "linking", directory=self._directory)
        return folder / "program"
