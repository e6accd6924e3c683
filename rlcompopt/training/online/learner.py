"""The learner: publish weights, take rollouts, update. Under torchrun, the first process does all but the update."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import safetensors.torch
from tqdm import tqdm

from rlcompopt.compilers import get_compiler
from rlcompopt.compilers.base import Compiler
from rlcompopt.errors import InputError
from rlcompopt.models.lookup import CHECKPOINT
from rlcompopt.search.budget import gain
from rlcompopt.storage import write_json
from rlcompopt.streaming.rollouts import Rollout, Shape
from rlcompopt.training.distributed import World, join_world
from rlcompopt.training.online.advantages import make_samples
from rlcompopt.training.online.cloning import clone, demonstrations
from rlcompopt.training.online.config import OnlineConfig
from rlcompopt.training.online.generator import Generator, Task
from rlcompopt.training.online.programs import choose_programs
from rlcompopt.training.online.run import OnlineState, first_actor, recorded
from rlcompopt.training.online.sources import Launcher, SerialSource, StreamSource
from rlcompopt.training.online.update import Trainer
from rlcompopt.training.online.validation import Validator
from rlcompopt.training.resume import STATE, load_state, save_state
from rlcompopt.training.runs import SUMMARY, Summary, claim, write_config
from rlcompopt.training.tracking import Tracker


def train(config: OnlineConfig, launch: Launcher) -> Path | None:
    """Train, or go on after a kill. The first process returns the checkpoint that did best on validation."""
    settings = config.optimizer
    with ExitStack() as stack:
        world = stack.enter_context(join_world(config.device))
        # The default name holds the time, which no two processes read alike.
        run = Path(world.broadcast(config.output.encode()).decode()).expanduser()
        config = replace(config, output=str(run))
        if settings.batch_episodes < world.size:
            raise InputError(f"optimizer.batch_episodes must be at least the number of processes, {world.size}")
        compiler = stack.enter_context(get_compiler(config.compiler, unsafe_passes=config.unsafe_passes))
        actor = first_actor(config, compiler).to(world.device)
        trainer = Trainer(actor, world, settings)
        with world.main_first():
            host = _Host(stack, config, compiler, trainer, launch) if world.is_main else None

        state, metrics = OnlineState(actor=actor.header, update=0, episodes=0), {}
        if (run / STATE).exists():
            state = load_state(run / STATE, OnlineState, actor, trainer.optimizer)
            state.actor.check(compiler, run)
        elif config.cloning.programs:
            metrics = clone(trainer, compiler, _shared(world, host.demonstrations if host else None), config)
        world.barrier()
        if host:
            host.begin(state, metrics)

        for update in range(state.update + 1, settings.updates + 1):
            rollouts = _shared(world, host.next_batch if host else None)
            started = time.monotonic()
            samples = make_samples(actor, rollouts, config.objective)
            rate = settings.learning_rate * (1 - (update - 1) / settings.updates)
            metrics = trainer.update(samples, config.objective, rate, np.random.default_rng([config.seed, update, 0]))
            metrics |= _describe(rollouts, update - 1) | {"update_seconds": time.monotonic() - started}
            state = OnlineState(actor=actor.header, update=update, episodes=state.episodes + len(samples))
            if host:
                host.after_update(state, metrics)
        return host.end(state) if host else None


def _shared(world: World, fetch: Callable[[], list[Rollout]] | None) -> list[Rollout]:
    """What `fetch` gives in the first process, in all of them."""
    rollouts = fetch() if fetch else []
    if world.size == 1:
        return rollouts
    return msgspec.msgpack.decode(world.broadcast(msgspec.msgpack.encode(rollouts)), type=list[Rollout])


def _describe(rollouts: Sequence[Rollout], version: int) -> dict[str, float]:
    played = [(rollout.baseline, episode) for rollout in rollouts for episode in rollout.episodes]
    lags = [version - rollout.version for rollout in rollouts]
    return {
        "train_gain": float(np.mean([gain(baseline, min(episode.sizes)) for baseline, episode in played])),
        "failed_episodes": sum(episode.failed for _, episode in played),
        "mean_lag": float(np.mean(lags)),
        "max_lag": max(lags),
    }


class _Host:
    """The first process's part: the run's files, the generators and validation."""

    def __init__(
        self, stack: ExitStack, config: OnlineConfig, compiler: Compiler, trainer: Trainer, launch: Launcher
    ) -> None:
        self._stack, self._config, self._compiler, self._trainer = stack, config, compiler, trainer
        self._run, self._actor = Path(config.output), trainer.actor
        self._programs = choose_programs(compiler, config.data)
        task = Task(
            actor=self._actor.header,
            unsafe_passes=config.unsafe_passes,
            group=config.objective.group,
            programs=self._programs.digest,
        )
        self._task = msgspec.json.encode(task)
        stack.enter_context(claim(self._run, recorded(config)))
        self._source: SerialSource | StreamSource
        if config.serial:
            generator = stack.enter_context(closing(Generator(task, compiler, config, self._actor.device)))
            self._source = SerialSource(generator, config)
        else:
            shape = Shape(self._actor.observation, len(compiler.actions), config.steps, task.group)
            self._source = StreamSource(stack, config, shape, launch)
        validator = Validator(compiler, self._programs.validation, self._run / CHECKPOINT, config)
        self._validator = stack.enter_context(closing(validator))
        self._started, self._validated = time.monotonic(), -1

    def demonstrations(self) -> list[Rollout]:
        items = self._programs.train[: self._config.cloning.programs]
        return demonstrations(self._actor, self._compiler, items, self._config)

    def begin(self, state: OnlineState, metrics: dict[str, float]) -> None:
        config = self._config
        write_config(self._run, recorded(config))
        self._tracker = self._stack.enter_context(closing(Tracker(self._run, config, config.wandb, state.update)))
        bar = tqdm(desc="train", total=config.optimizer.updates, initial=state.update, mininterval=1)
        self._bar = self._stack.enter_context(bar)
        self._publish(state)
        self._save(state)
        self._log(state, metrics | self._validate(state, due=True))

    def next_batch(self) -> list[Rollout]:
        return self._source.take(self._config.batch_rollouts)

    def after_update(self, state: OnlineState, metrics: dict[str, float]) -> None:
        settings = self._config.optimizer
        self._publish(state)
        due = state.update // settings.validate_every > self._validated // settings.validate_every
        self._log(state, metrics | self._validate(state, due))
        if state.update % settings.checkpoint_every == 0 or state.update == settings.updates:
            self._save(state)
        self._bar.update()

    def end(self, state: OnlineState) -> Path:
        self._source.finish()
        if unfinished := self._validator.collect(wait=True):
            self._log(state, unfinished)
        self._log(state, self._validate(state, due=self._validated != state.update, wait=True))
        write_json(
            self._run / SUMMARY,
            Summary(best={"step": self._validator.best_update, "validation_gain": self._validator.best}),
        )
        return self._run / CHECKPOINT

    def _publish(self, state: OnlineState) -> None:
        self._source.publish(state.update, self._task, safetensors.torch.save(self._actor.state_dict()))

    def _save(self, state: OnlineState) -> None:
        save_state(self._run / STATE, state, self._actor, self._trainer.optimizer)

    def _validate(self, state: OnlineState, due: bool, wait: bool = False) -> dict[str, float]:
        """The result that is ready, if any. While one validation runs, the next is put off."""
        ended = self._validator.collect()
        if due and self._validator.start(self._actor, state.update):
            self._validated = state.update
        return ended or self._validator.collect(wait or self._config.serial)

    def _log(self, state: OnlineState, metrics: dict[str, float]) -> None:
        progress = {"episodes": state.episodes, "seconds": round(time.monotonic() - self._started, 2)}
        self._tracker.log(state.update, progress | metrics | self._source.counts())
        if "validation_gain" in metrics:
            self._bar.set_postfix_str(f"validation {metrics['validation_gain']:+.2%}, best {self._validator.best:+.2%}")
