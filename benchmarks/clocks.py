"""Time for work that is spread over processes."""

import time
from contextlib import suppress

import numpy as np
import psutil


def clocks():
    """The processor seconds of this process and all that descend from it, and the seconds on the wall."""
    total = 0.0
    for member in (psutil.Process(), *psutil.Process().children(recursive=True)):
        # The time of one that has just ended passes to its parent.
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return np.array([total, time.perf_counter()])
