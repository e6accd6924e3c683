"""A warm start: imitate episodes that are put together from the searched sequences of a coreset."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import smooth_l1_loss
from tqdm import tqdm

from rlcompopt.compilers.base import Compiler, Passes
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.selection import Item
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.models.actor import OBJECTIVE, Actor
from rlcompopt.parallel import parallel_map
from rlcompopt.paths import resource
from rlcompopt.search.coreset import load_coreset, tempered
from rlcompopt.streaming.rollouts import Rollout
from rlcompopt.training.online.advantages import Sample, contexts_of, generalized_advantages
from rlcompopt.training.online.config import OnlineConfig
from rlcompopt.training.online.episodes import Game, Player
from rlcompopt.training.online.update import Steps, Trainer

# What is left of an episode after a sequence is filled without a search if it is shorter than this.
_WORTH_A_SEARCH = 5
_FAILED_SIZE = 2**31
_STRAYING_EPISODES = 2


def searched_sequences(compiler: Compiler, name: str) -> list[Passes]:
    default = resource("data", "coresets", "llvm-instructions.json") if compiler.name == "llvm" else name
    coreset = load_coreset(default if name == "default" else name, compiler)
    sequences = [coreset.pipeline(index) for index in range(len(coreset.sequences))]
    if stages := sorted({each for sequence in sequences for each in sequence} - set(compiler.actions)):
        raise InputError(f"cloning.coreset holds stages, which are not single passes: {stages}")
    return sequences


def best_scripts(
    compiler: Compiler, programs: Sequence[Program], sequences: Sequence[Passes], config: OnlineConfig
) -> list[Passes]:
    """For each program, a sequence that gets it small, then one to follow that, and so on for a whole episode.

    A program takes the sequence that is best on average unless another beats that by the margin. Narrow wins cannot
    be told from a program's features: an actor would learn them by heart, and misapply them to other programs.
    """
    scripts: list[Passes] = [()] * len(programs)

    def options(index: int) -> list[Passes]:
        # Of a sequence that does not fit, the end is kept if it follows another: that is where it cleans up.
        left = config.steps - len(scripts[index])
        return [sequence[-left:] if scripts[index] else sequence[:left] for sequence in sequences]

    def smallest(index: int, option: Passes) -> float:
        try:
            with compiler.loaded(programs[index]) as session:
                return min(session.count_along(scripts[index] + option))
        except CompilerFailure:
            return _FAILED_SIZE

    def try_all(index: int) -> list[float]:
        worth_it = not scripts[index] or config.steps - len(scripts[index]) >= _WORTH_A_SEARCH
        return [smallest(index, option) if worth_it else 1 for option in options(index)]

    while unfinished := [index for index, script in enumerate(scripts) if len(script) < config.steps]:
        sizes = np.maximum(parallel_map(try_all, unfinished, config.jobs, "search"), 1)
        gains = np.maximum(1 - sizes / np.median(sizes, axis=1, keepdims=True), -1)
        ranked = np.argsort(-tempered(gains, OBJECTIVE).mean(axis=0), kind="stable")
        for index, own in zip(unfinished, sizes, strict=True):
            good_enough = own[ranked] <= own.min() * (1 + config.cloning.margin)
            scripts[index] += options(index)[ranked[good_enough.argmax()]]
    return scripts


def _chances(actor: Actor, sequences: Sequence[Passes]) -> NDArray[np.float64]:
    """Where to stray: to any pass, and mostly to those that the search found useful."""
    uses = Counter(name for sequence in sequences for name in sequence)
    weights = np.sqrt([uses[name] + 0.02 for name in actor.header.actions])
    return weights / weights.sum()


def demonstrations(actor: Actor, compiler: Compiler, items: Sequence[Item], config: OnlineConfig) -> list[Rollout]:
    """For each program, an episode that follows its script, and then some that stray from it now and then."""
    sequences = searched_sequences(compiler, config.cloning.coreset)

    def read(item: Item) -> Program | None:
        try:
            return item.load()
        except (InputError, CompilerFailure):
            return None

    programs = {item: each for item, each in zip(items, parallel_map(read, items, config.jobs), strict=True) if each}
    scripts = dict(zip(programs, best_scripts(compiler, list(programs.values()), sequences, config), strict=True))

    rng, chances = np.random.default_rng([config.seed, 0, 3]), _chances(actor, sequences)

    def follow(game: Game, _: object) -> int:
        return actor.header.actions.index(scripts[game.item][len(game.episode.actions)])

    def stray(game: Game, _: object) -> int:
        return int(rng.choice(len(chances), p=chances)) if rng.random() < config.cloning.noise else follow(game, None)

    rollouts = []
    with closing(Player(compiler, config.jobs)) as player:
        for item in programs:
            games = [player.play(actor, [item], choose)[0] for choose in (follow, *[stray] * _STRAYING_EPISODES)]
            if len(games[0].episode.actions) == config.steps and not games[0].episode.failed:
                episodes = [game.episode for game in games if game.episode.actions]
                rollouts.append(Rollout(item.name, games[0].baseline, 0, episodes))
    print(f"cloning {len(rollouts)} programs; {len(items) - len(rollouts)} failed", file=sys.stderr)
    if not rollouts:
        raise InputError("no training program gave an episode to clone")
    return rollouts


def clone(trainer: Trainer, compiler: Compiler, rollouts: Sequence[Rollout], config: OnlineConfig) -> dict[str, float]:
    """Fit the policy to the scripts, even where an episode strayed, and the critic to the returns that followed."""
    actor, settings, samples = trainer.actor, config.cloning, []
    for rollout in rollouts:
        for episode in rollout.episodes:
            returns = generalized_advantages(episode, config.objective.gamma, 1.0) + episode.values[:-1]
            corrected = msgspec.structs.replace(episode, actions=rollout.episodes[0].actions[: len(episode.actions)])
            contexts = contexts_of(actor, episode, rollout.baseline)
            samples.append(Sample(corrected, contexts, 0 * returns, actor.header.critic * returns))
    chances = torch.from_numpy(_chances(actor, searched_sequences(compiler, settings.coreset))).float().to(actor.device)

    def loss(steps: Steps) -> dict[str, Tensor]:
        # The policy learns to stray as often, which is what the updates that follow explore with.
        likelihood = (1 - settings.noise) * steps.taken + settings.noise * steps.log_probabilities @ chances
        return {
            "loss": smooth_l1_loss(steps.values, steps.returns, reduction="none") - likelihood,
            "accuracy": (steps.taken == steps.log_probabilities.amax(dim=1)).float(),
        }

    rng = np.random.default_rng([config.seed, 0, 2])
    minibatches = math.ceil(len(samples) / settings.batch_episodes)
    for epoch in tqdm(range(settings.epochs), "clone", mininterval=1, disable=not trainer.world.is_main):
        metrics = trainer.epoch(samples, minibatches, loss, settings.learning_rate * (1 - epoch / settings.epochs), rng)
    # Adam's memory of these gradients says nothing about the next ones.
    trainer.optimizer.state.clear()
    return {f"cloning_{name}": value for name, value in metrics.items()}
