"""One program in a worker: load, apply, copy, observe, measure."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rlcompopt.compilers.graph import Graph
from rlcompopt.compilers.objects import object_size
from rlcompopt.compilers.program import Program
from rlcompopt.compilers.workers.client import Worker

if TYPE_CHECKING:
    from rlcompopt.compilers.base import Compiler

_REMEMBERED_SIZES = 1 << 20


class Session(ABC):
    """After a CompilerFailure, `load` makes it usable again."""

    def __init__(self, compiler: "Compiler", worker: Worker | None = None) -> None:
        self.compiler, self._worker = compiler, worker

    @property
    def worker(self) -> Worker:
        if self._worker is None:
            self._worker = self.compiler.origin.start_worker(self.compiler.limits, with_readers=True)
        return self._worker

    @property
    def is_alive(self) -> bool:
        return self._worker is not None and self._worker.alive

    def revive(self) -> Worker:
        """The worker, or a new one in place of one that has failed."""
        if not self.is_alive:
            self._worker = None
        return self.worker

    @abstractmethod
    def _load(self, program: Program) -> None: ...

    @abstractmethod
    def _apply(self, request: str, passes: Sequence[str], *arguments: Any) -> Any:
        """Make a request that runs passes."""

    @abstractmethod
    def _is_measured_by_clang(self) -> bool:
        """Otherwise the worker generates the code."""

    def load(self, program: Program) -> None:
        self._load(program)
        self.program = program
        # For the code generator. A plan sets them.
        self.generator_options: tuple[str, ...] = ()

    def has_seen(self, program: Program) -> bool:
        """Whether work on this program is cheaper here than in another session."""
        return False

    def step(
        self, passes: Sequence[str], objective: str | None = None, observation: str | None = None
    ) -> tuple[Any, Any]:
        """Apply passes, then return the size and the observation that were asked for."""
        size, observed = self._apply("step", passes, objective, observation)
        if objective == "bytes":
            size = self._bytes(size)
        if observation in ("autophase", "instcount"):
            return size, np.frombuffer(bytearray(observed), np.int64)
        return size, Graph(*observed) if observation == "graph" else observed

    def count_along(self, passes: Sequence[str]) -> list[int]:
        """Apply passes, and return the instruction count after each."""
        return self._apply("count_along", passes)

    def measure(self, objective: str) -> int:
        return self.step((), objective)[0]

    def observe(self, observation: str) -> Any:
        return self.step((), None, observation)[1]

    def _bytes(self, digest: bytes) -> int:
        """Many sequences end in the same IR, and hashing it costs a fraction of generating its code."""
        known, by_clang = self.compiler.sizes, self._is_measured_by_clang()
        key = (digest, self.program.flags, self.generator_options) if by_clang else digest
        size = known.get(key)
        if size is None:
            if len(known) >= _REMEMBERED_SIZES:
                known.clear()
            size = known[key] = object_size(self.generate_code()) if by_clang else self.worker.call("object_size")
        return size

    def generate_code(self) -> bytes:
        """The object that clang makes of this state."""
        return self.compiler.generate_code(self.program, self.worker.call("verified_bitcode"), *self._codegen_flags)

    def generate_with_stack_usage(self) -> tuple[bytes, str]:
        bitcode = self.worker.call("verified_bitcode")
        return self.compiler.generate_with_stack_usage(self.program, bitcode, *self._codegen_flags)

    @property
    def _codegen_flags(self) -> list[str]:
        return [argument for option in self.generator_options for argument in ("-mllvm", option)]

    def fork(self) -> Self:
        """An independent session in exactly this state."""
        twin = type(self)(self.compiler, self.worker.fork(self.compiler.limits))
        twin.program, twin.generator_options = self.program, self.generator_options
        return twin

    def close(self) -> None:
        if self._worker:
            self._worker.close()
