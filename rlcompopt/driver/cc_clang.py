"""Run clang for rlcompopt-cc, in the caller's environment. Output comes through pipes, so a full disk cannot cut it."""

import errno
import os
import select
import subprocess
import tty
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rlcompopt.compilers.llvm.jobs import BITCODE_MAGIC, Job, jobs_in
from rlcompopt.compilers.response_files import fit_command_line
from rlcompopt.errors import ToolchainError

_POLL_INTERVAL_MILLISECONDS = 500


def _read_to_end(descriptors: list[int], on_idle: Callable[[], None] = lambda: None) -> list[bytes]:
    chunks: dict[int, list[bytes]] = {descriptor: [] for descriptor in descriptors}
    poller, open_count = select.poll(), len(descriptors)
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    while open_count:
        if not (events := poller.poll(_POLL_INTERVAL_MILLISECONDS)):
            on_idle()
        for descriptor, _ in events:
            try:
                chunk = os.read(descriptor, 1 << 16)
            except OSError as error:
                if error.errno != errno.EIO:  # end of file, on a pseudoterminal
                    raise
                chunk = b""
            chunks[descriptor].append(chunk)
            if not chunk:
                poller.unregister(descriptor)
                open_count -= 1
    return [b"".join(parts) for parts in chunks.values()]


def _is_opening_fifo(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/wchan").read_text() in ("wait_for_partner", "fifo_open")
    return False


class Clang:
    def __init__(self, path: str, environment: dict[bytes, bytes]) -> None:
        self._path, self._environment = path, environment

    def run_driver(self, arguments: Sequence[str]) -> int:
        """Return the exit status, as a shell would give it."""
        status = subprocess.run([self._path, *arguments], env=self._environment, close_fds=False).returncode
        return status if status >= 0 else 128 - status

    def list_jobs(self, arguments: Sequence[str]) -> list[Job]:
        """Empty where the driver reports an error."""
        # On a terminal, the driver adds flags for the colour and width of diagnostics.
        reader, writer = os.openpty() if os.isatty(2) else os.pipe()
        with os.fdopen(reader, "rb"):
            with os.fdopen(writer, "wb"):
                if os.isatty(writer):
                    tty.setraw(writer)
                command = [self._path, "-###", *arguments]
                process = subprocess.Popen(
                    command, env=self._environment, close_fds=False, stdout=subprocess.DEVNULL, stderr=writer
                )
            (listing,) = _read_to_end([reader])
        return [] if self._wait(process) else jobs_in(os.fsdecode(listing))

    def run_job(self, job: Job, output_options: Sequence[str] = ()) -> tuple[int, list[bytes]]:
        """Run `job` as the driver would. Return its status, and what it wrote for each of `output_options`."""
        return self._run(job, output_options, is_repeat=False)

    def repeat_job(self, job: Job, output_option: str) -> bytes | None:
        """Run `job`, whose inputs were read before, with no diagnostics. None where it fails.

        A drained pipe would read as an empty header, so the job inherits none: reading one is an error.
        """
        status, (output,) = self._run(job, [output_option], is_repeat=True)
        # Bitcode is written only after the front end has succeeded; see `run_tool` for the error that can follow.
        return None if status and not output.startswith(BITCODE_MAGIC) else output

    def _run(self, job: Job, output_options: Sequence[str], is_repeat: bool) -> tuple[int, list[bytes]]:
        with ExitStack() as stack:
            with ExitStack() as writers:
                readers, inherited = [], []
                for option in output_options:
                    reader, writer = os.pipe()
                    stack.callback(os.close, reader)
                    writers.callback(os.close, writer)
                    readers.append(reader)
                    inherited.append(writer)
                    job = job.replace_value(option, f"/proc/self/fd/{writer}")
                arguments, response_files = fit_command_line(job.words, writers)
                inherited += response_files
                options: dict[str, Any] = {"close_fds": False}
                if is_repeat:
                    # Unlike /dev/null, a directory cannot be read as /dev/stdin.
                    writers.callback(os.close, stdin := os.open("/", os.O_PATH))
                    options = {"stdin": stdin, "pass_fds": inherited}
                    options |= dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
                for descriptor in inherited:
                    os.set_inheritable(descriptor, True)
                process = subprocess.Popen(
                    [self._path, *arguments], env=self._environment, cwd=job.directory, **options
                )
            is_blocked = False

            def kill_if_blocked() -> None:
                nonlocal is_blocked
                # The writer of a named pipe served the first run, and is gone.
                if is_repeat and _is_opening_fifo(process.pid):
                    is_blocked = True
                    process.kill()

            outputs = _read_to_end(readers, kill_if_blocked)
            return process.wait() if is_blocked else self._wait(process), outputs

    def _wait(self, process: subprocess.Popen[bytes]) -> int:
        """An exit status above 1 is no verdict on the input, and must not select another way to compile it."""
        if (status := process.wait()) not in (0, 1):
            cause = f"was terminated by signal {-status}" if status < 0 else f"exited with status {status}"
            raise ToolchainError(f"{self._path} {cause}")
        return status
