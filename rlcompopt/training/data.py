"""From a run's configuration to its training and validation programs, with their labels."""

import heapq
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from msgspec.structs import replace
from numpy.typing import NDArray

from rlcompopt.compilers.base import Compiler
from rlcompopt.corpus.selection import Item, refuse_test_programs, select, without
from rlcompopt.errors import InputError
from rlcompopt.search.budget import gain
from rlcompopt.search.labels import stream_labels
from rlcompopt.search.records import Coreset, Label
from rlcompopt.training.config import DataConfig, ProgramsConfig

_FAILED_VALUE = -1.0
# A whole label can take 30 kB. This many are plenty for choosing a fixed order.
_WHOLE_TRAINING_LABELS = 20_000


class Split(NamedTuple):
    # Each with the digest that it had when it was labelled.
    programs: list[tuple[Item, str]]
    # (programs, sequences) gains over -Oz, and the -Oz sizes.
    values: NDArray[np.float32]
    baselines: NDArray[np.float32]
    # Of every validation program, but only of a sample of many training programs.
    labels: list[Label]


def named_programs(compiler: Compiler, data: ProgramsConfig, spec: str) -> list[Item]:
    items = select(compiler, spec, Path(data.corpus) if data.corpus else None, data.flags)
    refuse_test_programs(items)
    return items


def split_programs(compiler: Compiler, data: DataConfig) -> tuple[list[Item], list[Item]]:
    """Training and validation programs, with none in both."""

    def programs(spec: str) -> list[Item]:
        items = named_programs(compiler, data, spec)
        return [
            item for item in items if not data.max_instructions or (item.instructions or 0) <= data.max_instructions
        ]

    train = programs(data.train)
    # Not by the run's seed, so that the runs of a sweep are scored on the same programs.
    validation = programs(data.validation) if data.validation else random.Random(0).sample(train, -(-len(train) // 10))
    train = without(train, validation)
    if not train or not validation:
        raise InputError(f"{len(train)} programs are left to train on and {len(validation)} to validate; both need one")
    return train, validation


def _values(label: Label) -> NDArray[np.float32]:
    best = (min(*sizes, label.original or sizes[0]) if sizes else None for sizes in label.sizes)
    gains = [_FAILED_VALUE if size is None else gain(label.baseline, size) for size in best]
    return np.array(gains, np.float32).clip(min=_FAILED_VALUE)


def read_splits(path: Path, train: Sequence[Item], validation: Sequence[Item]) -> tuple[Coreset, Split, Split]:
    """Read a line at a time, keeping of most labels only their values."""
    coreset, stream = stream_labels(path)
    rows: dict[str, tuple[Label, NDArray[np.float32]]] = {}
    for_training, for_validation = ({item.name for item in items} for items in (train, validation))
    # The programs with the lowest hashes of their names: a sample that does not depend on the order of the lines.
    sample: list[tuple[int, str]] = []
    for label in stream:
        name = label.program
        if name in for_training or name in for_validation:
            rows[name] = label, _values(label)
        if name in for_training:
            heapq.heappush(sample, (-xxhash.xxh3_64_intdigest(name.encode()), name))
            if len(sample) > _WHOLE_TRAINING_LABELS:
                _, name = heapq.heappop(sample)
                rows[name] = replace(rows[name][0], sizes=()), rows[name][1]

    def join(name: str, items: Sequence[Item]) -> Split:
        found = [(item, *rows[item.name]) for item in items if item.name in rows]
        usable = [(item, label, values) for item, label, values in found if not label.error]
        failed = len(found) - len(usable)
        print(f"{name}: {len(found)} of {len(items)} programs labelled, {failed} failed", file=sys.stderr)
        if not usable:
            raise InputError(f"{path} has usable labels for none of the {name} programs")
        return Split(
            [(item, label.digest) for item, label, _ in usable],
            np.stack([values for _, _, values in usable]),
            np.array([max(1, label.baseline) for _, label, _ in usable], np.float32),
            [label for _, label, _ in usable if label.sizes],
        )

    return coreset, join("train", train), join("validation", validation)
