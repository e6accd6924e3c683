"""A corpus on disk: a folder per suite, with an index and one bitcode file per program."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import msgspec

from rlcompopt.compilers.program import Function, Program, Target
from rlcompopt.errors import InputError
from rlcompopt.paths import cache
from rlcompopt.storage import Stored, encode_json, read_json, stamp, write_atomic

# A program that two splits share stays in the one that comes first here.
SPLITS = ("test", "validation", "train")
KINDS = ("files", "functions", "generated")


class Entry(msgspec.Struct, frozen=True):
    name: str
    digest: str
    target: Target
    flags: tuple[str, ...]
    # Fingerprint and instruction count of each function.
    functions: list[tuple[int, int]]

    @property
    def instructions(self) -> int:
        return sum(size for _, size in self.functions)


class Suite(Stored, kw_only=True, tag="rlcompopt.suite"):
    name: str
    split: str
    kind: str
    toolchain: str
    # False from the start of a build until its end.
    complete: bool = False
    entries: list[Entry] = msgspec.field(default_factory=list)
    failures: dict[str, str] = msgspec.field(default_factory=dict)
    # How many entries `Corpus.suites` has left out.
    duplicates: int = 0


class Corpus:
    def __init__(self, compiler: str, folder: Path | None = None) -> None:
        self.folder = (folder or cache("corpus")) / compiler

    def index(self, suite: str) -> Path:
        if not re.fullmatch(r"\w[\w.+-]*", suite) or suite in SPLITS:
            raise InputError(f"{suite!r} cannot name a suite: use letters, digits and ._+-, and not a split's name")
        return self.folder / suite / "index.json"

    def suite(self, name: str) -> Suite | None:
        return _read_suite(self.index(name)) if self.index(name).exists() else None

    def suites(self) -> list[Suite]:
        """Every suite, without the programs that repeat a held-out split."""
        indexes = sorted(self.folder.absolute().glob("*/index.json"))
        return list(_read_suites(tuple((path, stamp(path)) for path in indexes)))

    def save_suite(self, suite: Suite) -> None:
        write_atomic(self.index(suite.name), encode_json(suite))

    def save_program(self, suite: str, name: str, program: Program, functions: Iterable[Function]) -> Entry:
        write_atomic(self.folder / suite / f"{program.digest}.bc", program.bitcode)
        prints = [(function.fingerprint, function.instructions) for function in functions]
        return Entry(name, program.digest, program.target, program.flags, prints)

    def program(self, suite: str, entry: Entry) -> Program:
        path = self.folder / suite / f"{entry.digest}.bc"
        program = Program(uri(suite, entry), path.read_bytes() if path.exists() else b"", entry.target, entry.flags)
        if program.digest != entry.digest:
            raise InputError(f"{path} is missing or damaged; delete {path.parent} and build it again")
        return program


def _read_suite(path: Path) -> Suite:
    try:
        return read_json(path, Suite)
    except InputError as error:
        raise InputError(f"{error}; to build it again, delete {path.parent}") from None


@lru_cache(maxsize=4)
def _read_suites(stamped: tuple[tuple[Path, object], ...]) -> list[Suite]:
    """An environment may be given a corpus's program by name at every reset."""
    return _without_duplicates([_read_suite(path) for path, _ in stamped])


def uri(suite: str, entry: Entry) -> str:
    return f"corpus://{suite}/{entry.name}"


def _without_duplicates(suites: list[Suite]) -> list[Suite]:
    """Drop each program that has half of its instructions in functions of an earlier split.

    This is done on reading, so the order in which suites were built or added makes no difference.
    """
    held_out: set[int] = set()
    for split in SPLITS:
        members = [suite for suite in suites if suite.split == split]
        seen = {fingerprint for suite in members for entry in suite.entries for fingerprint, _ in entry.functions}
        for suite in members:
            stored = len(suite.entries)
            suite.entries = [
                entry
                for entry in suite.entries
                if 2 * sum(size for fingerprint, size in entry.functions if fingerprint in held_out)
                < entry.instructions
            ]
            suite.duplicates = stored - len(suite.entries)
        held_out |= seen
    return suites
