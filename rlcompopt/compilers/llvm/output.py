"""From candidate sequences and plans to an object that has been checked."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rlcompopt.compilers.base import Compiler, Passes
from rlcompopt.compilers.disassembly import parse_frame_sizes
from rlcompopt.compilers.llvm.baseline import Baseline, ContractViolation, GeneratedCode
from rlcompopt.compilers.llvm.plan import OZ, Pipeline, Plan
from rlcompopt.compilers.llvm.stages import carry_out, read_constants_to_check
from rlcompopt.compilers.objects import object_size
from rlcompopt.compilers.program import Program
from rlcompopt.errors import CompilerFailure

_MAX_PINNING_ROUNDS = 2
_MERGING_PASSES = ("mergefunc", "tidy")


class Written(NamedTuple):
    pipeline: Pipeline
    object: bytes
    # Smaller candidates that failed a check, with the reason.
    rejected: tuple[str, ...] = ()
    # What -fstack-usage reports for the object. Empty for clang's own, and for one that was not checked.
    stack_usage: str = ""

    @property
    def size(self) -> int:
        return object_size(self.object)


def by_size(sizes: Mapping[Passes, int | None], baseline: int) -> list[Passes]:
    """The candidates that beat the baseline, smallest first."""
    winners = {passes: size for passes, size in sizes.items() if size is not None and size < baseline}
    return sorted(winners, key=winners.__getitem__)


def write(compiler: Compiler, program: Program, pipeline: Pipeline, baseline: Baseline | None) -> Written:
    """Have clang generate the object of `pipeline`. With a `baseline`, raise CompilerFailure if it fails a check."""
    if baseline:
        baseline.check_pipeline(pipeline)
    with compiler.loaded(program) as session:
        carry_out(session, pipeline)
        if not baseline:
            return Written(pipeline, session.generate_code())
        constants = read_constants_to_check(session, baseline)
        contents, stack_usage = session.generate_with_stack_usage()
    if violations := baseline.find_violations(GeneratedCode(contents, parse_frame_sizes(stack_usage), constants)):
        raise ContractViolation(violations)
    return Written(pipeline, contents, stack_usage=stack_usage)


def _convert_to_plan(passes: Passes) -> Plan:
    """mergefunc ignores alias metadata and some flags, so no pass that relies on them may follow it."""
    last = tuple(name for name in _MERGING_PASSES if name in passes)
    return Plan(tuple(name for name in passes if name not in last), last=last)


def _write_with_pins(compiler: Compiler, program: Program, pipeline: Pipeline, baseline: Baseline) -> Written:
    """As `write`, but pin the functions that fail a check and try again."""
    plan = pipeline if isinstance(pipeline, Plan) else _convert_to_plan(pipeline)
    for _ in range(_MAX_PINNING_ROUNDS):
        try:
            return write(compiler, program, plan, baseline)
        except ContractViolation as failure:
            if not (pins := baseline.select_pins(failure.violations) - plan.pinned):
                raise
            plan = replace(plan, pinned=plan.pinned | pins)
    return write(compiler, program, plan, baseline)


def first_sound(compiler: Compiler, program: Program, candidates: Iterable[Pipeline], baseline: Baseline) -> Written:
    """The first candidate that passes the checks, if it is smaller than the baseline."""
    best, rejected = Written((OZ,), baseline.object), []
    for pipeline in candidates:
        try:
            written = _write_with_pins(compiler, program, pipeline, baseline)
        except CompilerFailure as failure:
            rejected.append(str(failure))
        else:
            best = written if written.size < best.size else best
            break
    return best._replace(rejected=tuple(rejected))
