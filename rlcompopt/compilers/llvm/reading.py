"""The requests that the workers of both compilers answer. Workers only."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
import xxhash

from rlcompopt.compilers.llvm.module import Module

# isort: split
import numpy as np

from rlcompopt.compilers.graph import AUTOPHASE_INSTRUCTIONS, DATA, OPCODES
from rlcompopt.compilers.program import Function, Target


@cache
def readers() -> dict[str, Callable[[Module], Any]]:
    """Loaded late, since the replay of a plan does without them."""
    from rlcompopt.compilers.llvm.counts import count_instructions, read_autophase, read_opcode_counts
    from rlcompopt.compilers.llvm.graph_reader import read_graph

    return {
        "instructions": lambda module: count_instructions(module.address),
        "graph": lambda module: read_graph(module.address),
        "autophase": lambda module: read_autophase(module.address),
        "instcount": lambda module: read_opcode_counts(module.address),
        "ir": Module.text,
        "bitcode": Module.bitcode,
    }


class Reader(ABC):
    def __init__(self) -> None:
        self._module = Module(b"", keep_names=True)
        self._parsed: Module | None = None
        self._target = Target()
        self._snapshot = b""

    def _load(self, parse: Callable[[], Module]) -> None:
        # First, or the new module would fill the gaps in the old one. Passes and forks are slower on a scattered one.
        self._module.close()
        self._module = parse()

    @abstractmethod
    def _run(self, passes: list[Any]) -> None:
        """Apply passes, as the compiler's session spells them."""

    def step(self, passes: list[Any], objective: str | None, observation: str | None) -> tuple[Any, Any]:
        """For bytes, the caller gets a digest of the IR, as it may know the size already."""
        self._run(passes)
        observed: Any = readers()[observation](self._module) if observation else None
        if objective != "instructions":
            return self._digest() if objective else None, observed
        if observation == "autophase":
            return observed[AUTOPHASE_INSTRUCTIONS], observed
        return readers()[objective](self._module), observed

    def count_along(self, passes: list[Any]) -> list[int]:
        return [self.step([one], "instructions", None)[0] for one in passes]

    def _digest(self) -> bytes:
        self._snapshot = self._module.bitcode()
        return xxhash.xxh3_128_digest(self._snapshot + msgspec.msgpack.encode(self._target))

    def verified_bitcode(self) -> bytes:
        self._module.verify()
        return self._module.bitcode()

    def load_readers(self) -> None:
        """So that every worker forked from this one has them."""
        with Module(b"", keep_names=True) as empty:
            for read in readers().values():
                read(empty)

    def parse(self, contents: bytes, name: bytes) -> str:
        self._drop_parsed()
        self._parsed = Module(contents, name, keep_names=True)
        self._parsed.verify()
        return self._parsed.triple

    def parsed_bitcode(self, target: dict[str, Any] | None) -> bytes:
        """With a target, the very bytes that clang would hand to its first pass: labels know a program by them."""
        assert self._parsed, "a file is parsed first"
        if target:
            self._parsed.retarget(msgspec.convert(target, Target))
        bitcode = self._parsed.bitcode()
        self._drop_parsed()
        return bitcode

    def _drop_parsed(self) -> None:
        if self._parsed:
            self._parsed.close()
        self._parsed = None

    def verify(self, bitcode: bytes) -> None:
        with Module(bitcode) as module:
            module.verify()

    def extract(self, bitcode: bytes, function: int) -> bytes:
        with Module(bitcode) as module:
            module.keep_only(function)
            return module.bitcode()

    def functions(self, bitcode: bytes) -> list[Function]:
        with Module(bitcode) as module:
            nodes, edges, links = readers()["graph"](module)
            names = [name for name, _ in module.functions()]
        is_instruction = nodes[:, 0] < len(OPCODES)
        sizes = np.bincount(nodes[is_instruction, 1], minlength=len(names) + 1)[1:]
        uses = links[(edges[:, 0] == DATA) & is_instruction[links[:, 1]]]
        ends = np.searchsorted(nodes[uses[:, 1], 1], np.arange(1, len(names)), side="right")
        opcodes = np.split(nodes[is_instruction, 0], np.cumsum(sizes)[:-1])
        return [
            Function(name, int(size), xxhash.xxh3_64_intdigest(code.tobytes() + operands.tobytes()))
            for name, size, code, operands in zip(names, sizes, opcodes, np.split(nodes[uses, 0], ends), strict=False)
        ]
