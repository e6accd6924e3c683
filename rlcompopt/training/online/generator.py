"""A generator turns weights into rollouts, whether they come over a socket or from its own process."""

import sys
from contextlib import ExitStack, closing

import numpy as np
import safetensors.torch
import torch

from rlcompopt.compilers import get_compiler
from rlcompopt.compilers.base import Compiler
from rlcompopt.errors import InputError
from rlcompopt.models.actor import Actor, ActorHeader
from rlcompopt.models.policy import choose_device
from rlcompopt.storage import Stored, decode_json
from rlcompopt.streaming.messages import StreamError
from rlcompopt.streaming.rollouts import Rollout
from rlcompopt.streaming.uplink import Uplink
from rlcompopt.training.online.config import OnlineConfig
from rlcompopt.training.online.episodes import Player, sampling
from rlcompopt.training.online.programs import choose_programs

# For a message's envelope and the program's name.
_RESERVED_BYTES = 32 << 10


class Task(Stored, kw_only=True, tag="rlcompopt.task"):
    """What a learner asks of its generators. It names no file or flag: a generator finds the programs itself."""

    actor: ActorHeader
    unsafe_passes: bool
    group: int
    # The digest of the training programs.
    programs: str


class Generator:
    def __init__(self, task: Task, compiler: Compiler, config: OnlineConfig, device: torch.device) -> None:
        task.actor.check(compiler, "the learner")
        programs = choose_programs(compiler, config.data)
        if programs.digest != task.programs:
            raise InputError("the learner trains on other programs; give both sides the same data.* and corpus")
        self.actor, self._version = Actor(task.actor).to(device).eval(), 0
        self._task, self._items = task, programs.train
        self._player = Player(compiler, config.jobs)

    def load(self, version: int, tensors: bytes) -> None:
        try:
            self.actor.load_state_dict(safetensors.torch.load(tensors))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise StreamError(f"the learner's weights do not fit its model: {error}") from None
        self._version = version

    def rollouts(self, count: int, rng: np.random.Generator, max_bytes: int) -> list[Rollout]:
        """Up to `count`. A program that cannot be played is reported, and not drawn again."""
        items = [self._items[index] for index in rng.integers(len(self._items), size=count)]
        share = (max_bytes - _RESERVED_BYTES) / self._task.group
        # A group's episodes follow each other, so that each program is loaded into one compiler only.
        rounds = [self._player.play(self.actor, items, sampling(rng), max_bytes=share) for _ in range(self._task.group)]
        rollouts = []
        for item, games in zip(items, zip(*rounds, strict=True), strict=True):
            if all(game.episode.actions for game in games):
                episodes = [game.episode for game in games]
                rollouts.append(Rollout(item.name[-1000:], games[0].baseline, self._version, episodes))
            elif item in self._items:
                reason = next((game.error for game in games if game.error), "it is too large for a message")
                print(f"leaving out {item.name}: {reason}", file=sys.stderr)
                self._items.remove(item)
        if not self._items:
            raise InputError("none of the training programs can be played")
        return rollouts

    def close(self) -> None:
        self._player.close()


def generate(config: OnlineConfig, uplink: Uplink) -> None:
    """Play for the learner, and for any that takes its place, until one says that training is over."""
    device = choose_device(config.device)
    # Generators that share a seed must not play the same episodes.
    rng = np.random.default_rng([config.seed, int(uplink.name, 16)])
    loaded = None
    with ExitStack() as stack:
        while credits := uplink.wait_for_credits(config.envs):
            weights = uplink.weights
            assert weights, "they come with the first credits"
            if loaded is None or weights.task != loaded.task:
                stack.close()
                task = decode_json(weights.task, Task, "the learner's task")
                compiler = stack.enter_context(get_compiler(task.actor.compiler, unsafe_passes=task.unsafe_passes))
                generator = stack.enter_context(closing(Generator(task, compiler, config, device)))
            if weights is not loaded:
                generator.load(weights.version, weights.tensors)
                loaded = weights
            for rollout in generator.rollouts(credits, rng, uplink.max_bytes):
                uplink.send(rollout)
