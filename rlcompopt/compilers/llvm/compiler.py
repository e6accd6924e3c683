"""LLVM 22 as a Compiler."""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import msgspec

from rlcompopt.compilers.base import REMEMBERED_FILES, Compiler, Passes
from rlcompopt.compilers.clang import as_argument
from rlcompopt.compilers.llvm import definition, frontend
from rlcompopt.compilers.llvm.clang_decisions import run_clang_passes
from rlcompopt.compilers.llvm.plan import OZ
from rlcompopt.compilers.program import Program, check_input
from rlcompopt.compilers.session import Session
from rlcompopt.compilers.toolchain import installed_toolchain
from rlcompopt.compilers.workers.client import Limits, Origin, Worker
from rlcompopt.errors import CompilerFailure, InputError

PREPARE = "prepare"
_CACHED_CLANG_RUNS = 64
# In !llvm.ident, and a plain string in bitcode too.
_RUSTC_IDENT = b"rustc version "
# Forking a process takes about as long as passes over so many bytes of bitcode, and loading it as so many passes.
_FORK_IN_BYTE_PASSES, _LOAD_IN_PASSES = 250_000, 4


class LlvmSession(Session):
    compiler: "LlvmCompiler"

    def __init__(self, compiler: Compiler, worker: Worker | None = None) -> None:
        super().__init__(compiler, worker)
        # Weak, or a line of forks that are dropped unclosed would keep all their processes.
        self._parent: weakref.ref[LlvmSession] | None = None
        # The worker of a fork that has been closed, for the next fork.
        self._spare: list[Worker] = []

    def _load(self, program: Program) -> None:
        self.revive().call("load", program.bitcode, program.target)
        # The passes that lead to this state, unless a plan has.
        self.history: list[str] | None = []

    def spelled(self, passes: Sequence[str]) -> list[tuple[str, tuple[str, ...]]]:
        return [msgspec.structs.astuple(self.compiler.passes[name]) for name in passes]

    def _apply(self, request: str, passes: Sequence[str], *arguments: Any) -> Any:
        answer = self.worker.call(request, self.spelled(passes), *arguments)
        if self.history is not None:
            self.history += passes
        return answer

    def _is_measured_by_clang(self) -> bool:
        return self.program.target.needs_clang or bool(self.generator_options)

    def fork(self) -> Self:
        twin = self._replayed() or super().fork()
        twin.history, twin._parent = copy(self.history), weakref.ref(self)
        return twin

    def _replayed(self) -> Self | None:
        if self._spare and self.history is not None and self._is_quick_to_replay(self.history):
            # Another thread may have taken the spare, it may have been killed, or all passes at once pass a limit.
            with suppress(IndexError, CompilerFailure):
                twin = type(self)(self.compiler, self._spare.pop())
                twin.load(self.program)
                twin.step(self.history)
                return twin
        return None

    def _is_quick_to_replay(self, passes: Sequence[str]) -> bool:
        return len(self.program.bitcode) * (_LOAD_IN_PASSES + len(passes)) <= _FORK_IN_BYTE_PASSES

    def close(self) -> None:
        parent, self._parent = self._parent() if self._parent else None, None
        if parent and parent.is_alive and not parent._spare and self.is_alive and self._is_quick_to_replay(()):
            parent._spare.append(self.worker)
            self._worker = None
        while self._spare:
            self._spare.pop().close()
        super().close()


class LlvmCompiler(Compiler):
    name = "llvm"
    origin = Origin(f"{__package__}.state", definition.library)
    objectives = ("bytes", "instructions")

    def __init__(self, unsafe_passes: bool = False, limits: Limits | None = None) -> None:
        super().__init__(limits or Limits())
        defined = definition.definition()
        single = defined.passes | (defined.unsafe_passes if unsafe_passes else {})
        self.toolchain = defined.toolchain
        self.oz_outline = defined.oz_outline
        self.actions, self.stages = tuple(single), tuple(defined.stages)
        self.passes = {name: defined.spelling(name) for name in (*self.actions, *self.stages)}
        self._remembered = lru_cache(REMEMBERED_FILES)(self._parse)
        self.get_clang_decisions = lru_cache(_CACHED_CLANG_RUNS)(partial(run_clang_passes, self))

    def _parse(
        self, contents: bytes, path: Path, flags: tuple[str, ...], directory: Path | None
    ) -> tuple[tuple[str, ...], bytes]:
        """The flags to compile an IR file with, and its bitcode."""
        with self.parsed(contents, path, as_argument(path)) as (worker, triple):
            # Left alone, clang would replace the IR's target with its own.
            flags = (f"--target={triple}", *flags) if triple else flags
            # rustc gives each item a section, which its IR does not record. The linker needs them to drop unused code.
            if _RUSTC_IDENT in contents:
                flags = ("-ffunction-sections", "-fdata-sections", *flags)
            try:
                return flags, worker.call("parsed_bitcode", frontend.target_of(flags, directory))
            except CompilerFailure as failure:
                raise InputError(f"{path}: its target is not supported: {failure}") from None

    def _read_ir(self, path: Path, flags: Sequence[str], directory: Path | None) -> tuple[tuple[str, ...], bytes]:
        return self._remembered(Path(directory or "", path).read_bytes(), path, tuple(flags), directory)

    def front_end_settings(self, path: Path, flags: Sequence[str], directory: Path | None) -> tuple[str, Sequence[str]]:
        """The file's language, and the flags to compile it with."""
        language = check_input(Path(directory or "", path))
        frontend.check_flags(flags, directory)
        return language, self._read_ir(path, flags, directory)[0] if language == "ir" else flags

    def read(self, path: Path, flags: Sequence[str] = (), directory: Path | None = None, level: str = "-Oz") -> Program:
        language, complete = self.front_end_settings(path, flags, directory)
        target = frontend.with_frame_pointer_flag(frontend.target_of(tuple(complete), directory), flags, directory)
        if language == "ir":
            bitcode = self._read_ir(path, flags, directory)[1]
        else:
            bitcode = frontend.unoptimised_bitcode(path, language, flags, directory, level)
        return Program(str(path), bitcode, target, tuple(complete), level, directory)

    def prepare(self, flags: Sequence[str]) -> None:
        super().prepare(flags)
        frontend.check_flags(flags)
        frontend.target_of(tuple(flags), Path.cwd())

    def search_space(self, objective: str) -> tuple[Passes, Passes]:
        if objective == "instructions":
            return super().search_space(objective)
        return (PREPARE,), tuple(name for name in self.passes if name not in (OZ, PREPARE))

    def open(self) -> LlvmSession:
        return LlvmSession(self)

    def baseline(self, program: Program, objective: str) -> int:
        with self.loaded(program) as session:
            return session.step([OZ], objective)[0]

    def location(self) -> Path | None:
        return definition.own_prefix() or installed_toolchain(self.toolchain)

    def tool(self, name: str) -> Path:
        return definition.tool(name)
