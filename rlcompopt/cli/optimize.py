"""rlcompopt optimize and rlcompopt autotune."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from rlcompopt.cli.common import add_command, add_jobs, at_least
from rlcompopt.errors import InputError

if TYPE_CHECKING:
    from rlcompopt.driver.optimize import Result


def _outputs(files: list[Path], output: str | None) -> list[Path]:
    is_folder = output is None or output.endswith("/") or Path(output).is_dir()
    if output and not is_folder:
        if len(files) > 1:
            raise InputError(f"with several inputs, -o names a folder: one that exists, or {output}/")
        return [Path(output)]
    outputs = [Path(output or "", f"{file.stem}.o") for file in files]
    for path, count in Counter(outputs).items():
        if count > 1:
            raise InputError(f"two of the inputs would both be written to {path}")
    return outputs


def optimize(arguments: argparse.Namespace) -> int:
    """Compile files to objects smaller than clang -Oz gives."""
    from concurrent.futures import ThreadPoolExecutor

    from rlcompopt.cli.size_report import report_results
    from rlcompopt.driver.optimize import Optimizer
    from rlcompopt.models.lookup import check_policy
    from rlcompopt.parallel import core_count

    check_policy(arguments.policy)
    pairs = zip(arguments.files, _outputs(arguments.files, arguments.output), strict=True)
    threads = ThreadPoolExecutor(core_count(arguments.jobs))
    with Optimizer(arguments.policy, arguments.budget) as optimizer:
        try:
            futures = [threads.submit(optimizer.optimize, file, output, arguments.flags) for file, output in pairs]
            return report_results([future.result for future in futures], arguments.json, arguments.verbose)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def autotune(arguments: argparse.Namespace) -> int:
    """Search each file for a time, and write a tuning file that later builds replay."""
    from functools import partial

    from rlcompopt.cli.size_report import report_results
    from rlcompopt.corpus.sources import database_sources
    from rlcompopt.driver.autotune import Tuner
    from rlcompopt.driver.optimize import Optimizer, source_and_output
    from rlcompopt.models.lookup import check_policy

    check_policy(arguments.policy)
    databases = [file for file in arguments.files if file.suffix.lower() == ".json"]
    files = [file for file in arguments.files if file not in databases]
    if databases and arguments.output and not files:
        raise InputError("a compilation database gives only a tuning file; name that with --tuning, not -o")
    with Optimizer(arguments.policy) as optimizer:
        tuner = Tuner(optimizer, arguments.seconds, arguments.tuning, arguments.jobs, arguments.seed)

        def tune_file(file: Path, output: Path) -> Result:
            return tuner.tune(*source_and_output(file, output, arguments.flags))

        runs = [partial(tune_file, *pair) for pair in zip(files, _outputs(files, arguments.output), strict=True)]
        runs += [
            partial(tuner.tune, source, None)
            for path in databases
            for source in database_sources(path, arguments.flags, at_own_level=True)
        ]
        print(f"tuning {len(runs)} files, for up to {tuner.seconds:g} s each, into {tuner.tuning}", file=sys.stderr)
        return report_results(runs, arguments.json, arguments.verbose)


def register(commands: argparse._SubParsersAction) -> None:
    optimizing, tuning = add_command(commands, "optimize", optimize), add_command(commands, "autotune", autotune)
    for parser, more in ((optimizing, ""), (tuning, ", or a compile_commands.json")):
        parser.epilog = "Arguments after -- are flags for clang: a.c -- -Iinclude -DNDEBUG"
        parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=f"C, C++, .ll or .bc{more}")
        parser.add_argument("-o", "--output", metavar="OUT", help=".o, .bc or .ll, or a folder (default: NAME.o)")
        parser.add_argument("--policy", default="default", help="a run or checkpoint (default: the shipped one)")
        parser.add_argument("--json", action="store_true", help="print one line of JSON per file")
        parser.add_argument("-v", "--verbose", action="store_true", help="also print plans and dropped candidates")
        add_jobs(parser)
    optimizing.add_argument("--budget", type=at_least(1), default=8, help="candidates to compile (default: 8)")
    tuning.add_argument("--seconds", type=float, default=30, help="for each file (default: 30)")
    tuning.add_argument("--tuning", type=Path, default=Path("rlcompopt-tuning.json"), help="the file to add to")
    tuning.add_argument("--seed", type=at_least(0), default=0)
