"""Walks that fetch instructions before they are read. Workers only.

Instructions are a linked list that passes scatter over memory, so a plain walk waits for each in turn. Several lists
wait together, so a scout walks many blocks at once. It counts a module, or runs just ahead of a reader.
"""

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.llvm import native as n

# A scout holds an instruction for each lane, the number of lanes in use, the next block to take one, and how many
# instructions it and its reader have seen.
_LANES = 16
_IN_USE, _WAITING, _SEEN, _READ = range(_LANES, _LANES + 4)
# In instructions: long enough for memory to answer, and short enough to stay in the cache.
_LEAD = 256
# Smaller modules are still in the cache after a pass, and a second walk would only cost time.
_CACHED = 50_000
_ALL = 1 << 62

Scout = NDArray[np.int64]


def new_scout() -> Scout:
    return np.zeros(_READ + 1, np.int64)


@n.compiled
def _first_block_from(function: int) -> int:
    while function and not n.first_block(function):
        function = n.next_function(function)
    return n.first_block(function) if function else 0


@n.compiled
def _take_block(scout: Scout) -> int:
    """The first instruction of the block that waits."""
    block = scout[_WAITING]
    scout[_WAITING] = n.next_block(block) or _first_block_from(n.next_function(n.function_of(block)))
    n.prefetch_block(scout[_WAITING])
    return n.first_instruction(block)


@n.compiled
def _start(scout: Scout, module: int) -> None:
    scout[_IN_USE], scout[_WAITING], scout[_SEEN] = 0, _first_block_from(n.first_function(module)), 0
    while scout[_WAITING] and scout[_IN_USE] < _LANES:
        scout[scout[_IN_USE]] = _take_block(scout)
        scout[_IN_USE] += 1


@n.compiled
def _advance(scout: Scout, until: int, with_operands: bool) -> None:
    in_use, seen = scout[_IN_USE], scout[_SEEN]
    while in_use and seen < until:
        seen += in_use
        for lane in range(in_use - 1, -1, -1):
            instruction = n.next_instruction(scout[lane])
            if not instruction and scout[_WAITING]:
                instruction = _take_block(scout)
            elif not instruction:
                in_use -= 1
                instruction = scout[in_use]
            n.prefetch_instruction(instruction, with_operands)
            scout[lane] = instruction
    scout[_IN_USE], scout[_SEEN] = in_use, seen


@n.compiled
def start(scout: Scout, module: int) -> None:
    """The module is taken to be as large as the last one."""
    scout[_IN_USE] = 0
    if scout[_READ] >= _CACHED:
        _start(scout, module)


@n.compiled
def keep_ahead(scout: Scout, read: int) -> None:
    """For a reader that has read so many instructions."""
    scout[_READ] = read
    _advance(scout, read + _LEAD, True)


@n.compiled
def first_prefetched(block: int) -> int:
    """Its first instruction. That of the next block is fetched while this one is read."""
    following = n.next_block(block)
    if following:
        n.prefetch_instruction(n.first_instruction(following), True)
        n.prefetch_block(n.next_block(following))
    return n.first_instruction(block)


@n.compiled
def next_prefetched(instruction: int) -> int:
    """To be called before the instruction is read, so that the next one is fetched meanwhile."""
    following = n.next_instruction(instruction)
    n.prefetch_instruction(following or instruction, True)
    return following


@n.compiled
def count(module: int, scout: Scout) -> int:
    _start(scout, module)
    _advance(scout, _ALL, False)
    return scout[_SEEN]
