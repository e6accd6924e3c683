"""Turn what a user names (a split, a suite, a URI, a folder, a file) into programs."""

import os
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import xxhash

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.clang import expanded
from rlcompopt.compilers.program import Program, language_of
from rlcompopt.corpus.datasets import SCHEMES, expand_uri, load_uri, read_benchmark_set, suite_of
from rlcompopt.corpus.sources import Source, user_sources
from rlcompopt.corpus.store import KINDS, SPLITS, Corpus, Suite, uri
from rlcompopt.errors import InputError, as_text, require_choice
from rlcompopt.paths import resource, user_path

SAMPLES = "samples"


class Item(NamedTuple):
    """A program that is read only when it is needed."""

    name: str
    suite: str
    load: Callable[[], Program]
    # Known without reading only for a corpus.
    instructions: int | None = None
    split: str | None = None
    # For a program that is compiled on use.
    source: Source | None = None

    @property
    def identity(self) -> str:
        """The same for every spelling of one file."""
        return os.path.realpath(self.source.directory / self.source.path) if self.source else self.name

    @property
    def flags_digest(self) -> str:
        """Some flags change a program's size, though not its bitcode. Those of a corpus never change."""
        return xxhash.xxh3_64_hexdigest(repr(self.source.flags).encode()) if self.source and self.source.flags else ""


def select(compiler: Compiler, spec: str | Path, corpus: Path | None = None, flags: Sequence[str] = ()) -> list[Item]:
    """`spec` is a path, or a comma-separated list of paths, URIs, suites, splits and SPLIT:KIND."""
    store = Corpus(compiler.name, corpus)
    suites: list[Suite] | None = None
    items: list[Item] = []
    parts = [spec] if isinstance(spec, Path) or os.path.exists(spec) else [part.strip() for part in spec.split(",")]  # noqa: PTH110
    if "" in parts:
        raise InputError(f"an empty name among the programs {spec!r}")
    for part in parts:
        path = user_path(part)
        # A split's name means the split, even beside a folder of that name: "./test" is the folder.
        is_sample = path.parts[:1] == (SAMPLES,) and not path.exists()
        if part not in SPLITS and not is_sample and (path.exists() or (language_of(path) and "://" not in str(part))):
            items += _from_path(compiler, path, flags)
        elif str(part).startswith(SCHEMES):
            items += _from_uri(compiler, str(part))
        elif is_sample:
            items += _from_path(compiler, resource("data", *path.parts), flags)
        else:
            suites = store.suites() if suites is None else suites
            items += _from_corpus(store, suites, str(part), compiler.toolchain)
    return list({item.name: item for item in items}.values())


def without(items: Sequence[Item], held_out: Sequence[Item]) -> list[Item]:
    identities = {item.identity for item in held_out}
    return [item for item in items if item.identity not in identities]


def _from_path(compiler: Compiler, path: Path, flags: Sequence[str]) -> list[Item]:
    def item(name: str, suite: str, source: Source) -> Item:
        load = partial(compiler.read, source.path, source.flags, source.directory)
        return Item(as_text(name), as_text(suite), load, source=source)

    if not path.is_dir() and path.suffix.lower() != ".json":
        return [item(str(path), path.absolute().parent.name, Source(path.name, path, Path.cwd(), expanded(flags)))]
    if not path.is_dir() and (benchmarks := read_benchmark_set(path)) is not None:
        return [each for address in benchmarks for each in _from_uri(compiler, address)]
    items = []
    for source in user_sources(path, flags):
        folder, nested, _ = source.name.partition("/")
        suite = folder if nested and path.is_dir() else path.resolve().stem
        items.append(item(str(source.directory / source.path), suite, source))
    return items


def _from_uri(compiler: Compiler, address: str) -> list[Item]:
    return [Item(each, suite_of(each), partial(load_uri, compiler, each)) for each in expand_uri(address)]


def _from_corpus(store: Corpus, suites: list[Suite], part: str, toolchain: str) -> list[Item]:
    is_uri = part.startswith("corpus://")
    head, _, tail = part.removeprefix("corpus://").partition("/" if is_uri else ":")
    kinds = [require_choice("kind of program", tail, KINDS)] if tail and not is_uri else KINDS
    chosen = [suite for suite in suites if head in (suite.name, suite.split) and suite.kind in kinds]
    for suite in chosen:
        if suite.toolchain != toolchain:
            raise InputError(f"the suite {suite.name} was built with {suite.toolchain}, not {toolchain}")
        if not suite.complete:
            raise InputError(f"the suite {suite.name} is not finished; run its `rlcompopt corpus` command again")
    items = [
        Item(
            uri(suite.name, entry),
            suite.name,
            partial(store.program, suite.name, entry),
            entry.instructions,
            suite.split,
        )
        for suite in chosen
        for entry in suite.entries
        if not (is_uri and tail) or entry.name == tail
    ]
    if not items:
        raise InputError(
            f"{part!r} is no file or folder, and names no program in {store.folder}. "
            "`rlcompopt corpus build` makes the splits, and `rlcompopt corpus list` shows them"
        )
    return items


def refuse_test_programs(items: Sequence[Item]) -> None:
    for item in items:
        if item.split == "test":
            raise InputError(f"{item.name} is in the test split, which nothing is mined, trained or selected on")


def sample(
    items: Sequence[Item], count: int | None, fewest: int = 0, most: int | None = None, seed: int = 0
) -> list[Item]:
    """Draw from the suites in turn, so that a large project does not drown out the others.

    `fewest` and `most` bound the instruction counts of the programs for which those are known.
    """
    rng = random.Random(seed)
    by_suite = defaultdict(list)
    for item in items:
        if item.instructions is None or fewest <= item.instructions <= (most or item.instructions):
            by_suite[item.suite].append(item)
    if not by_suite:
        raise InputError(f"no program has between {fewest} and {most} instructions")
    shuffled = [rng.sample(members, len(members)) for members in by_suite.values()]
    return [item for item in chain.from_iterable(zip_longest(*shuffled)) if item][:count]
