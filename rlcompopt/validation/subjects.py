"""The programs to test: the user's files, our hazard programs, and csmith's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlcompopt.compilers.program import check_input
from rlcompopt.corpus.generators import write_csmith
from rlcompopt.errors import InputError
from rlcompopt.validation.platforms import Board

# Small enough for thousands of programs. Pointers into packed structs would be misaligned, which C leaves undefined.
CSMITH_OPTIONS = (
    *("--max-funcs", "4", "--max-block-depth", "3", "--max-block-size", "3", "--max-expr-complexity", "5"),
    *("--max-array-dim", "2", "--max-array-len-per-dim", "4", "--max-struct-fields", "4"),
    *("--no-packed-struct", "--no-argc", "--concise"),
)
# Some seeds give a program that is all but empty, so each number has this many seeds to try.
_SEEDS_PER_NUMBER, _FEWEST_FUNCTIONS = 100, 3
# Before variables and every other function.
_STATIC = re.compile(r"^static (?=[^=(\n]*\b(g_\d+|func_\d*[02468])\b)", re.MULTILINE)
_LINKED_AS_IT_IS = re.compile(r"\.(o|a|so(\.\d+)*)$", re.IGNORECASE)


@dataclass(frozen=True)
class Files:
    """What is linked into one executable. Relative paths start at `directory`."""

    directory: Path
    # Built both ways.
    sources: tuple[Path, ...]
    # The same in both builds: objects, libraries, and sources that are left to clang.
    fixed: tuple[Path, ...] = ()
    flags: tuple[str, ...] = ()
    # If set, `sources` form a shared library, and `fixed` the executable that loads it.
    is_shared_library: bool = False
    # If set, the program runs without an operating system, and `fixed` includes its linker script.
    board: Board | None = None

    def combine_flags(self, user_flags: Sequence[str]) -> tuple[str, ...]:
        """The board's flags come last, so that they override a target in `user_flags`."""
        return (*self.flags, *user_flags, *(self.board.compile_flags if self.board else ()))


@dataclass(frozen=True)
class Subject:
    name: str
    # The arguments of `rlcompopt validate` that name it.
    words: tuple[str, ...]
    # The files, or the number of the csmith program.
    origin: Files | int
    # Ours run in a scratch folder, and must end with status 0. The user's run where the user is.
    is_ours: bool = True
    # It tests a guarantee of the default optimizer, which an unchecked pipeline need not keep.
    is_guarantee: bool = False

    @property
    def source_count(self) -> int:
        return len(self.origin.sources) if isinstance(self.origin, Files) else 1

    def files(self, scratch: Path) -> Files:
        if isinstance(self.origin, Files):
            return self.origin
        for seed in range(self.origin * _SEEDS_PER_NUMBER, (self.origin + 1) * _SEEDS_PER_NUMBER):
            name, flags = write_csmith(seed, scratch, CSMITH_OPTIONS)
            source = (scratch / name).read_text()
            if len({*re.findall(r"\bfunc_\d+", source)}) >= _FEWEST_FUNCTIONS:
                break
        # With everything static, -Oz folds most programs to a constant.
        (scratch / name).write_text(_STATIC.sub("", source))
        # One directory for all, as clang is asked about the flags once for each.
        # Since C11 a compiler may delete an endless loop, and csmith writes some.
        return Files(scratch.parent, (scratch / name,), flags=(*flags, "-std=gnu99"))


def csmith_programs(first: int, count: int) -> list[Subject]:
    return [Subject(f"csmith {n}", ("--csmith", "1", "--seed", str(n)), n) for n in range(first, first + count)]


def users_program(paths: Sequence[Path]) -> Subject:
    fixed = tuple(path for path in paths if _LINKED_AS_IT_IS.search(path.name))
    sources = tuple(path for path in paths if path not in fixed)
    for path in sources:
        check_input(path)
    for path in fixed:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
    if not sources:
        raise InputError("objects and libraries are linked as they are; name a C, C++, .ll or .bc file too")
    name = str(sources[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    words = tuple(f"./{path}" if str(path).startswith("-") else str(path) for path in paths)
    return Subject(name, words, Files(Path.cwd(), sources, fixed), is_ours=False)
