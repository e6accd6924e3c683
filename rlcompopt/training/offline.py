"""The one loop that trains every offline model and objective."""

import math
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from rlcompopt.compilers import get_compiler
from rlcompopt.errors import InputError
from rlcompopt.storage import Stored, write_json
from rlcompopt.training.config import TrainConfig
from rlcompopt.training.distributed import World, join_world
from rlcompopt.training.pretraining import Pretraining
from rlcompopt.training.resume import STATE, load_state, save_state
from rlcompopt.training.runs import SUMMARY, Summary, claim, write_config
from rlcompopt.training.steps import Stepper, learning_rate, load, plan
from rlcompopt.training.supervised import Ranking
from rlcompopt.training.task import Task
from rlcompopt.training.tracking import Tracker


class Progress(Stored, kw_only=True, tag="rlcompopt.offline-state"):
    """With the step, the schedule and the batches are known too."""

    toolchain: str
    data: str
    processes: int
    step: int = 0
    # The line of metrics of the best checkpoint so far.
    best: dict[str, Any] = {}


class _Loop:
    def __init__(self, task: Task, config: TrainConfig, world: World, toolchain: str) -> None:
        self.task, self.config, self.world, self.run = task.to(world.device), config, world, Path(config.output)
        model = world.wrap(task, find_unused_parameters=not task.uses_all_weights)
        self.stepper = Stepper(model, task.shared_encoder(), config.optimizer.weight_decay, config.speed)
        self.progress = Progress(toolchain=toolchain, data=task.digest, processes=world.size)
        self.tracker: Tracker | None = None
        if (self.run / STATE).exists():
            self._resume()

    def _resume(self) -> None:
        found = load_state(self.run / STATE, Progress, self.task, self.stepper.optimizer)
        if (found.toolchain, found.data) != (self.progress.toolchain, self.progress.data):
            raise InputError(f"{self.run} was started with other programs, labels or toolchain; choose another output")
        if found.processes != self.world.size:
            raise InputError(f"{self.run} was started with {found.processes} processes, and goes on only with as many")
        self.progress = found
        if self.world.is_main:
            print(f"going on after step {found.step}", file=sys.stderr)
            self._save_if_best()

    def _save_if_best(self) -> None:
        if self.progress.best["step"] == self.progress.step:
            self.task.save(self.run / self.task.checkpoint)

    def _validate(self, step: int, measured: dict[str, float]) -> None:
        task, progress = self.task, self.progress
        # Eager and in 32 bits, as the checkpoint will be run.
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            metrics = measured | task.eval().validate(self.world, self.config.optimizer)
        task.train()
        if not all(map(math.isfinite, metrics.values())):
            raise InputError(f"training diverged by step {step}; try a lower optimizer.learning_rate")
        progress.step, sign = step, 1 if task.higher_is_better else -1
        if not progress.best or sign * metrics[task.picked_by] > sign * progress.best[task.picked_by]:
            progress.best = {"step": step, **metrics}
        if self.tracker:
            # In this order, a kill between any two leaves what a resumed run puts right.
            self.tracker.log(step, metrics)
            save_state(self.run / STATE, progress, task, self.stepper.optimizer)
            self._save_if_best()

    def _out_of_patience(self) -> bool:
        settings, progress = self.config.optimizer, self.progress
        waited = progress.step - max(progress.best.get("step", 0), settings.head_only_steps)
        return bool(settings.patience and waited >= settings.patience * settings.validate_every)

    def train(self, stack: ExitStack) -> None:
        task, config, world, settings = self.task, self.config, self.world, self.config.optimizer
        done = self.progress.step
        if world.is_main:
            write_config(self.run, config)
            tracker = Tracker(self.run, config, config.wandb, resumed_at=done if self.progress.best else -1)
            self.tracker = stack.enter_context(closing(tracker))
        # Every process has looked for a state before one is written.
        world.barrier()
        if task.starts_trained and not self.progress.best:
            self._validate(0, {})
        planned = plan(task.training_set.nodes, settings, config.seed, world, done)
        batches = load(task.batch, planned, config.seed, world.device, config.speed.workers)
        bar = tqdm(None, "train", settings.steps, initial=done, mininterval=1, disable=not world.is_main)
        stack.enter_context(bar)
        losses, since = [], time.monotonic()
        for step, batch in enumerate(batches, done + 1):
            if self._out_of_patience():
                break
            rate = learning_rate(step, settings)
            losses.append(self.stepper.step(batch, rate, head_only=step <= settings.head_only_steps))
            bar.update()
            if step % settings.validate_every == 0 or step == settings.steps:
                loss = world.mean(torch.stack(losses).mean()).item()
                speed = len(losses) / (time.monotonic() - since)
                self._validate(step, {"loss": loss, "learning_rate": rate, "steps_per_second": speed})
                bar.set_postfix_str(f"best {task.picked_by} {self.progress.best[task.picked_by]:.4f}")
                losses, since = [], time.monotonic()
        if world.is_main:
            write_json(self.run / SUMMARY, Summary(best=self.progress.best))


def train(config: TrainConfig) -> Path | None:
    """Train, or go on after a kill. The first process returns the checkpoint that did best on validation."""
    with join_world(config.device) as world, ExitStack() as stack:
        # The default name holds the time, which no two processes read alike.
        run = Path(world.broadcast(config.output.encode()).decode()).expanduser()
        config = replace(config, output=str(run))
        with world.main_first(), get_compiler(config.compiler, unsafe_passes=config.unsafe_passes) as compiler:
            if world.is_main:
                stack.enter_context(claim(run, config))
                print(f"output={run}", file=sys.stderr)
            is_pretraining = config.objective.name == "pretrain"
            task = Pretraining(compiler, config) if is_pretraining else Ranking(compiler, config, world.is_main)
        _Loop(task, config, world, compiler.toolchain).train(stack)
    return run / task.checkpoint if world.is_main else None
