"""The tuning file: the plan that a search found for each program, under a digest of its code."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import msgspec
import xxhash

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.program import Program
from rlcompopt.errors import InputError
from rlcompopt.storage import Stored, read_json, stamp, write_json

FILE_NAME = "rlcompopt-tuning.json"


class Tuned(msgspec.Struct, frozen=True, omit_defaults=True):
    # From the tuning file's directory. With `target` and `flags`, it says which entry a new one replaces.
    source: str
    target: str
    pipeline: str
    bytes: int
    baseline_bytes: int
    # Set where the search was for a user's own measure, by which a larger object may be better.
    own_measure: bool = False
    omit_frame_pointer: bool = False
    # A digest of the flags that it was tuned with.
    flags: str = ""


class Tuning(Stored, kw_only=True, tag="rlcompopt.tuning"):
    toolchain: str
    # By the digest of the code, and after a hyphen that of the flags.
    programs: dict[str, Tuned]


def find_tuning(source: Path, directory: Path) -> Path | None:
    """RLCOMPOPT_TUNING, or else the nearest file above the source, or above where it is compiled."""
    if (named := os.environ.get("RLCOMPOPT_TUNING")) is not None:
        return directory / Path(named).expanduser() if named else None
    folders = (*(directory / source).resolve().parents, directory, *directory.parents)
    return next((folder / FILE_NAME for folder in folders if (folder / FILE_NAME).is_file()), None)


@lru_cache(maxsize=8)
def _read(path: Path, _stamp: tuple[int, ...]) -> Tuning:
    return read_json(path, Tuning)


def read_tuning(path: Path, compiler: Compiler) -> Tuning:
    if not path.is_file():
        raise InputError(f"the tuning file {path} does not exist")
    tuning = _read(path, stamp(path))
    if tuning.toolchain != compiler.toolchain:
        raise InputError(f"{path} is for {tuning.toolchain}, not {compiler.toolchain}; delete it and tune again")
    return tuning


def code_digest(compiler: Compiler, program: Program) -> str:
    with compiler.loaded(program) as session:
        return session.worker.call("code_digest")


def compute_flags_digest(flags: Sequence[str], tuning_path: Path) -> str:
    """The same in another checkout, where absolute paths below the tuning file's directory differ."""
    checkout = str(tuning_path.absolute().parent)
    return xxhash.xxh32_hexdigest(os.fsencode("\0".join(flag.replace(checkout, ".") for flag in flags)))


def look_up(compiler: Compiler, program: Program, path: Path | None) -> tuple[Tuned, ...]:
    """The entries for the program's code, under any flags. They are hints: every replay is checked."""
    if not path:
        return ()
    entries, digest = read_tuning(path, compiler).programs, code_digest(compiler, program)
    return tuple(entry for key, entry in entries.items() if key.partition("-")[0] == digest)


def _get_identity(entry: Tuned) -> tuple[str, str, str]:
    return entry.source, entry.target, entry.flags


def store(compiler: Compiler, path: Path, digest: str, tuned: Tuned) -> None:
    """Add `tuned` in place of the entry for its source, target and flags. Other runs may write the same file."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        earlier = read_tuning(path, compiler).programs if path.exists() else {}
        entries = {key: entry for key, entry in earlier.items() if _get_identity(entry) != _get_identity(tuned)}
        entries[f"{digest}-{tuned.flags}"] = tuned
        programs = sorted(entries.items(), key=lambda item: _get_identity(item[1]))
        write_json(path, Tuning(toolchain=compiler.toolchain, programs=dict(programs)))
