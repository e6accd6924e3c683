"""From a command of another build, often gcc's, to the flags that make clang read the same code."""

import platform
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise
from pathlib import Path

from rlcompopt.compilers.clang import expanded
from rlcompopt.compilers.llvm.frontend import objection, unknown_flags
from rlcompopt.compilers.program import language_of
from rlcompopt.errors import InputError

# A flag, with its value where that is a word of its own.
Option = tuple[str, ...]

_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc", "buildcache", "env")
_CROSS_COMPILER = re.compile(r"(avr|msp430|\w+-[\w.-]+?)-(gcc|g\+\+|cc|c\+\+|clang|clang\+\+)(-[\d.]+)?")
_NAMES_A_FILE = ("-o", "-MF", "-MT", "-MQ", "-MJ", "--serialize-diagnostics")
_TAKES_A_VALUE = (*_NAMES_A_FILE, "-include", "-imacros", "-I", "-D", "-Xclang", "-Xlinker", "-Xassembler", "-mllvm")
_PRECOMPILED = ("-Xclang", "-include-pch")
# Code that is clean under one compiler has warnings under another.
_DROPPED = ("-c", "--", "-MD", "-MMD", "-MP", "-Werror", "-pedantic-errors")
_DROPPED_PREFIXES = (*_NAMES_A_FILE, "-Wp,-M", "-Werror=", "-Werror-")


def _implied_by(compiler: str) -> Iterator[Option]:
    cross = _CROSS_COMPILER.fullmatch(compiler)
    if cross and not re.match(f"{platform.machine()}-.*linux-gnu$", cross[1]):
        yield (f"--target={cross[1]}",)


def options_of(words: Sequence[str], directory: Path, file: str) -> list[Option]:
    """Without the compiler, the inputs, and the files that it writes."""
    compiler, *rest = [*dropwhile(lambda word: Path(word).name in _LAUNCHERS or re.match(r"\w+=", word), words)] or [""]
    # A response file that is gone fails this one source, when it is compiled.
    with suppress(InputError):
        rest = list(expanded(rest, directory))
    options, remaining = list(_implied_by(Path(compiler).name)), iter(rest)
    if "++" in Path(compiler).name and Path(file).suffix == ".c":
        options.append(("-x", "c++"))
    for word in remaining:
        option = (word, next(remaining, "")) if word in _TAKES_A_VALUE else (word,)
        is_input = word[:1] not in "-@" and (language_of(Path(word)) or word.endswith((".o", ".a")))
        if not (is_input or word == file or word in _DROPPED or word.startswith(_DROPPED_PREFIXES)):
            options.append(option)
    return options


def precompiles_a_header(words: Sequence[str]) -> bool:
    return any(flag == "-x" and language.endswith("-header") for flag, language in pairwise(words))


def without_precompiled_header(options: list[Option]) -> list[Option]:
    """It works only at the level that it was made at. CMake names the header itself too."""
    if _PRECOMPILED not in options or ("-Xclang", "-include") not in options:
        return options
    place = options.index(_PRECOMPILED)
    return options[:place] + options[place + 2 :]


def unusable(options: Collection[Option]) -> set[Option]:
    """Those that clang does not know, or that rlcompopt would refuse."""
    single = sorted(option[0] for option in options if len(option) == 1)
    doubtful = [flag for flag in single if flag.startswith(("-f", "-m")) and "\0" not in flag]
    unknown = unknown_flags(doubtful) if doubtful else set()
    return {(flag,) for flag in single if flag in unknown or objection(flag)}
