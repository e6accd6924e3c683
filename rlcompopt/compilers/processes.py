"""Run a program that never outlives this process."""

import fcntl
import os
import resource
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def _end_when_closed(reading_end: int, pid: int) -> None:
    """The kernel signals a pipe's owner when its writer is gone.

    PR_SET_PDEATHSIG would need Python code between fork and exec, which is unsafe beside threads.
    """
    fcntl.fcntl(reading_end, fcntl.F_SETOWN, pid)
    fcntl.fcntl(reading_end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(reading_end, fcntl.F_SETFL, os.O_ASYNC)


def _limit_memory(pid: int, memory_bytes: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if not 0 <= soft <= memory_bytes:
        resource.prlimit(pid, resource.RLIMIT_DATA, (memory_bytes, hard))


@contextmanager
def tied(
    command: Sequence[str | Path], pass_fds: Sequence[int] = (), **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """As `subprocess.Popen`, but the program is killed at the end of the block, or of this process."""
    theirs, ours = os.pipe()
    with (
        os.fdopen(theirs, "rb", 0),
        os.fdopen(ours, "wb", 0),
        subprocess.Popen(command, pass_fds=[theirs, *pass_fds], **options) as process,
    ):
        try:
            with suppress(ProcessLookupError):
                _end_when_closed(theirs, process.pid)
            yield process
        finally:
            process.kill()
            process.wait()


def run_tied(
    command: Sequence[str | Path],
    stdin: bytes = b"",
    seconds: float | None = None,
    memory_bytes: int | None = None,
    **options: Any,
) -> subprocess.CompletedProcess[bytes]:
    """As `subprocess.run`, with the output captured."""
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    with tied(command, **options) as process:
        if memory_bytes:
            with suppress(ProcessLookupError):
                _limit_memory(process.pid, memory_bytes)
        output, errors = process.communicate(stdin, seconds)
    # Ctrl-C reaches the program and our main thread, but not the thread that waits here. It is no fault of the input.
    if process.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    return subprocess.CompletedProcess(command, process.returncode, output, errors)
