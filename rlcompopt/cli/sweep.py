"""rlcompopt train --multirun: a run for each combination of values, through Hydra's launcher."""

import re
import shlex
import sys
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser

from rlcompopt.cli.config import compose, hydra_session
from rlcompopt.cli.launch import launch, path_override
from rlcompopt.cli.online import online_config
from rlcompopt.cli.train import is_online, train_once
from rlcompopt.errors import InputError
from rlcompopt.storage import read_json, write_json
from rlcompopt.training.config import TrainConfig
from rlcompopt.training.runs import SUMMARY, SWEEP, Sweep

_MOST_RUNS = 10_000
_FOLDER_KEYS = ("output", "hydra.sweep.dir")


def expand(overrides: Sequence[str]) -> tuple[Path, list[str], dict[str, list[str]]]:
    """The sweep's folder, the overrides of the launcher, and those of each run under the name of its folder."""
    folder = Path(f"outputs/sweep-{datetime.now():%Y%m%d-%H%M%S-%f}")
    launcher, own, count = [], {}, 1
    with hydra_session():
        for text, each in zip(overrides, OverridesParser.create().parse_overrides(list(overrides)), strict=True):
            if each.key_or_group in _FOLDER_KEYS or each.is_hydra_override():
                if each.is_sweep_override():
                    raise InputError(f"{each.key_or_group} is the same for a whole sweep; quote a value with commas")
                if each.key_or_group in _FOLDER_KEYS:
                    folder = Path(str(each.value())).expanduser()
                else:
                    launcher.append(text)
            else:
                own[each.get_key_element()] = each
        for each in own.values():
            if each.is_discrete_sweep():
                count *= len(list(islice(each.sweep_string_iterator(), _MOST_RUNS + 1)))
        if not 0 < count <= _MOST_RUNS:
            raise InputError(f"a sweep has from 1 to {_MOST_RUNS} runs")
        # Hydra's sweeper would turn "~key" into "~key=null".
        deletions = [key for key, each in own.items() if each.is_delete()]
        (runs,) = BasicSweeper.split_arguments([each for each in own.values() if not each.is_delete()], None)
    swept = {key for key, each in own.items() if each.is_sweep_override()}
    names = [",".join(each for each in run if each.partition("=")[0] in swept) or "run" for run in runs]
    # Without "=" and ",", so that the folder can be named in an override again.
    names = [re.sub(r"[^\w.-]+", "_", name.replace("=", "-"), flags=re.ASCII)[:200] for name in names]
    if len(set(names)) < len(names):
        names = [f"{number}_{name}" for number, name in enumerate(names)]
    return folder, launcher, {name: [*run, *deletions] for name, run in zip(names, runs, strict=True)}


def _record(folder: Path, runs: dict[str, list[str]]) -> None:
    known = read_json(folder / SWEEP, Sweep).runs if (folder / SWEEP).exists() else {}
    for name, overrides in runs.items():
        # The settings of an unfinished run are its own to check, and may have been what made it fail.
        if (folder / name / SUMMARY).exists() and sorted(known.get(name, ())) != sorted(overrides):
            raise InputError(f"{folder / name} holds an earlier run with other overrides; choose another output")
    write_json(folder / SWEEP, Sweep(runs=known | runs))


def sweep(overrides: Sequence[str], dry_run: bool = False) -> int:
    """The same command with the same output goes on: finished runs are skipped, and the others resumed."""
    folder, launcher, runs = expand(overrides)
    for name, each in runs.items():
        if is_online(each):
            online_config(each)
        else:
            compose("train", TrainConfig, each)
        if dry_run:
            print(shlex.join(["rlcompopt", "train", *each, path_override("output", folder / name)]))
    if dry_run:
        return 0
    _record(folder, runs)
    left = [name for name in runs if not (folder / name / SUMMARY).exists()]
    print(f"output={folder}: {len(runs)} runs, of which {len(runs) - len(left)} have finished", file=sys.stderr)
    jobs = [partial(train_once, [*runs[name], path_override("output", folder / name)]) for name in left]
    statuses = launch(jobs, folder, launcher) if jobs else []
    failed = [name for name, status in zip(left, statuses, strict=True) if status]
    if failed:
        logs = f"; {folder}/.submitit has logs" if (folder / ".submitit").exists() else ""
        print(f"rlcompopt: {len(failed)} of {len(runs)} runs failed: {', '.join(failed)}{logs}", file=sys.stderr)
    print(folder)
    return int(bool(failed))
