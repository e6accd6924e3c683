"""Shrink a failing build to the fewest passes that fail in the same way."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from rlcompopt.compilers.llvm.plan import Pipeline, Plan
from rlcompopt.validation.bench import Bench, Build, Difference

MOST_TRIES = 1000
# Up to this length, every shorter subsequence is tried.
_EXHAUSTIVE = 6


def shortest[T](items: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    """A subsequence that fails, and from which no single item can be dropped."""
    kept, size = list(items), len(items)
    while kept:
        size, before, start = (min(size, len(kept)) + 1) // 2, len(kept), 0
        while start < len(kept):
            if fails(rest := kept[:start] + kept[start + size :]):
                kept = rest
            else:
                start += size
        if size == 1 and len(kept) == before:
            break
    shorter = (each for length in range(len(kept) - 1) for each in combinations(kept, length))
    return list(next(filter(fails, shorter), kept)) if len(kept) <= _EXHAUSTIVE else kept


class _Piece(NamedTuple):
    """A pass, a setting or an inlining decision, and its place in a build."""

    file: int
    part: str
    function: str
    name: str


def _pieces(file: int, pipeline: Pipeline) -> Iterator[_Piece]:
    plan = pipeline if isinstance(pipeline, Plan) else Plan(pipeline)
    for part in ("module", "inlining", "others", "last", "generator"):
        yield from (_Piece(file, part, "", name) for name in getattr(plan, part))
    for function, passes in plan.functions.items():
        yield from (_Piece(file, "functions", function, name) for name in passes)


def _made_of(pieces: Sequence[_Piece], file: int, whole: Pipeline | None) -> Pipeline | None:
    kept: defaultdict[tuple[str, str], tuple[str, ...]] = defaultdict(tuple)
    for piece in pieces:
        if piece.file == file:
            kept[piece.part, piece.function] += (piece.name,)
    if not isinstance(whole, Plan):
        return None if whole is None else kept["module", ""]
    inlining = {name: whole.inlining[name] for name in kept["inlining", ""]}
    functions = {name: kept["functions", name] for name in whole.functions}
    return Plan(kept["module", ""], inlining, functions, kept["others", ""], kept["last", ""], kept["generator", ""])


def reduce(bench: Bench, build: Build, difference: Difference) -> tuple[Build, Difference]:
    """First the files that matter, then their passes."""
    found: dict[str, Difference | None] = {repr(build): difference}

    def fails(candidate: Build) -> bool:
        if repr(candidate) not in found and len(found) <= MOST_TRIES:
            (objects,) = bench.build([candidate])
            found[repr(candidate)] = bench.compare(objects) if isinstance(objects, tuple) else None
        result = found.get(repr(candidate))
        return result is not None and result.kind == difference.kind

    def with_files(files: Sequence[int]) -> Build:
        return tuple(pipeline if file in files else None for file, pipeline in enumerate(build))

    def with_pieces(pieces: Sequence[_Piece]) -> Build:
        return tuple(_made_of(pieces, file, pipeline) for file, pipeline in enumerate(build))

    build = with_files(shortest(range(len(build)), lambda files: fails(with_files(files))))
    pieces = [piece for file, pipeline in enumerate(build) if pipeline for piece in _pieces(file, pipeline)]
    build = with_pieces(shortest(pieces, lambda some: fails(with_pieces(some))))
    return build, found.get(repr(build)) or difference
