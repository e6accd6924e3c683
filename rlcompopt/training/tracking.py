"""A run's metrics: always JSON lines in its folder, and Weights & Biases if that is switched on."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from rlcompopt.errors import InputError
from rlcompopt.storage import append_whole, decode_json, write_atomic

METRICS = "metrics.jsonl"


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """A last line without its newline was cut by a kill, and is not a record."""
    path = run / METRICS
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [decode_json(line, dict[str, Any], path) for line in lines if line.strip()]


class Tracker:
    """Use it under `contextlib.closing`, in one process of a run.

    A run that goes on from a checkpoint gives its step as `resumed_at`: later lines tell of work that was lost.
    """

    def __init__(self, run: Path, config: object, wandb: bool = False, resumed_at: int | None = None) -> None:
        run.mkdir(parents=True, exist_ok=True)
        self._wandb = _start_wandb(run, config) if wandb else None
        if resumed_at is not None:
            kept = [line for line in read_metrics(run) if line["step"] <= resumed_at]
            write_atomic(run / METRICS, msgspec.json.Encoder().encode_lines(kept))
        self._file = (run / METRICS).open("ab", buffering=0)

    def log(self, step: int, metrics: Mapping[str, Any]) -> None:
        line = {"step": step, **metrics}
        append_whole(self._file, msgspec.json.encode(line) + b"\n")
        if self._wandb:
            self._wandb.log(line)

    def close(self) -> None:
        self._file.close()
        if self._wandb:
            self._wandb.finish()


def _start_wandb(run: Path, config: object) -> Any:
    try:
        import wandb
    except ImportError:
        raise InputError("wandb=true needs its client: pip install 'rlcompopt[wandb]'") from None
    try:
        started = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "rlcompopt"),
            name=run.absolute().name,
            dir=run,
            config=msgspec.to_builtins(config),
        )
    except wandb.Error as error:
        raise InputError(f"wandb did not start: {error}") from None
    # Our own axis, because wandb drops a line whose step is lower than the last.
    started.define_metric("*", step_metric="step")
    return started
