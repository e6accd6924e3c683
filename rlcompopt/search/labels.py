"""Labels: what every sequence of a coreset does to every program."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.selection import Item
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.parallel import each_finished
from rlcompopt.search.paper_files import read_paper_labels
from rlcompopt.search.records import Coreset, Label
from rlcompopt.storage import Journal, Stored, stream_lines


class LabelHeader(Stored, kw_only=True, tag="rlcompopt.labels"):
    coreset: Coreset


def label_program(compiler: Compiler, coreset: Coreset, item: Item, program: Program) -> Label:
    objective, original = coreset.objective, None
    if objective == "instructions":
        with compiler.loaded(program) as session:
            original = session.measure(objective)
    trials = [compiler.trial(program, coreset.pipeline(index), objective) for index in range(len(coreset.sequences))]
    baseline = compiler.baseline(program, objective)
    sizes = tuple(trial.sizes for trial in trials)
    return Label(item.name, item.suite, program.digest, original, baseline, sizes, flags=item.flags_digest)


def _journal(path: Path, coreset: Coreset) -> Journal[Label]:
    if path.suffix.lower() == ".json":
        raise InputError(f"{path}: labels are JSON lines, and .json names the paper's format; end the name in .jsonl")
    return Journal(path, LabelHeader(coreset=coreset), Label)


class Tally(NamedTuple):
    programs: int
    failed_programs: int
    # On the other programs.
    failed_sequences: int


class _Known(NamedTuple):
    """What is kept in memory of a label, which can take 30 kB."""

    inputs: tuple[str, str]
    contents: int
    failed: bool
    failed_sequences: int

    @classmethod
    def of(cls, label: Label) -> "_Known":
        contents = xxhash.xxh3_64_intdigest(msgspec.msgpack.encode(label))
        return cls((label.digest, label.flags), contents, bool(label.error), label.sizes.count(()))


class _LabelFile:
    def __init__(self, journal: Journal[Label]) -> None:
        self._journal = journal
        self.known = {label.program: _Known.of(label) for label in journal.records}

    def add(self, label: Label) -> None:
        if (new := _Known.of(label)) != self.known.get(label.program):
            self._journal.append(label)
            self.known[label.program] = new

    def tally(self) -> Tally:
        known = self.known.values()
        return Tally(len(known), sum(each.failed for each in known), sum(each.failed_sequences for each in known))


def label_programs(
    compiler: Compiler, coreset: Coreset, items: Sequence[Item], path: Path, jobs: int | None = None
) -> Tally:
    """Append to the file at `path` the programs that it lacks, that failed, or that have changed since."""
    with closing(_journal(path, coreset)) as journal:
        file = _LabelFile(journal)

        def label(item: Item) -> Label | None:
            try:
                program = item.load()
                if item.name in file.known and file.known[item.name].inputs == (program.digest, item.flags_digest):
                    return None
                return label_program(compiler, coreset, item, program)
            except (InputError, CompilerFailure) as error:
                return Label(item.name, item.suite, error=str(error))

        for _, result in each_finished(label, items, jobs, "label"):
            if result:
                file.add(result)
        return file.tally()


def merge_labels(coreset: Coreset, items: Sequence[Item], parts: Sequence[Path], path: Path) -> Tally:
    """Append the labels of the shards to the file at `path`, if together they have every program."""

    def labels() -> Iterator[Label]:
        for part in parts:
            found, own = stream_labels(part)
            if found != coreset:
                raise InputError(f"{part} was labelled with another coreset")
            yield from own

    last = {label.program: place for place, label in enumerate(labels())}
    if missing := [item.name for item in items if item.name not in last]:
        raise InputError(f"no shard has {missing[0]} or {len(missing) - 1} more programs; run the shards again")
    wanted = {last[item.name] for item in items}
    with closing(_journal(path, coreset)) as journal:
        file = _LabelFile(journal)
        for place, label in enumerate(labels()):
            if place in wanted:
                file.add(label)
        return file.tally()


def stream_labels(path: Path) -> tuple[Coreset, Iterator[Label]]:
    """A file of `label_programs`, a line at a time, or the paper's .json. A program's last label holds."""
    labels: Iterable[Label]
    if path.suffix.lower() == ".json":
        coreset, labels = read_paper_labels(path)
    else:
        header, labels = stream_lines(path, LabelHeader, Label)
        coreset = header.coreset

    def checked(label: Label) -> Label:
        if not label.error and len(label.sizes) != len(coreset.sequences):
            raise InputError(f"{path}: {label.program} lacks sizes for some sequences of the coreset")
        return label

    return coreset, map(checked, labels)


def read_labels(path: Path) -> tuple[Coreset, dict[str, Label]]:
    coreset, labels = stream_labels(path)
    return coreset, {label.program: label for label in labels}
