"""The interface of a compiler: programs, sessions, baselines and trials."""

import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec

from rlcompopt.compilers.clang import NO_PASSES, run_tool
from rlcompopt.compilers.program import Function, Passes, Program
from rlcompopt.compilers.session import Session
from rlcompopt.compilers.workers.client import Limits, Origin, Worker, WorkerKilled
from rlcompopt.errors import CompilerFailure, InputError, ToolchainError, require_choice

# A reset that names an IR file reads it again, but parses it only if its bytes are new.
REMEMBERED_FILES = 2


class Trial(msgspec.Struct, frozen=True):
    """What a sequence did to a program.

    `sizes` has the count after every pass for the instruction objective, and only the last size for bytes,
    where each measurement is a code generation. It is empty when the sequence failed.
    """

    sizes: tuple[int, ...] = ()
    error: str | None = None

    @property
    def best(self) -> int | None:
        return min(self.sizes, default=None)


class Compiler(ABC):
    name: str
    toolchain: str
    origin: Origin
    # Single passes, in action order.
    actions: Passes
    # Several passes under one name. A sequence may hold them; an environment does not offer them.
    stages: Passes = ()
    # The gist of -Oz in those names, for searches to start from.
    oz_outline: Passes
    # Flags of which each file of a corpus gets one set, in turn.
    corpus_flags: tuple[tuple[str, ...], ...] = ((),)
    # The first is the default.
    objectives: tuple[str, ...]
    # Whether a worker that is killed from outside is a ToolchainError. Otherwise it counts as a crash of one trial.
    requires_reproducible_results = False

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        # In bytes, by the digest of the IR.
        self.sizes: dict[object, int] = {}
        self._idle: list[Session] = []
        self._lock = threading.Lock()

    @abstractmethod
    def read(self, path: Path, flags: Sequence[str] = (), directory: Path | None = None) -> Program:
        """Turn a source or IR file into a program. Relative paths in `flags` start at `directory`."""

    @abstractmethod
    def open(self) -> Session: ...

    @abstractmethod
    def baseline(self, program: Program, objective: str) -> int:
        """The size that -Oz reaches."""

    def _request(self, name: str, *arguments: Any) -> Any:
        with self.borrow() as session:
            return session.revive().call(name, *arguments)

    def start_worker(self) -> None:
        """Have one ready to borrow."""
        with self.borrow() as session:
            session.revive()

    def prepare(self, flags: Sequence[str]) -> None:
        """Start and look up what the first `read` with these flags would otherwise wait for."""
        self.start_worker()

    def functions(self, program: Program) -> list[Function]:
        return msgspec.convert(self._request("functions", program.bitcode), list[Function])

    def extract(self, program: Program, function: int) -> Program:
        """The program cut down to one of its `functions` and what that refers to."""
        bitcode = self._request("extract", program.bitcode, function)
        return msgspec.structs.replace(program, name=f"{program.name}#{function}", bitcode=bitcode)

    @contextmanager
    def parsed(self, contents: bytes, path: Path, name: str) -> Iterator[tuple[Worker, str]]:
        """A worker that holds a user's IR until asked for `parsed_bitcode`, and the IR's target triple.

        `name` stands in for a source_filename that the IR lacks.
        """
        with self.borrow() as session:
            try:
                triple = session.revive().call("parse", contents, name.encode(errors="replace"))
            except CompilerFailure as failure:
                cause = f"truncated, from a later or much earlier LLVM, or not IR that {self.toolchain} can read"
                raise InputError(f"{path}: {cause}: {failure}") from None
            yield session.worker, triple

    def oz_object(self, program: Program, *mode: str) -> bytes:
        """The object that clang makes of the program at its level, or the IR if `mode` asks for that."""
        return self._compile(program, program.bitcode, *mode)

    def generate_code(self, program: Program, bitcode: bytes, *flags: str) -> bytes:
        """The object that clang makes of an optimised form of `program`, running no further passes."""
        return self._compile(program, bitcode, *NO_PASSES, *flags)

    def generate_with_stack_usage(self, program: Program, bitcode: bytes, *flags: str) -> tuple[bytes, str]:
        """As `generate_code`, with what -fstack-usage reports for the object."""
        with tempfile.NamedTemporaryFile("r", errors="replace") as report:
            report_flags = ("-Xclang", "-stack-usage-file", "-Xclang", report.name)
            return self.generate_code(program, bitcode, *flags, *report_flags), report.read()

    def _compile(self, program: Program, bitcode: bytes, *mode: str) -> bytes:
        arguments = [*program.flags, program.level, "-w", *mode, "-c", "-x", "ir", "-", "-o", "-"]
        try:
            return run_tool(self.tool("clang"), arguments, program.name, bitcode, program.directory).stdout
        except InputError as error:
            raise CompilerFailure(f"no size in bytes: {error}") from None

    @abstractmethod
    def location(self) -> Path | None:
        """Where the toolchain is, if it is installed."""

    @abstractmethod
    def tool(self, name: str) -> Path:
        """The path of one of the toolchain's programs."""

    def search_space(self, objective: str) -> tuple[Passes, Passes]:
        """The prelude that every sequence starts with, and the names that may follow it."""
        return (), self.actions

    def check_objective(self, objective: str | None) -> str:
        return require_choice("objective", objective or self.objectives[0], self.objectives)

    def check_passes(self, passes: Sequence[str]) -> Passes:
        known = {*self.actions, *self.stages}
        return tuple(require_choice(f"{self.name} pass", name, known) for name in passes)

    def check_stored(self, origin: object, name: str, toolchain: str, passes: Iterable[str] = ()) -> None:
        """Refuse a file that was made for another compiler, or with passes that this one does not allow."""
        if (name, toolchain) != (self.name, self.toolchain):
            raise InputError(f"{origin} is for the compiler {name} ({toolchain}), not {self.name} ({self.toolchain})")
        if unknown := sorted({*passes} - {*self.actions, *self.stages}):
            raise InputError(f"{origin} uses passes that are unknown, or unsafe and not allowed: {unknown}")

    @contextmanager
    def borrow(self, program: Program | None = None) -> Iterator[Session]:
        """A session for the length of a block. Any number of threads may each borrow one."""
        with self._lock:
            familiar = [session for session in self._idle if program and session.has_seen(program)]
            session = (familiar or self._idle or [self.open()])[-1]
            self._idle = [other for other in self._idle if other is not session]
        try:
            yield session
        except WorkerKilled as failure:
            if self.requires_reproducible_results:
                raise ToolchainError(str(failure)) from None
            raise
        finally:
            with self._lock:
                self._idle.append(session)

    @contextmanager
    def loaded(self, program: Program) -> Iterator[Session]:
        with self.borrow(program) as session:
            session.load(program)
            yield session

    def trial(self, program: Program, passes: Sequence[str], objective: str) -> Trial:
        """Run one sequence from the original program. A crash or hang costs this trial only."""
        try:
            with self.loaded(program) as session:
                if objective == "instructions" and passes:
                    return Trial(tuple(session.count_along(passes)))
                return Trial((session.step(passes, objective)[0],))
        except CompilerFailure as failure:
            return Trial(error=str(failure))

    def observe(self, program: Program, passes: Sequence[str], observation: str) -> Any:
        with self.loaded(program) as session:
            return session.step(passes, None, observation)[1]

    def estimate(self, program: Program, passes: Sequence[str], objective: str) -> Trial:
        """A trial for searches, which a compiler may make faster at the price of being slightly off."""
        return self.trial(program, passes, objective)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
