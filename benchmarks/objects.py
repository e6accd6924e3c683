"""Optimise or autotune every file of a split's projects, and check each figure against real clang and `size`.

python benchmarks/objects.py [SPLIT] [--seconds S --tuning FILE] [--project NAME] [--every N] [-- CLANG_FLAGS]

Files run side by side with one core each, so --seconds is in core-seconds.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np

from rlcompopt.compilers import get_compiler
from rlcompopt.corpus.sources import Source, manifest
from rlcompopt.driver.autotune import Tuner
from rlcompopt.driver.optimize import Optimizer, Result
from rlcompopt.errors import RlcompoptError
from rlcompopt.parallel import parallel_map

COMPILER = get_compiler()


def size(path: Path) -> int:
    """By LLVM's `size`, which knows every target."""
    return sum(map(int, subprocess.check_output([COMPILER.tool("llvm-size"), path]).splitlines()[1].split()[:2]))


def measure(optimizer: Optimizer, tuner: Tuner | None, source: Source) -> tuple[Result, bool] | str | None:
    """The result, and whether its figures are right. None for a file without code; the error for one that fails."""
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.o"), Path(folder, "theirs.o")
        try:
            program, baseline = optimizer.read(source)
            if not COMPILER.functions(program):
                return None
            if tuner:
                result = tuner.tune(source, ours)
            else:
                result = optimizer.deliver(program, baseline, optimizer.shrinker.shrink(program, baseline), ours)
        except RlcompoptError as error:
            return str(error)
        clang = [COMPILER.tool("clang"), "-Oz", "-w", *source.flags, "-c", source.path, "-o", theirs]
        subprocess.run(clang, cwd=source.directory, check=True)
        return result, (result.bytes, result.baseline_bytes) == (size(ours), size(theirs))


def report(project: str, outcomes: list[tuple[Result, bool] | str]) -> float:
    """A file that failed counts as no gain."""
    results = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    gains = [result.saved / result.baseline_bytes for result, _ in results]
    total = sum(result.saved for result, _ in results) / max(1, sum(result.baseline_bytes for result, _ in results))
    print(
        f"{project:10} {len(outcomes)} files with code, {len(outcomes) - len(results)} failed, "
        f"{sum(gain < 0 for gain in gains)} larger, {sum(not right for _, right in results)} figures wrong, "
        f"{sum(len(result.failures) for result, _ in results)} candidates lost; "
        f"saved: mean {sum(gains) / len(outcomes):.2%}, all objects {total:.2%}"
    )
    return sum(gains) / len(outcomes)


def main() -> None:
    words = [*sys.argv[1:], "--"]
    flags = words[words.index("--") + 1 : -1]
    parser = argparse.ArgumentParser()
    parser.add_argument("split", nargs="?", default="test")
    parser.add_argument("--project", action="append", help="in place of a split (may be repeated)")
    parser.add_argument("--every", type=int, default=1, help="take every Nth file")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--tuning", type=Path)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args(words[: words.index("--")])
    projects = arguments.project or [
        name for name, each in manifest().projects.items() if each.split == arguments.split
    ]
    files = [
        (name, msgspec.structs.replace(source, flags=(*source.flags, *flags)))
        for name in projects
        for source in manifest().sources(name)[:: arguments.every]
    ]
    with Optimizer(arguments.policy) as optimizer:
        tuner = Tuner(optimizer, arguments.seconds, arguments.tuning, jobs=1) if arguments.seconds else None
        outcomes = parallel_map(lambda file: measure(optimizer, tuner, file[1]), files, arguments.jobs, "files")
    by_project = defaultdict(list)
    for (name, _), outcome in zip(files, outcomes, strict=True):
        by_project[name] += [outcome] if outcome else []
        if isinstance(outcome, str):
            print(outcome[:300], file=sys.stderr)
    print(f"mean over projects: {np.mean([report(*each) for each in by_project.items()]):.2%}")


if __name__ == "__main__":
    main()
