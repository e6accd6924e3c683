"""Run commands of rlcompopt through one of Hydra's launchers: here in turn, or as a Slurm array by submitit."""

import re
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig

from rlcompopt.cli.common import BROKEN_PIPE, INTERRUPTED, leave_at_once
from rlcompopt.cli.config import hydra_session
from rlcompopt.cli.job_directory import create_job_directory
from rlcompopt.cli.main import guarded
from rlcompopt.errors import RlcompoptError

Job = Callable[[], int | None]


def path_override(key: str, path: Path) -> str:
    is_plain = re.fullmatch(r"[\w.-]*/[\w./-]+", str(path), re.ASCII)
    # OmegaConf reads "${" as an interpolation, and halves the backslashes before it.
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", str(path))
    return f"{key}={path if is_plain else QuotedString(literal, Quote.single).with_quotes()}"


def _run(jobs: Sequence[Job], config: DictConfig) -> int:
    # A job may compose a configuration of its own.
    GlobalHydra.instance().clear()
    try:
        status = guarded(jobs[config.job])
    except Exception:
        # One job's fault must not hide how the others went.
        traceback.print_exc(file=sys.stderr)
        return 1
    if status == INTERRUPTED:
        raise KeyboardInterrupt
    if status == BROKEN_PIPE:
        leave_at_once(status)
    return status


def launch(jobs: Sequence[Job], folder: Path, launcher: Sequence[str]) -> list[int]:
    """Wait for the jobs, and return their exit statuses. `launcher` holds overrides of Hydra's own settings."""
    overrides = [*launcher, path_override("hydra.sweep.dir", folder.absolute()), f"job=range({len(jobs)})"]
    with hydra_session():
        hydra = GlobalHydra.instance().hydra
        assert hydra
        settings = hydra.compose_config("launch", overrides, RunMode.MULTIRUN).hydra.launcher
        if "submitit_folder" in settings:
            template = create_job_directory(Path(settings.submitit_folder).expanduser())
            overrides.append(path_override("hydra.launcher.submitit_folder", template))
        try:
            (results,) = hydra.multirun("launch", partial(_run, jobs), overrides, with_log_configuration=False)
        except KeyboardInterrupt:
            if "hydra/launcher=submitit_slurm" in launcher:
                print("rlcompopt: jobs that Slurm has accepted go on; scancel ends them", file=sys.stderr)
            raise
        except RuntimeError as error:  # the base of submitit's errors
            raise RlcompoptError(f"a job was refused or did not finish; the same command goes on: {error}") from None
    return [result.return_value for result in results]
