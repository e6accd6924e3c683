"""Run a program that may crash, hang, flood its output or start others, and leave none of them behind."""

import os
import select
import signal
import subprocess
import threading
import time
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import xxhash

from rlcompopt.errors import RlcompoptError

# All output is compared, by its digest. This much is kept to show the difference.
_KEPT_BYTES = 1 << 16
_SHOWN_CHARACTERS = 120
# Standard input is a pipe that only we can write to. It ends when we do, even by kill -9, and so does the group.
# Only the shell keeps its standard error pipe open (as descriptor 4), so end-of-file on it means that the shell exited.
_GUARDED = """
ulimit -c 0; exec 3<&0 </dev/null 4>&2 2>&1
{ read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 4>&- &
(eval "$1") 3<&- 4>&-; status=$?
kill -KILL $!; wait $! 2>/dev/null; exit $status
"""


class Behaviour(NamedTuple):
    # As a shell reports it: 128 + N after signal N. None when the time was up.
    status: int | None
    # Of standard output and standard error together.
    digest: int
    start: bytes

    def difference_from(self, expected: "Behaviour") -> str | None:
        if self == expected:
            return None
        if self.status is None:
            return "it does not end in time"
        found = [f"exit status {self.status}, not {expected.status}"] if self.status != expected.status else []
        if self.digest != expected.digest:
            lines = zip_longest(self.start.splitlines(True), expected.start.splitlines(True), fillvalue=b"")
            differing = (
                f"line {number} of the output is {_shown(ours)}, not {_shown(theirs)}"
                for number, (ours, theirs) in enumerate(lines, 1)
                if ours != theirs
            )
            found.append(next(differing, f"the output differs after its first {_KEPT_BYTES >> 10} KiB"))
        return "; ".join(found)

    def __str__(self) -> str:
        last_line = self.start.rstrip().rpartition(b"\n")[2]
        return f"exit status {self.status}" + (f", after the output {_shown(last_line)}" if last_line else "")


def _shown(line: bytes) -> str:
    return repr(line.decode(errors="replace").removesuffix("\n")[:_SHOWN_CHARACTERS])


class Runner:
    """Any number of threads may use one. Closing it ends all that is still running."""

    def __init__(self) -> None:
        theirs, ours = os.pipe()
        self._theirs, self._ours = os.fdopen(theirs, "rb"), os.fdopen(ours, "wb")
        self._lock = threading.Lock()

    def run(self, command: str, directory: Path, seconds: float) -> Behaviour:
        with self._lock:
            self.check_open()
            process = subprocess.Popen(
                ["/bin/sh", "-c", _GUARDED, "sh", command],
                stdin=self._theirs,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=directory,
                start_new_session=True,
            )
        with process:
            try:
                in_time, digest, start = _read_until_exit(process, time.monotonic() + seconds)
            finally:
                # It has not been waited for, so the number is still its own.
                os.killpg(process.pid, signal.SIGKILL)
        self.check_open()
        return Behaviour(process.returncode if in_time else None, digest, start)

    def check_open(self) -> None:
        if self._ours.closed:
            raise RlcompoptError("the run was stopped")

    def close(self) -> None:
        with self._lock:
            self._ours.close()
            self._theirs.close()


def _read_until_exit(process: subprocess.Popen[bytes], deadline: float) -> tuple[bool, int, bytes]:
    """Waits for the exit, not for the end of the output, which a process in the background can hold open."""
    assert process.stdout and process.stderr
    output, digest, start = process.stdout.fileno(), xxhash.xxh3_64(), b""
    events = select.poll()
    events.register(output, select.POLLIN)
    events.register(process.stderr, select.POLLIN)
    while (left := deadline - time.monotonic()) > 0 and (ready := dict(events.poll(1000 * left))):
        if output not in ready:
            return True, digest.intdigest(), start
        if chunk := os.read(output, _KEPT_BYTES):
            digest.update(chunk)
            start += chunk[: _KEPT_BYTES - len(start)]
        else:
            events.unregister(output)
    return False, 0, b""
