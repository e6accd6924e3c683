"""Gains of sequences on a fixed set of programs, each measured once and kept in a journal."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec
import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.base import Compiler, Passes
from rlcompopt.compilers.program import Program
from rlcompopt.parallel import core_count, parallel_map
from rlcompopt.search.budget import gain
from rlcompopt.search.coreset import tempered
from rlcompopt.storage import Journal

# One program on which a sequence does terribly must not outweigh many on which it does well.
_WORST_GAIN = -0.5

Request = tuple[Passes, Sequence[int]]
Task = tuple[Passes, int]


class Measured(msgspec.Struct, array_like=True):
    sequence: Passes
    programs: list[int]
    # None where the sequence failed.
    sizes: list[int | None]


class Scorer:
    def __init__(
        self,
        compiler: Compiler,
        programs: Sequence[Program],
        baselines: Sequence[int],
        objective: str,
        prelude: Passes,
        journal: Journal[Measured],
        jobs: int | None,
    ) -> None:
        self.programs = programs
        self.trials = self.failures = 0
        self._compiler, self._objective, self._journal, self._jobs = compiler, objective, journal, jobs
        self._prelude = prelude
        self._baselines = baselines
        # Largest first, so that no core is left with a long task at the end.
        self._by_size = np.argsort(np.argsort([-len(program.bitcode) for program in programs])).tolist()
        self._gains: defaultdict[Passes, dict[int, float]] = defaultdict(dict)
        for record in journal.records:
            self._remember(record)

    def _remember(self, record: Measured) -> None:
        self.trials += len(record.sizes)
        self.failures += record.sizes.count(None)
        for program, size in zip(record.programs, record.sizes, strict=True):
            found = _WORST_GAIN if size is None else gain(self._baselines[program], size)
            self._gains[record.sequence][program] = max(found, _WORST_GAIN)

    def _measure(self, tasks: Iterable[Task]) -> dict[Task, int | None]:
        """A program stays in one lane while that has work, because a compiler may have it cached."""
        lanes: list[deque[Task]] = [deque() for _ in range(core_count(self._jobs))]
        for task in sorted(tasks, key=lambda task: self._by_size[task[1]]):
            lanes[self._by_size[task[1]] % len(lanes)].append(task)
        sizes: dict[Task, int | None] = {}

        def work(own: deque[Task]) -> None:
            with suppress(IndexError):
                while True:
                    sequence, program = task = own.popleft() if own else max(lanes, key=len).pop()
                    passes = self._prelude + sequence
                    sizes[task] = self._compiler.estimate(self.programs[program], passes, self._objective).best

        try:
            parallel_map(work, lanes, len(lanes))
        finally:
            for lane in lanes:
                lane.clear()
        return sizes

    def gains(self, requests: Sequence[Request], temper: bool = True) -> list[NDArray[np.float64]]:
        """For each request, the gain over -Oz on each of its programs."""
        missing = {
            (sequence, int(program)): None
            for sequence, programs in requests
            for program in programs
            if program not in self._gains[sequence]
        }
        records: dict[Passes, Measured] = {}
        for (sequence, program), size in self._measure(missing).items():
            record = records.setdefault(sequence, Measured(sequence, [], []))
            record.programs.append(program)
            record.sizes.append(size)
        for record in records.values():
            self._journal.append(record)
            self._remember(record)
        gains = [np.array([self._gains[sequence][each] for each in programs]) for sequence, programs in requests]
        return [tempered(each, self._objective) for each in gains] if temper else gains

    def matrix(self, sequences: Sequence[Passes], temper: bool = True) -> NDArray[np.float64]:
        return np.array(self.gains([(sequence, range(len(self.programs))) for sequence in sequences], temper))
