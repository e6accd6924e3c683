"""Score copies of the actor on the validation programs while training goes on, and keep the best."""

import copy
import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec

from rlcompopt.compilers.base import Compiler
from rlcompopt.corpus.selection import Item
from rlcompopt.models.actor import Actor, ActorHeader
from rlcompopt.models.policy import read_tensors, write_tensors
from rlcompopt.search.budget import gain, suite_weights
from rlcompopt.search.records import Label
from rlcompopt.training.online.config import OnlineConfig
from rlcompopt.training.online.episodes import Game, Player, most_likely


class Validator:
    def __init__(self, compiler: Compiler, items: Sequence[Item], checkpoint: Path, config: OnlineConfig) -> None:
        self._player, self._items, self._checkpoint = Player(compiler, config.jobs), items, checkpoint
        self._at_once = config.envs
        self._thread, self._closing = ThreadPoolExecutor(1, "validation"), threading.Event()
        self._running: Future[dict[str, float]] | None = None
        self.best, self.best_update = -math.inf, 0
        if checkpoint.exists():
            kept = read_tensors(checkpoint, ActorHeader)[0]
            self.best, self.best_update = kept.validation_gain, kept.update

    def start(self, actor: Actor, update: int) -> bool:
        """False if the last result has not been collected yet."""
        if self._running:
            return False
        self._running = self._thread.submit(self._validate, copy.deepcopy(actor).eval(), update)
        return True

    def collect(self, wait: bool = False) -> dict[str, float]:
        """The metrics of a validation that has ended, once."""
        if not self._running or not (wait or self._running.done()):
            return {}
        ended, self._running = self._running, None
        return ended.result()

    def _validate(self, actor: Actor, update: int) -> dict[str, float]:
        gains: list[float] = []
        failures = 0
        for first in range(0, len(self._items), self._at_once):
            if self._closing.is_set():
                return {}
            games = self._player.play(actor, self._items[first : first + self._at_once], most_likely)
            gains += map(_gain, games)
            failures += sum(bool(game.error or game.episode.failed) for game in games)
        mean = float(suite_weights([Label(item.name, item.suite) for item in self._items]) @ gains)
        if mean >= self.best:
            self.best, self.best_update = mean, update
            header = msgspec.structs.replace(actor.header, update=update, validation_gain=mean)
            write_tensors(self._checkpoint, header, actor.state_dict())
        return {"validated_update": update, "validation_gain": mean, "validation_failures": failures}

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown()
        self._player.close()


def _gain(game: Game) -> float:
    return 0.0 if game.error else gain(game.baseline, min(game.episode.sizes))
