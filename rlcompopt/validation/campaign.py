"""Judge many builds of many programs, side by side, and keep each verdict in a journal."""

import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import xxhash
from tqdm import tqdm

from rlcompopt.compilers.base import Compiler
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.parallel import each_finished
from rlcompopt.storage import Journal
from rlcompopt.validation.bench import Bench, Build, Objects, Settings, digest_of
from rlcompopt.validation.building import Unit
from rlcompopt.validation.hazards import select_hazards
from rlcompopt.validation.methods import Optimiser, parse_build, spell_build
from rlcompopt.validation.platforms import NoBaseline
from rlcompopt.validation.records import OPTIMISER, Case, Header
from rlcompopt.validation.reduction import reduce
from rlcompopt.validation.running import Runner
from rlcompopt.validation.subjects import CSMITH_OPTIONS, Files, Subject

# The `passes` of a Case.
Asked = tuple[str, ...]

# Builds that share one start of clang, and that an interruption can lose.
_BATCH = 25
_DETAIL_CHARACTERS = 1000
# Stands for the system's libraries, so that resuming a run does not rebuild every csmith program.
_LIBRARY_PROBE = replace(select_hazards(["varargs"])[0], name="library probe")


class Campaign:
    def __init__(self, compiler: Compiler, settings: Settings, optimiser: Optimiser | None = None) -> None:
        """With an optimiser, that chooses the passes."""
        self._compiler, self._settings, self._optimiser = compiler, settings, optimiser
        self._benches: dict[Subject, Bench | NoBaseline] = {}
        self._baseline_digests: dict[Subject, str] = {}

    def run(self, asked: Mapping[Subject, Sequence[Asked]], journal: Path | None, jobs: int | None) -> list[Case]:
        """A case for each build of each program. A stored verdict is reused if its baseline is unchanged."""
        with ExitStack() as stack:
            scratch = tempfile.TemporaryDirectory(prefix="rlcompopt-", ignore_cleanup_errors=True)
            self._scratch = Path(stack.enter_context(scratch))
            self._runner = stack.enter_context(closing(Runner()))
            book = stack.enter_context(closing(Journal(journal, self._header(asked), Case))) if journal else None
            self._has_journal = book is not None
            self._stored_cases = {
                (case.program, case.passes, case.baseline_digest): case
                for case in (book.records if book else [])
                if case.verdict != "skipped" and case.baseline_digest
            }
            distinct = {subject: list(dict.fromkeys(builds)) for subject, builds in asked.items()}
            cases = {}
            judged = stack.enter_context(closing(self._judged(distinct, jobs)))
            for case in tqdm(judged, "validating", sum(map(len, distinct.values())), disable=None):
                cases[case.program, case.passes] = case
                if book and (case.program, case.passes, case.baseline_digest) not in self._stored_cases:
                    book.append(case)
        return [cases[subject.name, passes] for subject, builds in distinct.items() for passes in builds]

    def _header(self, subjects: Mapping[Subject, object]) -> Header:
        sources, plans = xxhash.xxh3_64(), xxhash.xxh3_64()
        for subject in subjects:
            if isinstance(files := subject.origin, Files):
                for path in files.fixed:
                    sources.update((files.directory / path).read_bytes())
                # A file that does not compile is reported with its cases.
                with suppress(InputError):
                    for path in files.sources:
                        flags = files.combine_flags(self._settings.flags)
                        unit = Unit(self._compiler, path, flags, files.directory, self._settings.level)
                        sources.update(unit.program.bitcode)
                        if self._optimiser and not subject.is_ours:
                            plans.update(msgspec.json.encode(self._optimiser.tuned(unit)))
        return Header(
            compiler=self._compiler.name,
            toolchain=self._compiler.toolchain,
            settings=self._settings,
            csmith_options=CSMITH_OPTIONS,
            sources=sources.hexdigest(),
            optimiser=f"{self._optimiser.identity} {plans.hexdigest()}" if self._optimiser else "",
        )

    def _judged(self, asked: Mapping[Subject, Sequence[Asked]], jobs: int | None) -> Generator[Case, None, None]:
        batches = [
            (subject, builds[start : start + _BATCH])
            for subject, builds in asked.items()
            for start in range(0, len(builds), _BATCH)
        ]
        unfinished = Counter(subject for subject, _ in batches)
        subjects = enumerate([*unfinished, _LIBRARY_PROBE])
        self._places = {subject: (self._scratch / str(index), threading.Lock()) for index, subject in subjects}
        for index, cases in each_finished(lambda batch: self._resume_batch(*batch), batches, jobs):
            subject = batches[index][0]
            unfinished[subject] -= 1
            if not unfinished[subject] and subject in self._benches:
                del self._benches[subject]
                shutil.rmtree(self._places[subject][0])
            yield from cases

    def _bench(self, subject: Subject) -> Bench | NoBaseline:
        folder, lock = self._places[subject]
        with lock:
            if subject not in self._benches:
                folder.mkdir()
                try:
                    self._benches[subject] = bench = Bench(
                        self._compiler, subject, self._settings, self._runner, folder
                    )
                    if self._has_journal and self._get_digest_source(subject) == subject:
                        self._baseline_digests[subject] = bench.compute_baseline_digest()
                except NoBaseline as reason:
                    self._benches[subject] = reason
        return self._benches[subject]

    def _get_digest_source(self, subject: Subject) -> Subject:
        is_plain_csmith = isinstance(subject.origin, int) and not self._settings.link_flags
        return _LIBRARY_PROBE if is_plain_csmith else subject

    def _get_baseline_digest(self, subject: Subject) -> str:
        """Empty without a journal or without a baseline."""
        source = self._get_digest_source(subject)
        if self._has_journal:
            self._bench(source)
        return self._baseline_digests.get(source, "")

    def _resume_batch(self, subject: Subject, batch: Sequence[Asked]) -> list[Case]:
        digest = self._get_baseline_digest(subject)
        stored = {passes: self._stored_cases.get((subject.name, passes, digest)) for passes in batch}
        pending = [passes for passes, case in stored.items() if case is None]
        judged = self._judge_batch(subject, pending) if pending else []
        return [
            *filter(None, stored.values()),
            *(msgspec.structs.replace(case, baseline_digest=digest) for case in judged),
        ]

    def _judge_batch(self, subject: Subject, batch: Sequence[Asked]) -> list[Case]:
        bench = self._bench(subject)
        if isinstance(bench, NoBaseline):
            return [Case(subject.name, passes, "skipped", str(bench)[:_DETAIL_CHARACTERS]) for passes in batch]
        if self._optimiser:
            return [_judge_optimiser(bench, passes, self._optimiser) for passes in batch]
        builds = [parse_build(self._compiler, passes, len(bench.units)) for passes in batch]
        return [_judge(bench, *each) for each in zip(batch, builds, bench.build(builds), strict=True)]


