"""The caller's end of a worker: a process that holds LLVM, under time and memory limits."""

import os
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

import rlcompopt
from rlcompopt.compilers.workers.wire import Wire
from rlcompopt.errors import CompilerFailure, InputError, ToolchainError, require_positive
from rlcompopt.paths import cache

# A worker stops itself on processor time. The clock is for one that is stopped or starved.
_WALL_CLOCK_ALLOWANCE = 10
_MINIMUM_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 300, 1 << 30
_LOG_TAIL_BYTES = 1 << 16
# Freed memory is kept, as faulting it in again is slow. Freed blocks merge at once, or scratch data would be spread
# over pages that each fork then has to copy.
_MALLOC = {"trim_threshold": 128 << 20, "mmap_threshold": 32 << 20, "tcache_count": 0, "mxfast": 0}


class WorkerKilled(CompilerFailure):
    """A worker was killed or stopped from outside, so the same request may succeed another time."""


class Limits(msgspec.Struct, frozen=True):
    """What one request to a compiler process may use."""

    # Processor time, so that the load on the machine changes no result.
    seconds: float = 120.0
    memory_bytes: int = 8 << 30

    def __post_init__(self) -> None:
        if not 0 < self.seconds <= _LONGEST_WAIT_SECONDS:
            raise InputError(f"the time limit must be above 0 and at most 2**30 seconds, not {self.seconds}")
        require_positive("the memory limit", self.memory_bytes)


class Worker:
    def __init__(self, limits: Limits) -> None:
        """Make the channels. A process comes from `spawn`, or from another worker's `fork`."""
        self.limits = limits
        self.pid: int | None = None
        self._channel, self._theirs = socket.socketpair()
        # Whatever default timeout the user's program has set.
        self._channel.setblocking(True)
        self._theirs.setblocking(True)
        wait = min(max(_WALL_CLOCK_ALLOWANCE * limits.seconds, _MINIMUM_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", int(wait), 0))
        self._wire = Wire(self._channel)
        # Threads that fork this worker take turns.
        self._turn = threading.Lock()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    @property
    def alive(self) -> bool:
        return self._channel.fileno() >= 0

    def spawn(self, state_module: str, library: Path) -> subprocess.Popen[bytes]:
        tunables = [f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items()]
        environment = os.environ | {
            "GLIBC_TUNABLES": ":".join([*tunables, *os.environ.get("GLIBC_TUNABLES", "").split()]),
            "RLCOMPOPT_WORKER_LIBRARY": str(library),
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join([*map(os.path.abspath, sys.path), str(Path(rlcompopt.__file__).parents[1])]),
        }
        if os.environ.get("RLCOMPOPT_CACHE"):
            environment["RLCOMPOPT_CACHE"] = str(cache())  # it may be relative
        with self._theirs:
            return subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "rlcompopt.compilers.workers.server",
                    str(self._theirs.fileno()),
                    state_module,
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[self._theirs.fileno()],
                env=environment,
                cwd="/",
                start_new_session=True,
            )

    def fork(self, limits: Limits) -> "Worker":
        child = Worker(limits)
        with child._theirs:
            child.pid = self.call("fork", limits.memory_bytes, files=(child._theirs.fileno(), child._log.fileno()))
        return child

    def call(self, request: str, *arguments: Any, files: tuple[int, ...] = ()) -> Any:
        with self._turn:
            if not self.alive:
                raise CompilerFailure("this program's state was lost in an earlier failure; load it again")
            started = time.monotonic()
            try:
                self._wire.send((self.limits.seconds, request, *arguments), files)
                (error, result), _ = self._wire.receive()
            except (EOFError, ConnectionError, BlockingIOError) as cause:
                if isinstance(cause, BlockingIOError) and self.pid:
                    os.kill(self.pid, signal.SIGKILL)
                failure = self._describe_exit(time.monotonic() - started, isinstance(cause, BlockingIOError))
                self.close()
                raise failure from None
            except BaseException:
                self.close()  # interrupted: the answer on its way would be taken for the next one
                raise
            if error:
                self.close()
                raise CompilerFailure(error)
            return result

    def _describe_exit(self, elapsed_seconds: float, was_stopped: bool) -> CompilerFailure:
        """The exit status is not ours to read, but a worker that ends by its own fault writes to its log first."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        log = re.sub(r"(?m)^warning:.*", "", self._log.read().decode(errors="replace"))
        stderr, crash_report, _ = log.partition("Fatal Python error")
        stderr_tail = stderr.strip()[-1000:]
        if any(sign in stderr_tail for sign in ("out of memory", "bad_alloc", "MemoryError")):
            return CompilerFailure(f"LLVM passed its memory limit of {self.limits.memory_bytes >> 20} MiB")
        if elapsed_seconds >= self.limits.seconds * 0.9 and not was_stopped:
            return CompilerFailure(f"LLVM passed its time limit of {self.limits.seconds:g} s")
        if was_stopped or not (stderr_tail or crash_report):
            return WorkerKilled("an LLVM worker was killed or stopped from outside, as by the out-of-memory killer")
        return CompilerFailure(f"LLVM stopped: {stderr_tail}" if stderr_tail else "LLVM crashed")

    def close(self) -> None:
        self._channel.close()
        self._log.close()

    def __del__(self) -> None:
        with suppress(AttributeError):
            self.close()


class Origin:
    """The worker that all others of one compiler are forked from. It ends with this process."""

    def __init__(self, state_module: str, library: Callable[[], Path]) -> None:
        self._state_module, self._library = state_module, library
        self._forget()
        # A forked caller (a vector environment, a data loader) must not speak on its parent's socket.
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._has_readers = False
        self._process: subprocess.Popen[bytes] | None = None

    def start_worker(self, limits: Limits, with_readers: bool) -> Worker:
        """A worker without the readers of counts and graphs starts sooner, and loads them itself if it must."""
        with self._lock:
            if not (self._worker and self._worker.alive and self._process and self._process.poll() is None):
                library = self._library()
                self._worker, self._has_readers = Worker(Limits()), False
                self._process = self._worker.spawn(self._state_module, library)
            try:
                if with_readers and not self._has_readers:
                    self._worker.call("load_readers")
                    self._has_readers = True
                return self._worker.fork(limits)
            except CompilerFailure as failure:
                raise ToolchainError(f"cannot start a compiler process: {failure}") from None
