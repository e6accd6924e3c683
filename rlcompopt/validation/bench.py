"""One program as clang builds it, and the verdict on other builds of it."""

import shlex
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.clang import as_argument
from rlcompopt.compilers.elf import exported
from rlcompopt.compilers.llvm.plan import Pipeline
from rlcompopt.compilers.program import language_of
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.validation.building import Linker, Unit, clangs_object
from rlcompopt.validation.libraries import compute_library_digests
from rlcompopt.validation.platforms import NoBaseline, get_board_platform, get_linux_platform
from rlcompopt.validation.running import Behaviour, Runner
from rlcompopt.validation.subjects import Files, Subject

# A pipeline for each source file. None leaves that file to clang.
Build = tuple[Pipeline | None, ...]
Objects = tuple[bytes, ...]

EXECUTABLE = "{}"
# Some csmith programs never terminate.
CSMITH_SECONDS, DEFAULT_SECONDS = 2.0, 60.0
# A poor sequence makes slow code, which is not wrong code. The seconds are for a busy machine.
_SLOWDOWN, _SPARE_SECONDS = 10, 10
# From here on a status is the shell's: the command cannot be run, or a signal ended it.
_SHELLS_STATUS = range(126, 128 + 65)


class Settings(msgspec.Struct, frozen=True):
    flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    command: str = EXECUTABLE
    # For one run of the baseline.
    seconds: float | None = None
    level: str = "-Oz"


class Difference(NamedTuple):
    # "symbols", "link" or "behaviour".
    kind: str
    detail: str


def digest_of(objects: Objects) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(objects))