def _judge_optimiser(bench: Bench, passes: Asked, optimiser: Optimiser) -> Case:
    is_ours = bench.subject.is_ours
    choices = [optimiser.choose(unit, () if is_ours else optimiser.tuned(unit)) for unit in bench.units]
    # clang's object would only be compared with itself. The user asks about what ships, but we ask about the plans.
    losing = tuple(choice.losing_plan for choice in choices)
    if is_losing := is_ours and not bench.subject.is_guarantee and any(losing):
        case = _judge(bench, passes, losing, *bench.build([losing]))
    else:
        case = _judge(bench, passes, tuple(each.pipeline for each in choices), tuple(each.object for each in choices))
    lost = tuple(reason[:_DETAIL_CHARACTERS] for choice in choices for reason in choice.lost_candidates)
    return msgspec.structs.replace(case, losing_plan=is_losing, lost_candidates=lost)


def _judge(bench: Bench, passes: Asked, build: Build, objects: Objects | CompilerFailure) -> Case:
    name = bench.subject.name
    if isinstance(objects, CompilerFailure):
        return Case(name, passes, "crashed", str(objects)[:_DETAIL_CHARACTERS])
    digest = "" if objects == bench.baseline else digest_of(objects)
    difference = bench.compare(objects)
    if difference is None:
        return Case(name, passes, "same", objects=digest, baseline_status=bench.status)
    try:
        bench.check_baseline()
    except NoBaseline as reason:
        return Case(name, passes, "skipped", str(reason))
    shortest: Asked = ()
    # Even the empty pipeline breaks a guarantee, so a reduced one would not identify the optimizer's fault.
    if not (bench.subject.is_guarantee and passes == (OPTIMISER,)):
        build, difference = reduce(bench, build, difference)
        shortest = spell_build(build)
    return Case(name, passes, "wrong", difference.detail[:_DETAIL_CHARACTERS], digest, shortest, bench.status)
