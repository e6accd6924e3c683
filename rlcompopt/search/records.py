"""What passes between the stages: a coreset, its label on one program, and what shards agree on."""

from itertools import chain

import msgspec

from rlcompopt.compilers.base import Compiler, Passes
from rlcompopt.errors import InputError
from rlcompopt.storage import Stored


class Coreset(Stored, kw_only=True, tag="rlcompopt.coreset"):
    compiler: str
    toolchain: str
    objective: str
    # Runs before every sequence. A policy sees the program as this leaves it.
    prelude: Passes = ()
    # In the order of greedy selection, so that every prefix is a good fixed choice.
    sequences: tuple[Passes, ...]

    def pipeline(self, index: int) -> Passes:
        return self.prelude + self.sequences[index]

    def check(self, compiler: Compiler, origin: object) -> None:
        compiler.check_stored(origin, self.compiler, self.toolchain, chain(self.prelude, *self.sequences))
        if not self.sequences or not all(self.sequences):
            raise InputError(f"{origin} has no sequences, or an empty one")
        compiler.check_objective(self.objective)


class Label(msgspec.Struct, frozen=True, omit_defaults=True):
    program: str
    suite: str
    digest: str = ""
    # The instruction count before any pass. Not measured in bytes, where -Oz is what one falls back to.
    original: int | None = None
    baseline: int = 0
    # Per sequence, the sizes of its Trial: empty where it failed.
    sizes: tuple[tuple[int, ...], ...] = ()
    # Why the program has no sizes at all.
    error: str | None = None
    # A digest of the flags, for a program that is compiled on use.
    flags: str = ""


class Command(Stored, kw_only=True, tag="rlcompopt.shards"):
    """The options that all shards of a batch command share."""

    options: dict[str, str]
