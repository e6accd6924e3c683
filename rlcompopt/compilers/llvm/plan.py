"""A plan: passes for the module, inlining decisions, a sequence for each function, and the code generator's options."""

from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import quote, unquote

import msgspec

from rlcompopt.compilers.llvm.call_checks import Violation
from rlcompopt.compilers.program import Passes
from rlcompopt.errors import InputError

# A function's sequence may also hold these, which hold for its code generation.
# With a frame pointer, a function's unwind entry need not follow the stack pointer, and x86 addresses are shorter.
FRAME_POINTER = "frame-pointer"
# -Oz loads constants by a push and a pop, which cost more in the unwind entry than they save in the code.
NO_MINSIZE = "no-minsize"
SETTINGS = (FRAME_POINTER, NO_MINSIZE)

# The stage that is clang's own pipeline.
OZ = "oz"

_OTHERS, _LAST, _GENERATOR, _PINNED = "*", ">", "@", "!"
_DECISIONS = {"+": True, "-": False}


class Sizes(msgspec.Struct, frozen=True):
    """One code generation's result."""

    total: int
    functions: dict[str, int]
    # How the object fails the checks against clang's, if it was checked.
    violations: tuple[Violation, ...] = ()

    @property
    def violating_functions(self) -> set[str]:
        return {name for violation in self.violations for name in violation.functions}


class Plan(msgspec.Struct, frozen=True):
    module: Passes
    # By callee: True to inline it wherever that is allowed, False to keep its calls. LLVM decides the rest.
    inlining: dict[str, bool] = {}
    functions: dict[str, Passes] = {}
    # For the functions that are not named.
    others: Passes = ()
    # Passes for the module again, at the very end.
    last: Passes = ()
    # Names of the code generator's options.
    generator: tuple[str, ...] = ()
    # Functions that get clang's own passes and inlining decisions, and no other pass or setting.
    pinned: frozenset[str] = frozenset()

    @property
    def starts_from_clang(self) -> bool:
        """Whether the module stage is exactly what clang does with the program's level and flags."""
        return self.module == (OZ,) and not self.inlining

    def groups(self) -> dict[Passes, list[str]]:
        """The functions that get each sequence, but for `others`."""
        groups = defaultdict(list)
        for name, sequence in sorted(self.functions.items()):
            if sequence != self.others and name not in self.pinned:
                groups[sequence].append(name)
        return dict(groups)

    def __str__(self) -> str:
        """MODULE;!PINNED;+INLINED;-KEPT;FUNCTIONS=PASSES;*=PASSES;>LAST;@GENERATOR, each a list with commas."""
        parts = [",".join(self.module)]
        parts += [_PINNED + _join(sorted(self.pinned))] if self.pinned else []
        for sign, decision in _DECISIONS.items():
            names = sorted(name for name, decided in self.inlining.items() if decided == decision)
            parts += [sign + _join(names)] if names else []
        parts += [f"{_join(names)}={','.join(sequence)}" for sequence, names in self.groups().items()]
        parts += [f"{_OTHERS}={','.join(self.others)}"]
        parts += [sign + ",".join(own) for sign, own in ((_LAST, self.last), (_GENERATOR, self.generator)) if own]
        return ";".join(parts)

    @classmethod
    def parse(cls, text: str) -> "Plan":
        module, *parts = (part.strip() for part in text.split(";"))
        inlining: dict[str, bool] = {}
        functions: dict[str, Passes] = {}
        others = last = generator = Passes()
        pinned: set[str] = set()
        for part in parts:
            names, equals, passes = part.partition("=")
            if names.strip() == _OTHERS:
                others = split_passes(passes)
            elif equals:
                functions |= dict.fromkeys(_split(names), split_passes(passes))
            elif part.startswith(_LAST):
                last = split_passes(part[1:])
            elif part.startswith(_GENERATOR):
                generator = split_passes(part[1:])
            elif part.startswith(_PINNED):
                pinned.update(_split(part[1:]))
            elif part[:1] in _DECISIONS:
                inlining |= dict.fromkeys(_split(part[1:]), _DECISIONS[part[0]])
            else:
                forms = "!FUNCTIONS, +CALLEES, -CALLEES, FUNCTIONS=PASSES, >LAST, @OPTIONS"
                raise InputError(f"{part!r} in a plan is none of {forms}")
        return cls(split_passes(module), inlining, functions, others, last, generator, frozenset(pinned))


# What can be done to a program: a plan, or one sequence for the whole module.
Pipeline = Plan | Passes


def spell(pipeline: Pipeline) -> str:
    return str(pipeline) if isinstance(pipeline, Plan) else ",".join(pipeline)


def part_settings(sequence: Passes) -> tuple[Passes, Passes]:
    """A function's passes, and its settings."""
    return tuple(name for name in sequence if name not in SETTINGS), tuple(filter(sequence.__contains__, SETTINGS))


def split_passes(text: str) -> Passes:
    return tuple(text.replace(",", " ").split())


def _join(names: Iterable[str]) -> str:
    return ",".join(quote(name, safe="$") for name in names)


def _split(names: str) -> list[str]:
    return [unquote(name.strip()) for name in names.split(",")]
