"""From addresses to numbers, by open addressing, for compiled functions. Workers only.

A table is an array with two columns. Only its first 2 ** bits rows are in use, so a small one stays in the cache.
"""

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.llvm import native as n

Table = NDArray[np.int64]


@n.compiled
def clear(table: Table, entries: int) -> int:
    """Returns the bits of a part that so many entries leave half empty. The table must have that part."""
    bits = 1
    while 1 << bits < 2 * entries:
        bits += 1
    for slot in range(1 << bits):
        table[slot, 0] = table[slot, 1] = 0
    return bits


@n.compiled
def _slot(table: Table, bits: int, address: int) -> int:
    """Where the address is, or would go."""
    mask = (1 << bits) - 1
    slot = address * 0x2545F4914F6CDD1D >> 32 & mask
    while table[slot, 0] != address and table[slot, 0] != 0:
        slot = (slot + 1) & mask
    return slot


@n.compiled
def insert(table: Table, bits: int, address: int, number: int) -> None:
    slot = _slot(table, bits, address)
    table[slot, 0], table[slot, 1] = address, number


@n.compiled
def find(table: Table, bits: int, address: int) -> int:
    """0 if it is not there."""
    return table[_slot(table, bits, address), 1]
