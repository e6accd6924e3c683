"""Run one of LLVM 10's passes a function at a time, to leave some out and verify only the changed. Workers only."""

from rlcompopt.compilers.llvm import native as n
from rlcompopt.compilers.llvm.address_table import Table, clear, find, insert
from rlcompopt.compilers.llvm.module import VERIFIER_RETURNS_STATUS

# isort: split
import numpy as np
from numpy.typing import NDArray

_run_on = n.bind("RunFunctionPassManager", "ipp")
_is_broken = n.bind("VerifyFunction", "ipi")
UNCHANGED, CHANGED, BROKEN = range(3)
# A function with more is taken to have a loop.
_MOST_BLOCKS = 2048
# The verifier takes so many in a row, since taking turns with the pass would drive both out of the cache.
_VERIFIED_TOGETHER = 256


@n.compiled
def _may_loop(function: int, earlier: Table) -> bool:
    """Every cycle has an edge that goes back in the order of blocks."""
    blocks, block = 0, n.first_block(function)
    while block:
        blocks, block = blocks + 1, n.next_block(block)
    if blocks > _MOST_BLOCKS:
        return True
    bits, block = clear(earlier, blocks), n.first_block(function)
    while block:
        insert(earlier, bits, block, 1)
        terminator = n.terminator_of(block)
        for index in range(n.successor_count(terminator)):
            if find(earlier, bits, n.successor_at(terminator, index)):
                return True
        block = n.next_block(block)
    return False


@n.compiled
def _run(module: int, manager: int, only_loops: int, verify: int, table: Table, changed: NDArray[np.int64]) -> int:
    outcome, waiting = UNCHANGED, 0
    function = n.first_function(module)
    while function:
        if n.first_block(function) and (not only_loops or _may_loop(function, table)) and _run_on(manager, function):
            changed[waiting] = function
            waiting += 1
        function = n.next_function(function)
        if waiting == len(changed) or not function:
            for each in changed[:waiting]:
                outcome = max(outcome, BROKEN if verify and _is_broken(each, VERIFIER_RETURNS_STATUS) else CHANGED)
            waiting = 0
    return outcome


_table, _changed = np.zeros((2 * _MOST_BLOCKS, 2), np.int64), np.zeros(_VERIFIED_TOGETHER, np.int64)


def run(module: int, manager: int, only_loops: bool, verify: bool) -> int:
    """One of UNCHANGED, CHANGED and BROKEN."""
    return _run(module, manager, only_loops, verify, _table, _changed)
