"""The state of an llvm worker, with a clock on LLVM's call that runs passes. For overhead.py."""

from time import perf_counter

from rlcompopt.compilers.llvm import state
from rlcompopt.compilers.llvm.capi import api


class State(state.State):
    def __init__(self):
        super().__init__()
        self._seconds, self._run_passes, api.RunPasses = 0.0, api.RunPasses, self._timed

    def _timed(self, *arguments):
        started = perf_counter()
        error = self._run_passes(*arguments)
        self._seconds += perf_counter() - started
        return error

    def seconds_in_passes(self):
        return self._seconds
