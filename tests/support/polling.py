"""Wait for other processes."""

import time

import psutil


def wait_until(condition, timeout_seconds=120):
    """Return the first true result of `condition`, or fail the test."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {timeout_seconds} s"
        time.sleep(0.01)
    return result


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
