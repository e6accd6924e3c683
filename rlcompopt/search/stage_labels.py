"""Labels for the two heads: what each sequence makes of each function, and what each inlining decision saves."""

import random
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from rlcompopt.compilers.llvm.compiler import PREPARE, LlvmCompiler
from rlcompopt.compilers.llvm.plan import Passes, Plan, Sizes
from rlcompopt.compilers.llvm.stages import Staged, check_plan
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.selection import Item
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.parallel import each_finished
from rlcompopt.search.inlining import Reach
from rlcompopt.search.records import Coreset
from rlcompopt.storage import Journal, Stored

# Code generations spent on a program's inlining decisions.
_INLINING_ROUNDS = 12


class StageLabelHeader(Stored, kw_only=True, tag="rlcompopt.stage-labels"):
    # Its prelude is the module stage, and its sequences are for single functions.
    coreset: Coreset


class StageLabel(msgspec.Struct, omit_defaults=True):
    program: str
    digest: str = ""
    # The whole object's size under the first sequence.
    total: int = 0
    # For each function, its size under each sequence.
    functions: dict[str, list[int]] = {}
    # A callee, the decision, and the bytes that this saved under the first sequence.
    decisions: list[tuple[str, bool, float]] = []
    error: str | None = None
    # A digest of the flags, for a program that is compiled on use.
    flags: str = ""


def prepared(compiler: LlvmCompiler, program: Program) -> Staged:
    """The program as it is before any inlining that could be decided."""
    return Staged(compiler, program, Plan((PREPARE,)))


def _decision_gains(program: Program, staged: Staged, sequence: Passes, sizes: Sizes) -> list[tuple[str, bool, float]]:
    reach = Reach(prepared(staged.compiler, program).view, staged.view)
    untried = random.Random(program.digest).sample(reach.options, len(reach.options))
    gains = []
    for _ in range(_INLINING_ROUNDS):
        if not (batch := reach.apart(untried)):
            break
        untried = [decision for decision in untried if decision not in batch]
        with suppress(CompilerFailure):
            new = Staged(staged.compiler, program, Plan(staged.plan.module, dict(batch))).measure({}, sequence)
            gains += [(*decision, gain) for (decision,), gain in reach.gains(batch, sizes, new)]
    return gains


def label_stages(
    compiler: LlvmCompiler, coreset: Coreset, items: Sequence[Item], path: Path, jobs: int | None = None
) -> dict[str, StageLabel]:
    """Append to the file at `path` the programs that it lacks, or that have changed since."""
    for sequence in coreset.sequences:
        check_plan(compiler, Plan(coreset.prelude, others=sequence))
    with closing(Journal(path, StageLabelHeader(coreset=coreset), StageLabel)) as journal:
        known = {label.program: label for label in journal.records}

        def label(item: Item) -> StageLabel:
            try:
                program = item.load()
                if (old := known.get(item.name)) and (old.digest, old.flags) == (program.digest, item.flags_digest):
                    return old
                staged = Staged(compiler, program, Plan(coreset.prelude))
                first, *rest = (staged.measure({}, sequence) for sequence in coreset.sequences)
                decisions = _decision_gains(program, staged, coreset.sequences[0], first)
            except (InputError, CompilerFailure) as error:
                return StageLabel(item.name, error=str(error))
            functions = {
                name: [size, *(each.functions.get(name, size) for each in rest)]
                for name, size in first.functions.items()
            }
            return StageLabel(item.name, program.digest, first.total, functions, decisions, flags=item.flags_digest)

        for _, result in each_finished(label, items, jobs, "label"):
            if result != known.get(result.program):
                journal.append(result)
                known[result.program] = result
        return known
