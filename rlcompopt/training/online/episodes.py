"""Run episodes of several programs side by side, with one call of the network for each step of them all."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.session import Session
from rlcompopt.corpus.selection import Item
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.models.actor import OBJECTIVE, Actor
from rlcompopt.models.batching import batch_observations, by_node_budget
from rlcompopt.parallel import core_count
from rlcompopt.streaming.rollouts import Episode, Packed, count_nodes, pack, unpack

# The most nodes to encode at once. A CPU is fastest while they stay in its cache.
_NODES = {"cpu": 2000, "cuda": 100_000}
_PROGRAMS_KEPT = 256
# An upper bound on what a step adds to a message, its observation aside.
_BYTES_PER_STEP = 64


@dataclass
class Game:
    """One episode, as it is played and afterwards."""

    item: Item
    episode: Episode = field(default_factory=Episode)
    baseline: int = 0
    # Why the program could not be started. Its episode is then empty.
    error: str | None = None
    places: dict[Packed, int] = field(default_factory=dict)
    used_bytes: int = 0
    cut_short: bool = False


# The action for a game, given the policy's log-probabilities.
Choice = Callable[[Game, NDArray[np.float32]], int]


def most_likely(game: Game, log_probabilities: NDArray[np.float32]) -> int:
    return int(log_probabilities.argmax())


def sampling(rng: np.random.Generator) -> Choice:
    return lambda game, log_probabilities: int((log_probabilities + rng.gumbel(size=len(log_probabilities))).argmax())


class Player:
    def __init__(self, compiler: Compiler, jobs: int | None = None) -> None:
        self.compiler = compiler
        self._read = lru_cache(_PROGRAMS_KEPT)(lambda item: item.load())
        self._baselines: dict[str, int] = {}
        self._threads = ThreadPoolExecutor(core_count(jobs)) if core_count(jobs) > 1 else None

    @torch.inference_mode()
    def play(
        self, actor: Actor, items: Sequence[Item], choose: Choice, steps: int | None = None, max_bytes: float = math.inf
    ) -> list[Game]:
        """An episode of each program. One is truncated early rather than take more than `max_bytes` to send."""
        steps = steps or actor.header.steps
        games = [Game(item, used_bytes=steps * _BYTES_PER_STEP) for item in items]
        vectors: dict[Packed, Tensor] = {}
        with ExitStack() as stack:
            sessions = self._each(lambda game: self._start(game, stack, actor, max_bytes), games)
            running = [(game, session) for game, session in zip(games, sessions, strict=True) if session]
            for step in range(steps + 1):
                if not running:
                    break
                choices = self._think(actor, [game for game, _ in running], vectors)
                # The last state is valued too, for a truncated episode to bootstrap from.
                if step == steps:
                    break
                for (game, _), log_probabilities in zip(running, choices, strict=True):
                    game.episode.actions.append(action := choose(game, log_probabilities))
                    game.episode.log_probabilities.append(float(log_probabilities[action]))
                self._each(lambda pair: _advance(pair[0], pair[1], actor, max_bytes), running)
                running = [pair for pair in running if not (pair[0].episode.failed or pair[0].cut_short)]
        return games

    def _each(self, function: Callable, items: Iterable) -> list:
        return list((self._threads.map if self._threads else map)(function, items))

    def _start(self, game: Game, stack: ExitStack, actor: Actor, max_bytes: float) -> Session | None:
        try:
            program = self._read(game.item)
            if game.item.name not in self._baselines:
                self._baselines[game.item.name] = self.compiler.baseline(program, OBJECTIVE)
            game.baseline = self._baselines[game.item.name]
            session = stack.enter_context(self.compiler.loaded(program))
            if _record(game, *session.step((), OBJECTIVE, actor.observation), max_bytes):
                return session
            game.error = "its observation is too large for a message; raise stream.max_message_mb"
        except (InputError, CompilerFailure) as error:
            game.error = str(error)
        return None

    @staticmethod
    def _think(actor: Actor, games: list[Game], vectors: dict[Packed, Tensor]) -> NDArray[np.float32]:
        """Value each game's state, and return the policy there. An observation is encoded only once."""
        current = [game.episode.observations[game.episode.states[-1]] for game in games]
        new = [packed for packed in dict.fromkeys(current) if packed not in vectors]
        budget = _NODES.get(actor.device.type, _NODES["cpu"])
        for batch in by_node_budget(range(len(new)), list(map(count_nodes, new)), budget, len(new)):
            encoded = actor.encode(batch_observations([unpack(new[index]) for index in batch], actor.device))
            vectors.update(zip((new[index] for index in batch), encoded, strict=True))
        histories = ((game.episode.actions, game.episode.states, game.episode.sizes, game.baseline) for game in games)
        contexts = np.stack([actor.context(*history) for history in histories])
        log_probabilities, values = actor.decide(
            torch.stack([vectors[packed] for packed in current]), torch.from_numpy(contexts).to(actor.device)
        )
        for game, value in zip(games, values.tolist(), strict=True):
            game.episode.values.append(value)
        return log_probabilities.cpu().numpy()

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()


def _advance(game: Game, session: Session, actor: Actor, max_bytes: float) -> None:
    episode = game.episode
    try:
        size, observation = session.step([actor.header.actions[episode.actions[-1]]], OBJECTIVE, actor.observation)
    except CompilerFailure:
        episode.failed = True
        episode.states.append(episode.states[-1])
        episode.sizes.append(episode.sizes[-1])
        episode.values.append(0.0)
        return
    if not _record(game, size, observation, max_bytes):
        game.cut_short = True
        del episode.actions[-1], episode.log_probabilities[-1]


def _record(game: Game, size: int, observation: object, max_bytes: float) -> bool:
    """Add a state to the episode, if there is room for it."""
    packed = pack(observation)
    if packed not in game.places:
        game.used_bytes += sum(map(len, packed))
        if game.used_bytes > max_bytes:
            return False
        game.places[packed] = len(game.places)
        game.episode.observations.append(packed)
    game.episode.states.append(game.places[packed])
    game.episode.sizes.append(size)
    return True
