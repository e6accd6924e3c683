"""Fill a corpus: project files, single functions cut from them, and generated programs."""

import random
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import msgspec

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.generators import GENERATORS, generate
from rlcompopt.corpus.sources import Source, manifest
from rlcompopt.corpus.store import SPLITS, Corpus, Entry, Suite
from rlcompopt.errors import CompilerFailure, InputError, require_choice
from rlcompopt.parallel import each_finished, parallel_map
from rlcompopt.storage import Journal, holding

# A smaller function has next to nothing to gain.
MIN_EXTRACT_INSTRUCTIONS = 40
_MADE = re.compile(r"[0-9a-f]{32}\.bc|progress\.jsonl|\.progress\.jsonl\.lock|\.[0-9a-f]{16}\.partial")


class _Outcome(msgspec.Struct):
    """With neither an entry nor an error, the source held no code."""

    name: str
    entry: Entry | None = None
    error: str | None = None


class Builder:
    def __init__(self, compiler: Compiler, corpus: Corpus, jobs: int | None = None, extracts: int = 600) -> None:
        self.compiler, self.corpus, self.jobs, self.extracts = compiler, corpus, jobs, extracts

    def build(
        self, splits: Collection[str] = SPLITS, projects: Sequence[str] = (), generated: int = 100
    ) -> list[Suite]:
        """Build the manifest's projects, or finish a build that was stopped. Returns the suites of their files."""
        known = manifest()
        for name in projects:
            require_choice("project", name, known.projects)
        chosen = {name: known.projects[name].split for name in projects or known.projects}
        chosen = {name: split for name, split in chosen.items() if split in splits}
        with_generated = generated and "train" in splits and not projects
        generators = [name for name in GENERATORS if with_generated and not self._is_complete(name)]
        # Every suite is announced first, so that a split is never read as whole while a part is missing.
        wanted = [name for name, split in chosen.items() if not self._announce(name, split)]
        for name in generators:
            with self._holding(name):
                self._open(name, "train", "generated")
        for name, sources in zip(wanted, parallel_map(known.sources, wanted, self.jobs, "fetch"), strict=True):
            with self._holding(name):
                self._add_project(name, chosen[name], sources)
        for name in generators:
            seeds = zip(range(generated), cycle(self.compiler.corpus_flags))
            makers = {str(seed): partial(generate, self.compiler, name, seed, flags) for seed, flags in seeds}
            with self._holding(name):
                self._fill(self._open(name, "train", "generated"), makers)
        return [suite for name in chosen if (suite := self.corpus.suite(name))]

    def add(self, name: str, split: str, sources: Sequence[Source]) -> Suite:
        """Add a user's project. One that was stopped starts again: its sources, headers or flags may have changed."""
        if name in manifest().projects or name in GENERATORS or name.endswith(".functions"):
            raise InputError(f"the name {name!r} is taken by a built-in project or by extracts; choose another")
        names = name, f"{name}.functions"
        folders = [self.corpus.index(each).parent for each in names]
        with holding(folders[0]):
            earlier = [suite for suite in map(self.corpus.suite, names) if suite]
            if earlier and all(suite.complete for suite in earlier):
                raise InputError(f"the name {name!r} is taken; choose another, or delete {folders[0]} and {folders[1]}")
            self._remove(*names)
            suite = self._add_project(name, split, sources)
            if not suite.entries:
                # Nothing to keep, and the name should be free for a try with other flags.
                self._remove(*names)
        return suite

    def _remove(self, *names: str) -> None:
        for index in filter(Path.exists, map(self.corpus.index, names)):
            # Only what a build makes, since --corpus may name a folder that holds other things.
            made = [file for file in index.parent.iterdir() if _MADE.fullmatch(file.name)]
            for file in (index, *made):
                file.unlink()
            with suppress(OSError):
                index.parent.rmdir()

    def _holding(self, name: str) -> AbstractContextManager[None]:
        return holding(self.corpus.index(name).parent, wait=True)

    def _parts(self, name: str, split: str) -> list[Suite]:
        require_choice("split", split, SPLITS)
        files = self._open(name, split, "files")
        return [files, self._open(f"{name}.functions", split, "functions")] if self._has_extracts(split) else [files]

    def _announce(self, name: str, split: str) -> bool:
        """Returns whether the project is already built. Then nothing is written, so the corpus may be read-only."""
        files = self.corpus.suite(name)
        is_whole = files and files.split == split and files.complete and not files.failures
        if is_whole and (not self._has_extracts(split) or self._is_complete(f"{name}.functions")):
            return True
        with self._holding(name):
            self._parts(name, split)
        return False

    def _is_complete(self, name: str) -> bool:
        return bool((suite := self.corpus.suite(name)) and suite.complete)

    def _has_extracts(self, split: str) -> bool:
        # The test split is whole files only, as a user's code is.
        return bool(self.extracts) and split != "test"

    def _open(self, name: str, split: str, kind: str) -> Suite:
        suite = self.corpus.suite(name)
        if suite is None:
            suite = Suite(name=name, split=split, kind=kind, toolchain=self.compiler.toolchain)
            self.corpus.save_suite(suite)
        elif suite.split != split:
            raise InputError(f"{name} is already in the {suite.split} split")
        return suite

    def _add_project(self, name: str, split: str, sources: Sequence[Source]) -> Suite:
        files, *functions = self._parts(name, split)
        readers = {
            source.name: partial(self.compiler.read, source.path, (*source.flags, *level), source.directory)
            for source, level in zip(sources, cycle(self.compiler.corpus_flags))
        }
        # What failed may compile now, as when a missing header has been installed.
        failed = [each for each in files.failures if each in readers]
        if any(self._make(files, each, readers[each]).error is None for each in failed):
            for suite in (*functions, files):
                self.corpus.index(suite.name).with_name("progress.jsonl").unlink(missing_ok=True)
                suite.complete, suite.entries, suite.failures = False, [], {}
                self.corpus.save_suite(suite)
        self._fill(files, readers)
        for suite in functions:
            self._fill(suite, self._extractors(files))
        return files

    def _extractors(self, files: Suite) -> dict[str, Callable[[], Program]]:
        """A seeded sample of the project's distinct functions, spread evenly over its files."""
        rng = random.Random(files.name)
        seen, ranked = set(), []
        for entry in files.entries:
            candidates = []
            for index, (fingerprint, size) in enumerate(entry.functions):
                if size >= MIN_EXTRACT_INSTRUCTIONS and fingerprint not in seen and len(entry.functions) > 1:
                    seen.add(fingerprint)
                    candidates.append(index)
            rng.shuffle(candidates)
            ranked += [(turn + rng.random(), entry, index) for turn, index in enumerate(candidates)]

        def extract(entry: Entry, index: int) -> Program:
            return self.compiler.extract(self.corpus.program(files.name, entry), index)

        ranked.sort(key=lambda item: item[0])
        return {f"{entry.name}#{index}": partial(extract, entry, index) for _, entry, index in ranked[: self.extracts]}

    def _make(self, suite: Suite, name: str, maker: Callable[[], Program]) -> _Outcome:
        try:
            program = maker()
            functions = self.compiler.functions(program)
        except (InputError, CompilerFailure) as error:
            return _Outcome(name, error=str(error)[:2000])
        return _Outcome(name, self.corpus.save_program(suite.name, name, program, functions) if functions else None)

    def _fill(self, suite: Suite, makers: Mapping[str, Callable[[], Program]]) -> None:
        if suite.complete:
            return
        progress = self.corpus.index(suite.name).with_name("progress.jsonl")
        with closing(Journal(progress, suite, _Outcome)) as journal:
            done = {each.name: each for each in journal.records if each.name in makers and not each.error}
            left = [name for name in makers if name not in done]
            for _, outcome in each_finished(
                lambda name: self._make(suite, name, makers[name]), left, self.jobs, suite.name
            ):
                journal.append(outcome)
                done[outcome.name] = outcome
            suite.entries = [entry for name in sorted(done) if (entry := done[name].entry)]
            suite.failures = {name: error for name in sorted(done) if (error := done[name].error)}
            suite.complete = True
            self.corpus.save_suite(suite)
            progress.unlink()
