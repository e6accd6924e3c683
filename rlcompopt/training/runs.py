"""A run's folder: whose it is, and whether it has finished. Loads no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from rlcompopt.errors import InputError
from rlcompopt.storage import Stored, read_json, write_json
from rlcompopt.training.tracking import METRICS

CONFIG = "config.json"
SUMMARY = "summary.json"
SWEEP = "sweep.json"
# Where and how fast a run goes, not what it learns.
_INCIDENTAL = ("output", "device", "jobs", "wandb", "speed", "format", "version")


class Summary(Stored, kw_only=True, tag="rlcompopt.summary"):
    """Only a finished run has one."""

    # The line of metrics of the checkpoint that was kept.
    best: dict[str, Any]


class Sweep(Stored, kw_only=True, tag="rlcompopt.sweep"):
    # The overrides of each run, under the name of its folder.
    runs: dict[str, list[str]]


class _ConfigHead(Stored, kw_only=True, tag="rlcompopt.config"):
    pass


def settings_of(config: dict[str, Any]) -> dict[str, Any]:
    """What decides a run's result, under dotted keys."""

    def flat(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from flat(f"{prefix}.{key}", inner)
        else:
            yield prefix, value

    return {name: value for key in config if key not in _INCIDENTAL for name, value in flat(key, config[key])}


def write_config(run: Path, config: object) -> None:
    write_json(run / CONFIG, msgspec.to_builtins(_ConfigHead()) | msgspec.to_builtins(config))


@contextmanager
def claim(run: Path, config: object) -> Iterator[None]:
    """Hold a folder that has no run yet, or an unfinished one with the same settings."""
    run.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(run / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is writing {run}") from None
    with held:
        if (run / SUMMARY).exists():
            raise InputError(f"{run} holds an earlier run, which has finished; choose another output")
        if (run / CONFIG).exists():
            old, new = settings_of(read_json(run / CONFIG, dict[str, Any])), settings_of(msgspec.to_builtins(config))
            if differing := sorted(key for key in old | new if old.get(key) != new.get(key)):
                raise InputError(f"{run} holds an earlier run with other {', '.join(differing)}; choose another output")
        elif (run / METRICS).exists() or any(run.glob("*.safetensors")):
            raise InputError(f"{run} holds an earlier run; choose another output")
        yield