class Bench:
    """Any number of threads may use one. The program itself runs once at a time, and always from the same path."""

    def __init__(self, compiler: Compiler, subject: Subject, settings: Settings, runner: Runner, scratch: Path) -> None:
        self.subject, self._runner, self._scratch = subject, runner, scratch
        seconds = settings.seconds or (CSMITH_SECONDS if isinstance(subject.origin, int) else DEFAULT_SECONDS)
        self._running = threading.Lock()
        try:
            self._prepare(compiler, settings)
            started = time.monotonic()
            self._expected = self._run(self.baseline, seconds)
        except InputError as error:
            raise NoBaseline(f"clang {settings.level} cannot build it: {error}") from None
        if self._expected.status is None:
            raise NoBaseline(f"the baseline runs for more than {seconds:g} s")
        if self._expected.status in _SHELLS_STATUS or (subject.is_ours and self._expected.status):
            raise NoBaseline(f"the baseline fails: {self._expected}")
        self.status = self._expected.status
        self._baseline_executable_digest = digest_of((self._executable.read_bytes(),))
        self._seconds = max(seconds, _SPARE_SECONDS) + _SLOWDOWN * (time.monotonic() - started)
        self._verdicts: dict[str, Difference | None] = {digest_of(self.baseline): None}

    def _prepare(self, compiler: Compiler, settings: Settings) -> None:
        files = self.subject.files(self._scratch)
        board_platform = get_board_platform(compiler, files.board) if files.board else None
        flags, directory = files.combine_flags(settings.flags), files.directory
        self.units = [Unit(compiler, path, flags, directory, settings.level) for path in files.sources]
        self.baseline = tuple(unit.baseline for unit in self.units)
        self._fixed = [
            clangs_object(compiler, path, flags, directory, settings.level) for path in files.fixed if language_of(path)
        ]
        platform = board_platform or get_linux_platform(self.units[0].program.target.triple)
        libraries = [] if files.board else [*settings.link_flags, "-pthread" if self.subject.is_ours else "-lm"]
        link_flags = [
            *(as_argument(path) for path in files.fixed if not language_of(path)),
            # An IR file brings its own target.
            *(self.units[0].program.flags or flags),
            *("-x", "none", *libraries, *platform.link_flags),
        ]
        self._executable = entry_point = self._scratch / "program"
        if not files.is_shared_library:
            self._linker = self._create_linker(compiler, files, link_flags)
        elif platform.emulator:
            raise NoBaseline(f"programs for {platform.emulator[0]} are linked statically, and load no shared library")
        else:
            entry_point = self._link_library_client(compiler, files, link_flags)
        command = EXECUTABLE if self.subject.is_ours else settings.command
        self._command = command.replace(EXECUTABLE, shlex.join([*platform.emulator, str(entry_point)]))
        self._working_directory = self._scratch if self.subject.is_ours else directory

    def _create_linker(self, compiler: Compiler, files: Files, link_flags: Sequence[str]) -> Linker:
        is_cxx = any(language_of(path) != "c" for path in files.sources)
        return Linker(compiler, is_cxx, link_flags, files.directory, self._scratch)

    def _link_library_client(self, compiler: Compiler, files: Files, link_flags: Sequence[str]) -> Path:
        """Link the fixed objects once, into an executable that loads each build as a library from `_executable`."""
        self._linker = self._create_linker(compiler, files, [*link_flags, "-shared"])
        self._linker.link(self.baseline, self._scratch).replace(self._executable)
        client_objects, self._fixed = self._fixed, []
        client_directory = self._scratch / "client"
        client_directory.mkdir()
        client_linker = self._create_linker(compiler, files, [str(self._executable), *link_flags])
        return client_linker.link(client_objects, client_directory)

    def _run(self, objects: Objects, seconds: float) -> Behaviour:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            linked = self._linker.link([*objects, *self._fixed], Path(folder))
            with self._running:
                linked.replace(self._executable)
                return self._runner.run(self._command, self._working_directory, seconds)

    def compute_baseline_digest(self) -> str:
        """Covers the baseline's executable, its shared libraries and its behaviour. Call it before `compare`."""
        # In a run of its own, since the dynamic loader's log changes the environment and the file descriptors.
        with self._running:
            libraries = compute_library_digests(self._runner, self._command, self._working_directory, self._seconds)
        parts = (self._baseline_executable_digest, libraries, self._expected.status, self._expected.digest)
        return xxhash.xxh3_64_hexdigest(msgspec.json.encode(parts))

    def build(self, builds: Sequence[Build]) -> list[Objects | CompilerFailure]:
        self._runner.check_open()
        columns = []
        for unit, pipelines in zip(self.units, zip(*builds, strict=True), strict=True):
            made = iter(unit.objects([each for each in pipelines if each is not None], self._scratch))
            columns.append([unit.baseline if each is None else next(made) for each in pipelines])
        return [_first_failure(row) for row in zip(*columns, strict=True)]

    def compare(self, objects: Objects) -> Difference | None:
        """Objects that have been seen before are not linked or run again."""
        digest = digest_of(objects)
        if digest not in self._verdicts:
            self._verdicts[digest] = self._compare(objects)
        return self._verdicts[digest]

    def _compare(self, objects: Objects) -> Difference | None:
        for unit, contents in zip(self.units, objects, strict=True):
            if (ours := exported(contents)) != unit.exported:
                changes = [
                    *(f"+{name}" for name in ours - unit.exported),
                    *(f"-{name}" for name in unit.exported - ours),
                ]
                return Difference("symbols", f"{unit.path} exports other symbols: {', '.join(sorted(changes)[:5])}")
        try:
            detail = self._run(objects, self._seconds).difference_from(self._expected)
        except InputError as error:
            return Difference("link", str(error))
        return Difference("behaviour", detail) if detail else None

    def check_baseline(self) -> None:
        """Before a difference is blamed on a pass: the time, an address or a full disk could be the cause."""
        if detail := self._run(self.baseline, self._seconds).difference_from(self._expected):
            raise NoBaseline(f"two runs of the baseline differ: {detail}")


def _first_failure(made: Sequence[bytes | CompilerFailure]) -> Objects | CompilerFailure:
    failure = next((each for each in made if isinstance(each, CompilerFailure)), None)
    return failure or tuple(each for each in made if isinstance(each, bytes))
