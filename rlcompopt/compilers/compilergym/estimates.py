"""Instruction counts remembered by state, for searches. Workers only.

A search tries sequences that differ in a pass or two. They share their start, the new pass often changes nothing,
and where it does the states often meet again. A state that is read back from bitcode has its use lists in another
order, so a count can differ a little from an episode's: labels and scores never come from here.
"""

from collections import OrderedDict
from dataclasses import dataclass, field

import xxhash

from rlcompopt.compilers.compilergym.passes import run, stripped
from rlcompopt.compilers.llvm.module import Module
from rlcompopt.compilers.llvm.reading import readers

_REMEMBERED_BYTES = 2 << 30


@dataclass(slots=True)
class _State:
    digest: int
    bitcode: bytes
    instructions: int
    # The digest of the state that each pass tried so far leads to.
    after: dict[str, int] = field(default_factory=dict)


class Estimates:
    def __init__(self) -> None:
        self._states: OrderedDict[int, _State] = OrderedDict()
        self._bytes = 0
        # The one module that is open, and the state that it is in.
        self._module = Module(b"", keep_names=True)
        self._open: _State | None = None

    def count_along(self, bitcode: bytes, passes: list[str]) -> list[int]:
        state = self._recall(xxhash.xxh3_64_intdigest(bitcode))
        if state is None:
            self._load(bitcode)
            state = self._open = self._state_of(bitcode)
        counts = []
        for name in passes:
            state = self._recall(state.after.get(name, 0)) or self._apply(state, name)
            counts.append(state.instructions)
        return counts

    def _count(self) -> int:
        return readers()["instructions"](self._module)

    def _load(self, bitcode: bytes) -> None:
        self._module.close()
        self._module = stripped(bitcode)

    def _apply(self, state: _State, name: str) -> _State:
        if self._open is not state:
            self._load(state.bitcode)
        changed = run(self._module, name) or self._count() != state.instructions
        self._open = self._state_of(self._module.bitcode()) if changed else state
        state.after[name] = self._open.digest
        return self._open

    def _recall(self, digest: int) -> _State | None:
        if digest in self._states:
            self._states.move_to_end(digest)
        return self._states.get(digest)

    def _state_of(self, bitcode: bytes) -> _State:
        """`bitcode` is that of the open module."""
        digest = xxhash.xxh3_64_intdigest(bitcode)
        state = self._recall(digest)
        if state is None:
            state = self._states[digest] = _State(digest, bitcode, self._count())
            self._bytes += len(bitcode)
            while self._bytes > _REMEMBERED_BYTES:
                self._bytes -= len(self._states.popitem(last=False)[1].bitcode)
        return state
