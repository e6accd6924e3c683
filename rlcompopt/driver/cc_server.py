"""The server behind rlcompopt-cc. Its listening socket is its standard input. It ends soon after the build does.

Loading LLVM and the policy takes longer than most compiles, so the server holds them. It writes no file of the build.
"""

import os
import socket
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.frontend import with_frame_pointer_flag
from rlcompopt.compilers.llvm.jobs import Job
from rlcompopt.compilers.program import Program
from rlcompopt.driver.cc_channel import FAILURE, SUCCESS, Channel
from rlcompopt.driver.job_compiler import JobCompiler
from rlcompopt.driver.savings import note_saving
from rlcompopt.driver.shrinking import Shrinker
from rlcompopt.driver.tuning import find_tuning, look_up
from rlcompopt.errors import CompilerFailure, InputError, RlcompoptError
from rlcompopt.search.budget import DEFAULT_CANDIDATES

IDLE_SECONDS = 5


@cache
def _get_shrinker() -> Shrinker:
    budget = os.environ.get("RLCOMPOPT_BUDGET", "").strip() or str(DEFAULT_CANDIDATES)
    if not budget.isdecimal():
        raise InputError(f"RLCOMPOPT_BUDGET must be a whole number, not {budget!r}")
    return Shrinker(JobCompiler(), os.environ.get("RLCOMPOPT_POLICY") or "default", int(budget))


def _optimize(own_object: bytes, bitcode: bytes, directory: Path, job: Job, flags: list[str]) -> list[bytes]:
    """Return the object to write, its stack usage unless it is `own_object`, and any reason why no search ran.

    `flags` are the driver's.
    """
    shrinker = _get_shrinker()
    target = with_frame_pointer_flag(job.target(), flags, directory)
    program = Program(job.source, bitcode, target, job.words, job.level, directory)
    try:
        tuned = look_up(shrinker.compiler, program, find_tuning(Path(job.source), directory))
    except CompilerFailure:
        tuned = ()
    baseline = Baseline(shrinker.compiler, program, own_object)
    shrunk = shrinker.shrink(program, baseline, tuned)
    if not shrunk.skip_reason:
        note_saving(shrunk.written.object, baseline.size - shrunk.written.size, shrunk.replayed)
    return [shrunk.written.object, *map(os.fsencode, (shrunk.written.stack_usage, shrunk.skip_reason))]


def _serve(connection: socket.socket) -> None:
    with connection, suppress(ConnectionError, RlcompoptError):
        channel = Channel(connection)
        own_object, bitcode, *texts = channel.receive()
        directory, words, flags = map(os.fsdecode, texts)
        try:
            response = _optimize(own_object, bitcode, Path(directory), Job(tuple(words.split("\0"))), flags.split("\0"))
        except Exception as error:  # no one reads this process's own output
            cause = str(error) if isinstance(error, RlcompoptError | OSError) else repr(error)
            channel.send(FAILURE, cause.encode(errors="replace"))
        else:
            channel.send(SUCCESS, *response)


def main() -> None:
    with socket.socket(fileno=0) as listener:
        listener.settimeout(IDLE_SECONDS)
        running: list[threading.Thread] = []
        while True:
            try:
                running.append(threading.Thread(target=_serve, args=(listener.accept()[0],)))
                running[-1].start()
            except TimeoutError:
                if not any(thread.is_alive() for thread in running):
                    return
            running = [thread for thread in running if thread.is_alive()]


if __name__ == "__main__":
    main()
