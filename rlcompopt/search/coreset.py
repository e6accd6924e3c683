"""A coreset: a few sequences of which one is good for nearly any program."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.base import Compiler
from rlcompopt.paths import resource
from rlcompopt.search.paper_files import read_paper_coreset
from rlcompopt.search.records import Coreset
from rlcompopt.storage import read_json

_FULL_GAIN = {"bytes": 0.02, "instructions": 0.1}


def read_coreset(path: Path) -> Coreset:
    return read_paper_coreset(path) if path.suffix.lower() == ".txt" else read_json(path, Coreset)


def load_coreset(name: str | Path, compiler: Compiler) -> Coreset:
    """A coreset file, the paper's .txt, or "default" for the one shipped for this compiler."""
    path = resource("data", "coresets", f"{compiler.name}.json") if name == "default" else Path(name)
    coreset = read_coreset(path)
    coreset.check(compiler, path)
    return coreset


def tempered(gains: NDArray[np.float64], objective: str) -> NDArray[np.float64]:
    """Gains in full up to what is usual, then less and less, or a few programs that halve would decide everything."""
    return _FULL_GAIN[objective] * np.arcsinh(gains / _FULL_GAIN[objective])


def select_greedily(gains: NDArray[np.float64], count: int) -> list[int]:
    """Pick rows of `gains` (sequences by programs) that each add the most to the sum of column maxima.

    Stops early when no row adds anything.
    """
    chosen: list[int] = []
    best = gains.min(axis=0)
    while len(chosen) < count:
        added = (np.maximum(gains, best) - best).sum(axis=1)
        if chosen and added.max() <= 0:
            break
        chosen.append(int(added.argmax()))
        best = np.maximum(best, gains[chosen[-1]])
    return chosen
