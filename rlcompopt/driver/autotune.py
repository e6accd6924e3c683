"""Search for a file's best plan within a time, and keep it in a tuning file."""

import math
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rlcompopt.compilers.llvm.frontend import size_level
from rlcompopt.compilers.llvm.output import Written
from rlcompopt.compilers.llvm.plan import Plan, spell
from rlcompopt.compilers.objects import object_size
from rlcompopt.corpus.sources import Source
from rlcompopt.driver.optimize import Optimizer, Result, StrPath, source_and_output
from rlcompopt.driver.shrinking import Shrunk
from rlcompopt.driver.tuning import FILE_NAME, Tuned, code_digest, compute_flags_digest, look_up, store
from rlcompopt.errors import InputError, require_positive
from rlcompopt.parallel import core_count
from rlcompopt.search.autotune import search_bytes, search_measure
from rlcompopt.search.two_stage import Planner

DEFAULT_SECONDS = 30
# A kill loses no more of the search than this.
_SAVE_EVERY_SECONDS = 10


def _on_file[T](function: Callable[[Path], T], contents: bytes) -> T:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "candidate.o").write_bytes(contents)
        return function(Path(folder, "candidate.o"))


@dataclass
class Tuner:
    """See docs/autotune.md for the fields."""

    optimizer: Optimizer
    seconds: float = DEFAULT_SECONDS
    tuning: Path | None = Path(FILE_NAME)
    jobs: int | None = None
    seed: int = 0
    measure: Callable[[Path], float] | None = None
    valid: Callable[[Path], bool] | None = None
    repeats: int = 5

    def __post_init__(self) -> None:
        if not 0 < self.seconds < math.inf:
            raise InputError(f"the time must be above 0 seconds, not {self.seconds}")
        require_positive("repeats", self.repeats)

    def tune(self, source: Source, output: Path | None) -> Result:
        """The output and the tuning file hold the best so far from the first result on."""
        deadline, compiler = time.monotonic() + self.seconds, self.optimizer.compiler
        # At the level of the build that will replay it.
        program, baseline = self.optimizer.read(source, size_level(source.flags))
        digest = code_digest(compiler, program)
        earlier = look_up(compiler, program, self.tuning if self.tuning and self.tuning.exists() else None)
        replayed = self.optimizer.shrinker.replay(program, earlier, baseline)
        planner = self.optimizer.shrinker.planned(program, baseline)
        if not planner:
            raise InputError("autotune starts from a policy with heads, as `rlcompopt heads` trains them")
        search = self._by_own_measure if self.measure or self.valid else self._by_bytes
        for written in search(planner, deadline, replayed):
            shrunk = Shrunk(written, planner.spent, (*planner.failures, *written.rejected))
            result = self.optimizer.deliver(program, baseline, shrunk, output)
            if self.tuning:
                name = os.path.relpath(source.directory / source.path, self.tuning.absolute().parent)
                target = f"{program.target.triple} {program.level}"
                found = spell(written.pipeline), written.size, baseline.size
                flags = compute_flags_digest(source.flags, self.tuning)
                tuned = Tuned(name, target, *found, bool(self.measure), program.target.omit_frame_pointer, flags)
                store(compiler, self.tuning, digest, tuned)
        return result

    def _by_bytes(self, planner: Planner, deadline: float, earlier: Written | None) -> Iterator[Written]:
        if earlier and isinstance(plan := earlier.pipeline, Plan):
            planner.resume(plan)
        best = earlier

        def improved() -> Written:
            return min(filter(None, (best, planner.written())), key=lambda written: written.size)

        saved = time.monotonic()
        yield (best := improved())
        # Writing the last result takes as long as that did.
        seconds = deadline - time.monotonic() - (time.monotonic() - saved)
        try:
            for _ in search_bytes(planner, seconds, core_count(self.jobs), random.Random(self.seed)):
                if time.monotonic() > saved + _SAVE_EVERY_SECONDS:
                    saved = time.monotonic()
                    yield (best := improved())
        except KeyboardInterrupt:
            yield improved()
            raise
        yield improved()

    def _by_own_measure(self, planner: Planner, deadline: float, earlier: Written | None) -> Iterator[Written]:
        measure = partial(_on_file, self.measure) if self.measure else object_size
        valid = partial(_on_file, self.valid or (lambda _: True))
        if not valid(planner.baseline.object):
            raise InputError("the validity check fails on clang's own object, so it can tell nothing")
        start = earlier if earlier and valid(earlier.object) else None
        repeats = self.repeats if self.measure else 1
        return search_measure(planner, start, deadline, measure, valid, repeats, random.Random(self.seed))


def autotune(
    file: StrPath,
    output: StrPath | None = None,
    *,
    seconds: float = DEFAULT_SECONDS,
    flags: Sequence[str] = (),
    tuning: StrPath | None = FILE_NAME,
    measure: Callable[[Path], float] | None = None,
    valid: Callable[[Path], bool] | None = None,
    repeats: int = 5,
    jobs: int | None = None,
    seed: int = 0,
) -> Result:
    """As `optimize`, by search. `measure` (lower is better) and `valid` are given the path of an object file."""
    with Optimizer() as optimizer:
        tuner = Tuner(optimizer, seconds, Path(tuning) if tuning else None, jobs, seed, measure, valid, repeats)
        return tuner.tune(*source_and_output(file, output, flags))
