"""The policy of the two stages: a GEAN trunk with a head for callees and one for functions. Needs no torch."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.llvm.plan import Sizes
from rlcompopt.compilers.llvm.view import View
from rlcompopt.models import features
from rlcompopt.models.array_files import Arrays, read_arrays
from rlcompopt.models.trunk import Floats, gelu, linear
from rlcompopt.paths import resource
from rlcompopt.search.inlining import Decision, Reach
from rlcompopt.search.records import Coreset
from rlcompopt.storage import Stored

HEADS = "heads.safetensors"


class HeadsHeader(Stored, kw_only=True, tag="rlcompopt.heads"):
    # Its prelude is the module stage, and its sequences are for single functions.
    coreset: Coreset


def heads_path(name: str) -> Path | None:
    """`name` is "default", a run's folder or a file. None where it names a policy of another kind."""
    if name in ("default", "llvm-heads"):
        return resource("models", "llvm-heads.safetensors")
    given = Path(name).expanduser()
    return next((path for path in (given / HEADS, given) if path.name.endswith(HEADS) and path.is_file()), None)


def part(arrays: Arrays, name: str) -> Arrays:
    return {key.removeprefix(f"{name}."): array for key, array in arrays.items() if key.startswith(f"{name}.")}


def _apply(head: Arrays, inputs: Floats) -> Floats:
    hidden = gelu(linear(head, "0", (inputs - head["mean"]) / head["deviation"]))
    return linear(head, "5", gelu(linear(head, "3", hidden)))


class Heads:
    def __init__(self, header: HeadsHeader, arrays: Arrays) -> None:
        self.coreset = header.coreset
        self._trunk, self._callee, self._function = (part(arrays, name) for name in ("trunk", "callee", "function"))

    @classmethod
    def load(cls, path: Path) -> "Heads":
        return cls(*read_arrays(path, HeadsHeader))

    def describe(self, view: View) -> Floats:
        return features.describe(self._trunk, view)

    def score_decisions(self, described: Floats, reach: Reach, sizes: Sizes, decisions: list[Decision]) -> Floats:
        return self.score_rows(features.decision_features(described, reach, sizes, decisions))

    def score_rows(self, decisions: Floats) -> Floats:
        return _apply(self._callee, decisions)[:, 0]

    def next_sequences(self, described: Floats, tried: NDArray, best: NDArray) -> list[int]:
        promise = _apply(self._function, features.trial_features(described, tried, best))
        return np.where(np.isnan(tried), promise, -np.inf).argmax(axis=1).tolist()
