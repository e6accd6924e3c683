"""Our side of the comparison: the default optimiser, given pipelines, or random sequences."""

import random
import threading
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

import xxhash

from rlcompopt.compilers import get_compiler
from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.plan import Pipeline, Plan, spell
from rlcompopt.compilers.llvm.stages import parse_pipeline
from rlcompopt.compilers.program import Passes, Program
from rlcompopt.driver.shrinking import Shrinker
from rlcompopt.driver.tuning import Tuned, find_tuning, look_up
from rlcompopt.errors import InputError
from rlcompopt.models.heads import heads_path
from rlcompopt.models.lookup import policy_path
from rlcompopt.search.budget import PAPER_PASSES
from rlcompopt.search.two_stage import Planner
from rlcompopt.validation.bench import Build
from rlcompopt.validation.building import Unit
from rlcompopt.validation.records import CLANG

_SHORTEST_SEQUENCE = 5
# Most passes find nothing to do until variables are in registers, and until the common passes have tidied up.
_PROMOTED_SHARE, _OUTLINE_SHARES = 0.75, (0, 0.3)


def random_sequences(compiler: Compiler, program: str, count: int, seed: int) -> list[Passes]:
    """Drawn from all passes and then filtered, so that a change of the defaults leaves most sequences as they are."""
    everything, allowed = sorted(get_compiler(compiler.name, unsafe_passes=True).actions), set(compiler.actions)
    promote = next(name for name in everything if name.lstrip("-") == "sroa")
    draw = random.Random(f"{seed} {program}")
    sequences = []
    for _ in range(count):
        share, length = draw.choice(_OUTLINE_SHARES), draw.randint(_SHORTEST_SEQUENCE, PAPER_PASSES)
        names = [draw.choice(compiler.oz_outline if draw.random() < share else everything) for _ in range(length)]
        if draw.random() < _PROMOTED_SHARE:
            names[draw.randrange(_SHORTEST_SEQUENCE)] = promote
        sequences.append(tuple(name for name in names if name in allowed))
    return sequences


def parse_build(compiler: Compiler, passes: Sequence[str], files: int) -> Build:
    if len(passes) not in (1, files):
        raise InputError(f"give --passes once, or once for each source file: {files} times, not {len(passes)}")
    pipelines = tuple(None if text == CLANG else parse_pipeline(compiler, text) for text in passes)
    return pipelines * (files // len(passes))


def spell_build(build: Build) -> tuple[str, ...]:
    texts = tuple(CLANG if pipeline is None else spell(pipeline) for pipeline in build)
    return texts if len(set(texts)) > 1 else texts[:1]


class Choice(NamedTuple):
    """What the optimiser made of a file. No pipeline where that is clang's own object."""

    pipeline: Pipeline | None
    object: bytes
    lost_candidates: tuple[str, ...]
    # The best plan, where clang's object was no larger.
    losing_plan: Plan | None


class Optimiser(Shrinker):
    """What `rlcompopt optimize` does to a file."""

    def __init__(self, compiler: Compiler, policy: str, budget: int) -> None:
        if not isinstance(compiler, LlvmCompiler):
            raise InputError(f"the default optimiser runs on llvm; on {compiler.name}, give --passes or --random")
        super().__init__(compiler, policy, budget)
        weights = heads_path(policy) or policy_path(policy)
        self.identity = f"{version('rlcompopt')} {xxhash.xxh3_64_hexdigest(weights.read_bytes())} {budget}"
        self._latest = threading.local()

    def tuned(self, unit: Unit) -> tuple[Tuned, ...]:
        return look_up(self.compiler, unit.program, find_tuning(unit.path, unit.directory))

    def planned(self, program: Program, baseline: Baseline) -> Planner | None:
        self._latest.planner = planner = super().planned(program, baseline)
        return planner

    def choose(self, unit: Unit, tuned: Sequence[Tuned]) -> Choice:
        self._latest.planner = None
        shrunk = self.shrink(unit.program, Baseline(self.compiler, unit.program, unit.baseline), tuned)
        if shrunk.written.object != unit.baseline:
            return Choice(shrunk.written.pipeline, shrunk.written.object, shrunk.failures, None)
        # A plan that failed a check was not lost for its size.
        plans = self._latest.planner.plans() if self._latest.planner and not shrunk.written.rejected else iter(())
        return Choice(None, unit.baseline, shrunk.failures, next(plans, None))
