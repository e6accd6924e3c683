"""The main loop of a worker process. It answers with the methods of the `State` of a named module.

The first worker loads LLVM and is only ever forked. A fork is quick, and it is the one exact copy of a
module: cloning through LLVM reorders use lists, which changes later results.
"""

import ctypes
import faulthandler
import importlib
import os
import resource
import signal
import socket
import sys
import traceback
from typing import Any

from rlcompopt.compilers.workers.wire import Wire
from rlcompopt.errors import RlcompoptError

_PR_SET_CHILD_SUBREAPER = 36


def _become_child(log: int, memory_bytes: int) -> None:
    os.dup2(log, sys.stderr.fileno())
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes if hard < 0 else min(memory_bytes, hard), hard))


def serve(wire: Wire, state: Any) -> None:
    while True:
        (seconds, request, *arguments), files = wire.receive()
        # The default action of the signal ends the process, even in the middle of a pass.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        if request != "fork":
            try:
                wire.send((None, getattr(state, request)(*arguments)))
            except RlcompoptError as failure:
                wire.send((str(failure), None))
            continue
        served, log = files
        if child := os.fork():
            wire.send((None, child))
        else:
            os.dup2(served, wire.channel.fileno(), inheritable=False)
            _become_child(log, *arguments)
        os.close(served)
        os.close(log)


def main() -> None:
    first = os.getpid()
    # Workers whose parent has closed come to the first one, and the kernel reaps them all.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A crash then leaves a report in the log, which tells it from a kill.
    faulthandler.enable(all_threads=False)
    state = importlib.import_module(sys.argv[2]).State()
    try:
        serve(Wire(socket.socket(fileno=int(sys.argv[1]))), state)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    if os.getpid() == first:
        # The caller is gone. End the workers that are too busy to notice.
        os.killpg(first, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main()
