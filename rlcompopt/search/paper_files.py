"""The coreset and label files of RLCompOpt (Liang et al., 2023). Both give passes as CompilerGym's action numbers."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from rlcompopt.compilers.compilergym.definition import definition
from rlcompopt.corpus.datasets import suite_of
from rlcompopt.errors import InputError
from rlcompopt.search.records import Coreset, Label
from rlcompopt.storage import read_json, read_text

_MAX_CORESET_BYTES = 16 << 20
_LINE = re.compile(r"[(\[]?(?:[\s,]*+[0-9]{1,9}+(?![0-9]))*+[\s,]*+[)\]]?,?")


def _coreset(sequences: Iterable[Iterable[int]], origin: Path) -> Coreset:
    names = dict(enumerate(definition().passes))
    try:
        spelled = tuple(tuple(names[number] for number in sequence) for sequence in sequences)
    except KeyError as error:
        raise InputError(f"{origin}: CompilerGym has no action {error}") from None
    return Coreset(
        compiler="compilergym", toolchain=definition().toolchain, objective="instructions", sequences=spelled
    )


def read_paper_coreset(path: Path) -> Coreset:
    """One sequence a line, as "(48, 112, 46)"."""
    lines = read_text(path, _MAX_CORESET_BYTES).splitlines()
    for number, line in enumerate(lines, 1):
        if not _LINE.fullmatch(line.strip()):
            raise InputError(f"{path}, line {number}: expected one sequence of action numbers, such as (48, 112, 46)")
    sequences = [[int(word) for word in re.findall(r"[0-9]+", line)] for line in lines if line.strip()]
    return _coreset(sequences, path)


class _Sequence(msgspec.Struct):
    actions: list[int]


class _Sequences(msgspec.Struct):
    actionseqs: list[_Sequence]


class _Sample(msgspec.Struct):
    benchmark: str
    ir_original: int
    ir_compiler: int
    all_ir_searches: list[int]


class _Labels(msgspec.Struct):
    action_sequences: _Sequences
    samples: list[_Sample]


def read_paper_labels(path: Path) -> tuple[Coreset, list[Label]]:
    """The file has only each sequence's best count, so a sequence that is cut short gets no credit."""
    file = read_json(path, _Labels)
    coreset = _coreset((sequence.actions for sequence in file.action_sequences.actionseqs), path)
    labels = []
    for sample in file.samples:
        if len(sample.all_ir_searches) != len(coreset.sequences):
            counts = f"{len(sample.all_ir_searches)} counts for {len(coreset.sequences)} sequences"
            raise InputError(f"{path}: {sample.benchmark} has {counts}")
        sizes = tuple(
            (*[sample.ir_original] * (len(sequence) - 1), best)
            for sequence, best in zip(coreset.sequences, sample.all_ir_searches, strict=True)
        )
        suite = suite_of(sample.benchmark)
        labels.append(Label(sample.benchmark, suite, "", sample.ir_original, sample.ir_compiler, sizes))
    return coreset, labels
