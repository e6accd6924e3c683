"""The programs of an online run."""

from pathlib import Path
from typing import NamedTuple

import xxhash

from rlcompopt.compilers.base import Compiler
from rlcompopt.corpus.selection import Item, sample, without
from rlcompopt.errors import InputError
from rlcompopt.training.data import named_programs
from rlcompopt.training.online.config import DataConfig


class Programs(NamedTuple):
    # Drawn from the suites in turn, so that every prefix is balanced.
    train: list[Item]
    validation: list[Item]

    @property
    def digest(self) -> str:
        """Of the training programs' names, without the folders that differ between hosts."""
        names = sorted((item.suite, Path(item.name).name) for item in self.train)
        return xxhash.xxh3_64_hexdigest(repr(names).encode())


def choose_programs(compiler: Compiler, data: DataConfig) -> Programs:
    validation = named_programs(compiler, data, data.validation)
    train = without(named_programs(compiler, data, data.train), validation)
    if not train:
        raise InputError("every program of data.train is also in data.validation")
    return Programs(
        sample(train, None, data.min_instructions, data.max_instructions),
        sample(validation, data.validation_programs, data.min_instructions, data.validation_instructions),
    )
