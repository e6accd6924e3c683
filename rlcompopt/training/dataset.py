"""The observations of programs, which stay on disk and are mapped into memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.graph import COLUMNS, READERS_VERSION, Graph
from rlcompopt.compilers.program import Program
from rlcompopt.compilers.toolchain import install_once, is_installed
from rlcompopt.corpus.selection import Item
from rlcompopt.errors import InputError
from rlcompopt.models.policy import observe
from rlcompopt.parallel import each_finished, parallel_map
from rlcompopt.paths import cache
from rlcompopt.search.records import Coreset


def _as_labelled(pair: tuple[Item, str]) -> Program:
    program = pair[0].load()
    if pair[1] not in (program.digest, ""):
        raise InputError(f"{program.name} has changed since it was labelled; run `rlcompopt label` again")
    return program


class Dataset:
    """`programs` come each with the digest that it is known by, or "" if there is none."""

    def __init__(
        self,
        compiler: Compiler,
        coreset: Coreset,
        programs: Sequence[tuple[Item, str]],
        observation: str,
        jobs: int | None = None,
    ) -> None:
        self._is_graph, columns = observation == "graph", COLUMNS[observation]

        def read(pair: tuple[Item, str]) -> Sequence[np.ndarray]:
            seen = observe(compiler, coreset, _as_labelled(pair), observation)
            return seen if self._is_graph else [seen[None]]

        def fill(folder: Path) -> None:
            spans = np.zeros((len(programs), len(columns), 2), np.int64)
            with ExitStack() as stack:
                files = [stack.enter_context((folder / f"{part}.int32").open("wb")) for part in range(len(columns))]
                for index, arrays in each_finished(read, programs, jobs, "observe"):
                    for part, (file, array) in enumerate(zip(files, arrays, strict=True)):
                        spans[index, part] = file.tell() // (4 * columns[part]) + np.array([0, len(array)])
                        file.write(array.astype(np.int32).tobytes())
            np.save(folder / "spans.npy", spans)

        inputs = (
            coreset.toolchain,
            coreset.prelude,
            observation,
            [digest or item.name for item, digest in programs],
        )
        self.digest = xxhash.xxh3_64_hexdigest(repr(inputs).encode())
        if is_installed(folder := cache("observations", f"{self.digest}-{READERS_VERSION}")):
            # The cache knows a program by its label, and a user's file may have been edited since.
            parallel_map(lambda pair: _as_labelled(pair).name, [pair for pair in programs if pair[0].source], jobs)
        install_once(folder, fill)
        self._spans = np.load(folder / "spans.npy")
        self._arrays = [
            np.asarray(np.memmap(folder / f"{part}.int32", np.int32, "r")).reshape(-1, width)
            for part, width in enumerate(columns)
        ]
        self.nodes: list[int] = (self._spans[:, 0, 1] - self._spans[:, 0, 0]).tolist()

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, index: int) -> Any:
        parts = [array[start:end] for array, (start, end) in zip(self._arrays, self._spans[index], strict=True)]
        return Graph(*parts) if self._is_graph else parts[0][0]
