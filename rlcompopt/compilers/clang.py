"""Run a clang driver, and report its own diagnostics when it fails."""

import os
import shlex
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from rlcompopt.compilers.llvm.jobs import BITCODE_MAGIC
from rlcompopt.compilers.processes import run_tied
from rlcompopt.compilers.program import IR_SUFFIXES
from rlcompopt.compilers.response_files import fit_command_line, split_arguments
from rlcompopt.compilers.toolchain import is_disk_error
from rlcompopt.errors import InputError, ToolchainError
from rlcompopt.paths import cache
from rlcompopt.storage import read_text

TIME_LIMIT_SECONDS = 600
MEMORY_LIMIT_BYTES = 8 << 30
MAX_RESPONSE_FILE_BYTES = 1 << 20
NO_PASSES = ("-Xclang", "-disable-llvm-passes")
_PREPROCESSED = {".i": "cpp-output", ".ii": "c++-cpp-output"}
_DIAGNOSTICS_SHOWN = 20_000
_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGXFSZ)


def run_tool(
    tool: Path, arguments: Sequence[str], subject: object, stdin: bytes = b"", directory: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    if directory and not directory.is_dir():
        raise InputError(f"{subject}: it is compiled in {directory}, and there is no such folder")
    try:
        with ExitStack() as stack:
            fitted, descriptors = fit_command_line([*map(os.fspath, arguments)], stack)
            limits = TIME_LIMIT_SECONDS, MEMORY_LIMIT_BYTES
            done = run_tied([tool, *fitted], stdin, *limits, cwd=directory, pass_fds=descriptors)
    except subprocess.TimeoutExpired:
        raise InputError(f"{subject}: {tool.name} ran past {TIME_LIMIT_SECONDS} s") from None
    # The bitcode writer parses assembly for a symbol table without the include paths. Its output is complete even so.
    if not done.returncode or (done.stdout.startswith(BITCODE_MAGIC) and b"Could not find inc" in done.stderr):
        return done
    diagnostics = done.stderr[:_DIAGNOSTICS_SHOWN].decode(errors="replace").rstrip()
    # Neither is a fault of the input, so a caller must not treat it as a rejected candidate.
    if -done.returncode in _EXTERNAL_SIGNALS:
        raise ToolchainError(f"{subject}: {tool.name} was terminated by {signal.Signals(-done.returncode).name}")
    if is_disk_error(diagnostics):
        raise ToolchainError(f"{subject}: {tool.name} could not write its output:\n{diagnostics}")
    if done.returncode != 1 and run_tied([tool, "--version"]).returncode:
        advice = f"; delete {tool.parents[1]} to have it installed again" if tool.is_relative_to(cache()) else ""
        raise ToolchainError(f"{tool} is damaged{advice}\n{diagnostics}")
    if "LLVM ERROR: out of memory" in diagnostics:
        raise InputError(f"{subject}: {tool.name} ran out of memory; its limit is {MEMORY_LIMIT_BYTES >> 20} MiB")
    ending = f"ended by a signal ({signal.strsignal(-done.returncode)})" if done.returncode < 0 else "failed"
    raise InputError(f"{subject}: {tool.name} {ending}:\n{diagnostics}")


def input_arguments(path: Path, language: str, flags: Sequence[str]) -> list[str]:
    """The flags and the file, spelled so that clang reads the file as `language` unless told otherwise."""
    suffix = path.suffix.lower()
    kind = "ir" if suffix in IR_SUFFIXES else _PREPROCESSED.get(suffix, language)
    return ["-x", kind, *flags, as_argument(path)]


def as_argument(path: Path) -> str:
    """A leading "-" would be taken for an option, and a leading "@" for a response file."""
    return f"./{path}" if str(path)[0] in "-@" else str(path)


def _response_file(flag: str, directory: Path | None) -> list[str]:
    words = split_arguments(read_text(Path(directory or "", flag[1:]), MAX_RESPONSE_FILE_BYTES))
    if any(each.startswith("@") for each in words):
        raise InputError(f"{flag} names another response file, which is not supported")
    return words


def expanded(flags: Sequence[str], directory: Path | None = None) -> tuple[str, ...]:
    """The flags with the words of their response files, which can change or go away while the flags are kept."""
    words = tuple(word for flag in flags for word in (_response_file(flag, directory) if flag[:1] == "@" else [flag]))
    if any("\0" in word for word in words):
        raise InputError("a flag holds a NUL character")
    return words


def flag_list(flags: Sequence[str]) -> list[str]:
    """A string is split as a shell would."""
    try:
        return shlex.split(flags) if isinstance(flags, str) else list(flags)
    except ValueError as error:
        raise InputError(f"cannot split the flags {flags}: {error}") from None
