"""The journal of a validation run."""

from typing import Literal

import msgspec

from rlcompopt.storage import Stored
from rlcompopt.validation.bench import Settings

# In place of a pipeline: clang's own object, and the choice of the default optimiser.
CLANG, OPTIMISER = "clang", "optimize"


class Header(Stored, kw_only=True, tag="rlcompopt.validation"):
    """All that a verdict depends on, apart from a case's `program`, `passes` and `baseline_digest`."""

    compiler: str
    toolchain: str
    settings: Settings
    csmith_options: tuple[str, ...]
    # A digest of the programs that come from files.
    sources: str
    # The release, the policy, the budget and the tuned plans.
    optimiser: str


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    program: str
    # One pipeline for all source files, or one for each.
    passes: tuple[str, ...]
    # "crashed" is said of the compiler, and "skipped" where the baseline is of no use.
    verdict: Literal["same", "wrong", "crashed", "skipped"]
    detail: str = ""
    # The digest of our objects, unless they are clang's own.
    objects: str = ""
    # For a wrong result: what is left of the passes.
    shortest: tuple[str, ...] = ()
    baseline_status: int = 0
    # The optimiser kept clang's object, so the verdict is on its best plan.
    losing_plan: bool = False
    # Why the default optimiser dropped candidates.
    lost_candidates: tuple[str, ...] = ()
    # Of the baseline's executable, shared libraries and behaviour. The verdict is reused only while it is unchanged.
    baseline_digest: str = ""
