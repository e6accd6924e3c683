"""clang 22: sources to bitcode, and bitcode to objects."""

import re
import shlex
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from rlcompopt.compilers.clang import NO_PASSES, expanded, input_arguments, run_tool
from rlcompopt.compilers.llvm.definition import tool
from rlcompopt.compilers.llvm.jobs import NEEDS_CLANGS_PIPELINE, Job, jobs_in
from rlcompopt.compilers.processes import run_tied
from rlcompopt.compilers.program import Target
from rlcompopt.errors import InputError

_QUIET = "-Wno-unused-command-line-argument"
_INSTRUMENTS = (
    "-fsanitize=",
    "-fsanitize-coverage",
    "-fprofile-instrument",
    "-coverage-data",
    "-flto=",
    "-fpass-plugin",
)

# These change what clang writes or where.
_CHANGES_OUTPUT = (
    *("-o", "--output", "-emit-", "-fsyntax-only", "--assemble", "--preprocess", "--precompile", "--analyze"),
    *("-gsplit-dwarf", "-save-temps", "--save-temps", "-fstack-usage", "-save-stats", "--save-stats", "-ftime-trace"),
    *("-MJ", "-Wp,-M", "--write-", "-fsave-optimization-record", "--serialize-diag", "-serialize-diag"),
)
_OTHER_OUTPUTS = ("-S", "-E", "-M", "-MM", "-MD", "-MMD", "-###", "--")


def objection(flag: str) -> str | None:
    """Why a flag cannot be used, if it cannot."""
    if flag.startswith(NEEDS_CLANGS_PIPELINE):
        return f"{flag} works only with clang's own pipeline; compile that file with clang"
    if flag.startswith(_CHANGES_OUTPUT) or flag in _OTHER_OUTPUTS:
        return f"{flag} changes what clang writes, and rlcompopt sets that itself"
    return None


def check_flags(flags: Sequence[str], directory: Path | None = None) -> None:
    if reason := next(filter(None, map(objection, expanded(flags, directory))), None):
        raise InputError(reason)


def with_frame_pointer_flag(target: Target, flags: Sequence[str], directory: Path | None) -> Target:
    try:
        is_given = "-fomit-frame-pointer" in expanded(flags, directory)
    except InputError:
        is_given = True  # clang has read a response file that we cannot, so it may be in there
    return msgspec.structs.replace(target, omit_frame_pointer=is_given)


def unknown_flags(flags: Iterable[str]) -> set[str]:
    """Those that clang has no option for, as it has none for many of gcc's."""
    said = run_tied([tool("clang"), *flags, "-###", "-c", "-x", "c", "-"]).stderr.decode(errors="replace")
    return set(re.findall(r"error: unknown argument:? '([^']*)'", said))


def size_level(flags: Sequence[str]) -> str:
    """-Os where the flags end up there, and otherwise -Oz."""
    return "-Os" if Job(tuple(flags)).level == "-Os" else "-Oz"


def _compile(path: Path, language: str, flags: Sequence[str], directory: Path | None, *mode: str) -> bytes:
    if path.name.startswith("@") and Path(directory or "", path.name[1:]).exists():
        raise InputError(f"{path}: clang would take its name for the response file {path.name[1:]}; rename it")
    # The level comes after the user's flags, so that it holds whatever they say.
    arguments = [*input_arguments(path, language, flags), _QUIET, *mode, "-c", "-o", "-"]
    return run_tool(tool("clang"), arguments, path, directory=directory).stdout


def unoptimised_bitcode(path: Path, language: str, flags: Sequence[str], directory: Path | None, level: str) -> bytes:
    """What clang hands to its first pass."""
    return _compile(path, language, flags, directory, level, *NO_PASSES, "-emit-llvm", "-Xclang", "-emit-llvm-uselists")


def clangs_object(path: Path, language: str, flags: Sequence[str], directory: Path | None, level: str) -> bytes:
    return _compile(path, language, flags, directory, level)


def _code_generation_job(flags: Sequence[str], directory: Path | None) -> Job:
    arguments = [*flags, "-Oz", "-w", "-###", "-c", "-x", "ir", "-"]
    listing = run_tool(tool("clang"), arguments, "the flags", directory=directory).stderr.decode(errors="replace")
    jobs = [job for job in jobs_in(listing) if job.words[:1] == ("-cc1",)]
    if len(jobs) != 1 or "-emit-obj" not in jobs[0].words:
        raise InputError(f"with the flags {shlex.join(flags)}, clang does not make one object of one file")
    # A configuration file or CCC_OVERRIDE_OPTIONS can add flags that `check_flags` never sees.
    for word in jobs[0].words:
        if word.startswith(_INSTRUMENTS):
            raise InputError(objection(word))
    return jobs[0]


@lru_cache(maxsize=256)
def target_of(flags: tuple[str, ...], directory: Path | None) -> Target:
    """Ask the driver what it tells the code generator under these flags."""
    job = _code_generation_job(flags, directory)
    target_alone = (f"--target={job.target().triple}",)
    plain = job if flags in ((), target_alone) else _code_generation_job(target_alone, directory)
    differing = {*job.words} ^ {*plain.words}
    needs_clang = any(word.startswith(("-f", "-m")) and word != "-mrelocation-model" for word in differing)
    return msgspec.structs.replace(job.target(), needs_clang=needs_clang)
