"""The programs that an evaluation has scored so far, so that it goes on after a kill."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from rlcompopt.corpus.selection import Item
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.evaluation.protocol import Outcome
from rlcompopt.parallel import each_finished
from rlcompopt.storage import Journal, Stored

PROGRESS = "progress.jsonl"


class Evaluation(Stored, kw_only=True, tag="rlcompopt.evaluation"):
    """All that an outcome depends on, but for its program."""

    # The SHA-256 of the policy's file.
    policy: str
    toolchain: str
    actions: tuple[str, ...]
    budget: str
    methods: list[str]
    seconds: float | None
    seed: int
    time_limit: float


class Scored(msgspec.Struct):
    digest: str
    flags: str
    outcome: Outcome


def score_all(
    score: Callable[[Item], Outcome], items: Sequence[Item], path: Path, header: Evaluation, jobs: int | None
) -> list[Outcome]:
    """Score the programs that the journal at `path` lacks, that failed, or that have changed since."""
    with closing(Journal(path, header, Scored)) as journal:
        known = {each.outcome.program: each for each in journal.records if not each.outcome.error}

        def scored(item: Item) -> Scored:
            try:
                program = item.load()
            except (InputError, CompilerFailure) as error:
                return Scored("", "", Outcome(item.name, item.suite, error=str(error)))
            old = known.get(item.name)
            if old and (old.digest, old.flags, old.outcome.suite) == (program.digest, item.flags_digest, item.suite):
                return old
            return Scored(program.digest, item.flags_digest, score(item._replace(load=lambda: program)))

        outcomes = []
        for _, result in each_finished(scored, items, jobs, "evaluate"):
            if result is not known.get(result.outcome.program):
                journal.append(result)
            outcomes.append(result.outcome)
    return outcomes
