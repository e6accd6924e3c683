"""eval_local.py: evaluate a run on validation and test, as users of RLCompOpt call it."""

import argparse
import os
import shutil
from pathlib import Path

import msgspec

from rlcompopt.cli.common import ABORT_STATUSES, leave_at_once
from rlcompopt.cli.main import guarded, main
from rlcompopt.errors import InputError
from rlcompopt.extras import require_train_extra


class _Data(msgspec.Struct):
    validation: str | None
    test: str
    corpus: str | None
    flags: list[str]


class _Config(msgspec.Struct):
    """What the configurations of offline and online runs have in common."""

    data: _Data
    unsafe_passes: bool


def _count(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not text.isdecimal():
        raise InputError(f"{variable} must be a whole number, not {text!r}")
    return int(text) if text else None


def _evaluate_run(arguments: argparse.Namespace) -> int:
    from rlcompopt.storage import holding, read_json

    require_train_extra("eval_local.py")
    # RLCompOpt named a run by its pickled arguments. Only the folder of that path is used.
    run = arguments.args_path.parent if arguments.args_path.name == "args.pkl" else arguments.args_path
    config = read_json(run / "config.json", _Config)
    options = ["--policy", str(run), "--device", "auto" if _count("NUM_GPU") else "cpu"]
    options += ["--jobs", str(jobs)] if (jobs := _count("NUM_CPU")) else []
    options += ["--corpus", config.data.corpus] if config.data.corpus else []
    options += ["--unsafe-passes"] if config.unsafe_passes else []
    status = 0
    for split, programs in (("validation", config.data.validation), ("test", arguments.test or config.data.test)):
        if programs is None:  # held out of the training programs, and scored in the run's metrics
            continue
        print(f"{run}, {split}:", flush=True)
        # Never reused, since the checkpoint may have changed; replaced only once the new results are whole.
        fresh, final = run / "evaluation" / f".{split}", run / "evaluation" / split
        with holding(final):
            shutil.rmtree(fresh, ignore_errors=True)
            ended = main(["evaluate", *options, "--programs", programs, "-o", str(fresh), "--", *config.data.flags])
            if ended in ABORT_STATUSES:
                leave_at_once(ended)
            if (fresh / "results.json").exists():
                shutil.rmtree(final, ignore_errors=True)
                fresh.rename(final)
        status |= ended
    return status


def evaluate_run() -> int:
    parser = argparse.ArgumentParser(description="Evaluate a run. NUM_CPU and NUM_GPU are optional.")
    parser.add_argument("--args_path", type=Path, required=True, metavar="RUN", help="a run's folder")
    parser.add_argument("--test", help="other test programs than the run's data.test")
    status = guarded(lambda: _evaluate_run(parser.parse_args()))
    if status in ABORT_STATUSES:
        leave_at_once(status)
    return status
