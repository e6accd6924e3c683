"""Find the shared libraries that a command loads, including those from dlopen and LD_PRELOAD."""

import os
import re
import secrets
import shlex
import tempfile
from pathlib import Path

import xxhash

from rlcompopt.validation.running import Runner

# With LD_DEBUG=files, glibc's dynamic loader logs this for each library, in one file per process.
_LOADED_LIBRARY = re.compile(rb"calling init: (.+)")


def _compute_file_digest(path: Path) -> str:
    try:
        return xxhash.xxh3_64_hexdigest(path.read_bytes())
    except OSError:
        # The command deleted it or changed directory. A digest that never recurs prevents the reuse of verdicts.
        return secrets.token_hex(8)


def compute_library_digests(runner: Runner, command: str, directory: Path, timeout_seconds: float) -> list[str]:
    """Run `command` in `directory`, and return the sorted digests of the libraries that its processes load."""
    with tempfile.TemporaryDirectory(prefix="rlcompopt-") as log_directory:
        variables = f"LD_DEBUG=files LD_DEBUG_OUTPUT={shlex.quote(log_directory)}/log"
        runner.run(f"export {variables}\n{command}", directory, timeout_seconds)
        names = {name for log in Path(log_directory).iterdir() for name in _LOADED_LIBRARY.findall(log.read_bytes())}
    return sorted(_compute_file_digest(directory / os.fsdecode(name)) for name in names)
