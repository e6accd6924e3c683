"""CompilerGym 0.2.5 as a Compiler."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from rlcompopt.compilers.base import REMEMBERED_FILES, Compiler, Trial
from rlcompopt.compilers.clang import NO_PASSES, input_arguments, run_tool
from rlcompopt.compilers.compilergym.definition import definition, library, llvm_prefix
from rlcompopt.compilers.objects import object_size
from rlcompopt.compilers.program import Program, check_input
from rlcompopt.compilers.session import Session
from rlcompopt.compilers.toolchain import installed_toolchain
from rlcompopt.compilers.workers.client import Limits, Origin, Worker
from rlcompopt.errors import CompilerFailure, ToolchainError

# As many as CompilerGym's service keeps.
_REMEMBERED_PROGRAMS = 128


class CompilerGymSession(Session):
    compiler: "CompilerGymCompiler"

    def __init__(self, compiler: Compiler, worker: Worker | None = None) -> None:
        super().__init__(compiler, worker)
        self._estimated: set[str] = set()

    def _load(self, program: Program) -> None:
        if known := self.compiler.first_states(program.digest):
            self.revive().call("load", known[0])
        else:
            known.append(self.revive().call("load_new", program.bitcode))

    def _apply(self, request: str, passes: Sequence[str], *arguments: Any) -> Any:
        return self.worker.call(request, list(passes), *arguments)

    def _is_measured_by_clang(self) -> bool:
        return True

    def estimate_along(self, program: Program, passes: Sequence[str]) -> list[int]:
        self._estimated.add(program.digest)
        return self.revive().call("estimate_along", program.bitcode, list(passes))

    def has_seen(self, program: Program) -> bool:
        return program.digest in self._estimated


class CompilerGymCompiler(Compiler):
    name = "compilergym"
    origin = Origin(f"{__package__}.state", library)
    objectives = ("instructions", "bytes")

    def __init__(self, unsafe_passes: bool, limits: Limits) -> None:
        super().__init__(limits)
        defined = definition()
        self.toolchain, self.oz_outline, self.corpus_flags = (
            defined.toolchain,
            defined.oz_outline,
            defined.corpus_flags,
        )
        self.actions = tuple(name for name in defined.passes if unsafe_passes or name not in defined.unsafe_passes)
        self._remembered = lru_cache(REMEMBERED_FILES)(self._parse)
        # By a program's digest, a list for the bitcode that its episodes start from.
        self.first_states: Callable[[str], list[bytes]] = lru_cache(_REMEMBERED_PROGRAMS)(lambda _: [])

    def _parse(self, contents: bytes, path: Path) -> Program:
        with self.parsed(contents, path, path.name) as (worker, triple):
            bitcode = worker.call("parsed_bitcode", None)
        # Bitcode goes in untouched: writing it again can reorder use lists, and so change counts.
        bitcode = contents if path.suffix.lower() == ".bc" else bitcode
        return Program(str(path), bitcode, flags=(f"--target={triple}",) if triple else ())

    def read(self, path: Path, flags: Sequence[str] = (), directory: Path | None = None) -> Program:
        """Sources are compiled as CompilerGym does, at -O1 without passes, unless `flags` name a level."""
        language = check_input(Path(directory or "", path))
        if language == "ir":
            return self._remembered(Path(directory or "", path).read_bytes(), path)
        has_level = any(flag.startswith("-O") for flag in flags)
        level = ("-Xclang", "-disable-O0-optnone") if has_level else ("-O1", *NO_PASSES)
        arguments = [*input_arguments(path, language, flags), *level, "-emit-llvm", "-c", "-o", "-"]
        return Program(str(path), run_tool(self.tool("clang"), arguments, path, directory=directory).stdout)

    def open(self) -> CompilerGymSession:
        return CompilerGymSession(self)

    def baseline(self, program: Program, objective: str) -> int:
        if objective == "bytes":
            return object_size(self.oz_object(program))
        return self._request("oz_count", program.bitcode)

    def estimate(self, program: Program, passes: Sequence[str], objective: str) -> Trial:
        if objective != "instructions":
            return super().estimate(program, passes, objective)
        try:
            with self.borrow(program) as session:
                assert isinstance(session, CompilerGymSession)
                return Trial(tuple(session.estimate_along(program, passes)))
        except CompilerFailure as failure:
            return Trial(error=str(failure))

    def location(self) -> Path | None:
        return installed_toolchain(definition().llvm)

    def tool(self, name: str) -> Path:
        path = llvm_prefix() / "bin" / name
        if not path.exists():
            raise ToolchainError(f"{path.parent} has no {name}")
        return path
