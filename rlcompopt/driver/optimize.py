"""Compile one file to something smaller than clang -Oz gives."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import msgspec

from rlcompopt.compilers.clang import expanded, flag_list
from rlcompopt.compilers.llvm import frontend
from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.output import first_sound, write
from rlcompopt.compilers.llvm.plan import OZ, Pipeline, Plan, spell
from rlcompopt.compilers.llvm.stages import carry_out
from rlcompopt.compilers.program import Program, check_input, language_of
from rlcompopt.corpus.sources import Source
from rlcompopt.driver.shrinking import Shrinker, Shrunk
from rlcompopt.driver.tuning import find_tuning, look_up
from rlcompopt.errors import InputError, as_text
from rlcompopt.search.budget import DEFAULT_CANDIDATES
from rlcompopt.storage import write_atomic

OUTPUT_SUFFIXES = (".o", ".bc", ".ll")
StrPath = str | os.PathLike[str]

_OPTNONE = re.compile(r"^attributes #.* optnone ", re.MULTILINE)
_OPTNONE_NOTE = (
    "passes skip its functions that are marked optnone, as clang marks all at -O0; "
    "make the IR with -Oz -Xclang -disable-llvm-passes -emit-llvm"
)


class Result(msgspec.Struct, frozen=True):
    file: str
    output: str | None
    # text + data of the object written. For .bc and .ll, of the object that code generation makes of it.
    bytes: int
    baseline_bytes: int
    # As `rlcompopt replay --passes` takes it. "oz" when nothing beat clang.
    pipeline: str
    candidates: int
    # Why candidates were lost: a crash, a limit, or a failed check.
    failures: tuple[str, ...]
    # Whether the pipeline came from a tuning file.
    replayed: bool
    # What about the input kept the gain small.
    notes: tuple[str, ...] = ()

    @property
    def saved(self) -> int:
        return self.baseline_bytes - self.bytes


def check_output(source: Path, output: Path) -> None:
    if output.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"{output}: the output must end in one of {', '.join(OUTPUT_SUFFIXES)}")
    if output.is_dir():
        raise InputError(f"{output} is a folder")
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"{output} is an input, and is not overwritten")


def as_written(pipeline: Pipeline, output: Path | None) -> Pipeline:
    """What a file of this kind can hold of a pipeline. IR cannot carry the code generator's options."""
    is_ir = output and output.suffix.lower() != ".o"
    return msgspec.structs.replace(pipeline, generator=()) if is_ir and isinstance(pipeline, Plan) else pipeline


class Optimizer:
    """Keeps the policy and the workers between files. Any number of threads may use one."""

    def __init__(self, policy: StrPath = "default", budget: int = DEFAULT_CANDIDATES) -> None:
        self.compiler = LlvmCompiler()
        self.shrinker = Shrinker(self.compiler, os.fspath(policy), budget)

    def optimize(self, file: StrPath, output: StrPath | None = None, flags: Sequence[str] = ()) -> Result:
        source, output = source_and_output(file, output, flags)
        program, baseline = self.read(source)
        tuned = look_up(self.compiler, program, find_tuning(source.path, source.directory))
        return self.deliver(program, baseline, self.shrinker.shrink(program, baseline, tuned), output)

    def read(self, source: Source, level: str = "-Oz") -> tuple[Program, Baseline]:
        """The program, and what clang makes of it."""
        language, flags = self.compiler.front_end_settings(source.path, source.flags, source.directory)
        with ThreadPoolExecutor(2) as threads:
            threads.submit(self.compiler.start_worker)
            own = threads.submit(frontend.clangs_object, source.path, language, flags, source.directory, level)
            program = self.compiler.read(source.path, source.flags, source.directory, level)
            return program, Baseline(self.compiler, program, own.result())

    def deliver(self, program: Program, baseline: Baseline, shrunk: Shrunk, output: Path | None) -> Result:
        written, failures = shrunk.written, shrunk.failures
        if (pipeline := as_written(written.pipeline, output)) != written.pipeline:
            if written.size < baseline.size:
                written = first_sound(self.compiler, program, [pipeline], baseline)
                failures += written.rejected
            else:  # a user's own measure chose it
                written = write(self.compiler, program, pipeline, baseline)
        if output and output.suffix.lower() == ".o":
            write_atomic(output, written.object)
        elif output:
            write_atomic(output, self._ir(program, written.pipeline, output.suffix.lower() == ".ll"))
        return Result(
            file=as_text(program.name),
            output=as_text(output) if output else None,
            bytes=written.size,
            baseline_bytes=baseline.size,
            pipeline=spell(written.pipeline),
            candidates=shrunk.candidates,
            failures=failures,
            replayed=shrunk.replayed,
            notes=(*self._notes(program), *([f"left to clang: {shrunk.skip_reason}"] if shrunk.skip_reason else [])),
        )

    def _ir(self, program: Program, pipeline: Pipeline, is_text: bool) -> bytes:
        # Code generation depends on the order of use lists, which text drops unless asked.
        mode = ("-emit-llvm", "-Xclang", "-emit-llvm-uselists", *(("-S",) if is_text else ()))
        if pipeline == (OZ,):
            return self.compiler.oz_object(program, *mode)
        with self.compiler.loaded(program) as session:
            carry_out(session, pipeline)
            bitcode = session.observe("bitcode")
        return self.compiler.generate_code(program, bitcode, *mode) if is_text else bitcode

    def _notes(self, program: Program) -> tuple[str, ...]:
        is_ir = language_of(Path(program.name)) == "ir"
        return (_OPTNONE_NOTE,) if is_ir and _OPTNONE.search(self.compiler.observe(program, (), "ir")) else ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.compiler.close()


def source_and_output(file: StrPath, output: StrPath | None, flags: Sequence[str]) -> tuple[Source, Path]:
    path = Path(file)
    check_input(path)
    output = Path(output or path.with_suffix(".o").name)
    check_output(path, output)
    return Source(path.name, path, Path.cwd(), expanded(flag_list(flags))), output


def optimize(
    file: StrPath,
    output: StrPath | None = None,
    *,
    budget: int = DEFAULT_CANDIDATES,
    flags: Sequence[str] = (),
    policy: StrPath = "default",
) -> Result:
    """Compile a C, C++, .ll or .bc file into `output` (.o, .bc or .ll; by default NAME.o in this folder)."""
    with Optimizer(policy, budget) as optimizer:
        return optimizer.optimize(file, output, flags)
