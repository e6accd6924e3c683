"""A generator's steps a second with graphs, against the same policy on stock CompilerGym, in one run.

python benchmarks/generator.py [FEWEST-MOST:COUNT ...]    needs `rlcompopt corpus build --compiler compilergym`

All sides run the same GEAN on the same bitcode, which none has loaded before. Ours is the generator's loop, which also
sends its rollouts to an intake. On the compilergym compiler it takes the very passes that stock takes; on llvm it takes
that compiler's own. Stock is the loop that its users write, with its graph as networkx ("Programl") and as JSON.
"""

import json
import os
import socket
import sys
from collections import defaultdict
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
import numpy as np
import stock
import torch
from clocks import clocks

from rlcompopt.cli.online import online_config
from rlcompopt.compilers import get_compiler
from rlcompopt.compilers.graph import TOKENS
from rlcompopt.compilers.program import Target
from rlcompopt.corpus.selection import sample, select
from rlcompopt.models.batching import batch_observations
from rlcompopt.streaming.endpoint import Endpoint
from rlcompopt.streaming.intake import open_intake
from rlcompopt.streaming.ledger import Terms
from rlcompopt.streaming.rollouts import Rollout, Shape, unpack
from rlcompopt.streaming.uplink import Uplink
from rlcompopt.training.online.cloning import searched_sequences
from rlcompopt.training.online.episodes import Player
from rlcompopt.training.online.run import first_actor

STEPS, AT_ONCE = 45, 8
OURS = ("llvm", "compilergym")
OBSERVATIONS = ("Programl", "ProgramlJson")


@torch.inference_mode()
def stock_episode(connection, observation, actor, program, script):
    """The counts along the episode, and the time that its reset took."""
    started = clocks()
    connection.send_bytes(json.dumps([observation, None]).encode())
    connection.send_bytes(program.bitcode)
    connection.recv_bytes()
    reset, sizes = clocks() - started, []
    for step in range(STEPS + 1):
        passes = [actor.header.actions[action] for action in script[max(0, step - 1) : step]]
        connection.send_bytes(json.dumps([observation, passes]).encode())
        count, *graph = (connection.recv_bytes() for _ in range(4))
        sizes.append(int(count))
        context = torch.from_numpy(actor.context(script[:step], sizes, sizes, sizes[0]))
        actor.decide(actor.encode(batch_observations([unpack(tuple(graph))])), context[None])
    return sizes, reset


class Ours:
    def __init__(self, name, intake, uplink):
        compiler = get_compiler(name)
        self.actor = first_actor(online_config(["model=gean"]), compiler).eval()
        self.player, self.intake, self.uplink = Player(compiler, jobs=1), intake, uplink
        self.searched = [list(map(compiler.actions.index, each)) for each in searched_sequences(compiler, "default")]

    def draw(self, kind, rng):
        """The passes of a trained policy change the program more often than those of a new one."""
        script = [] if kind == "searched" else rng.integers(len(self.actor.header.actions), size=STEPS).tolist()
        while len(script) < STEPS:
            script += self.searched[rng.integers(len(self.searched))]
        return script[:STEPS]

    def play(self, scripts):
        self.uplink.wait_for_credits(len(scripts))
        games = self.player.play(
            self.actor, list(scripts), lambda game, _: scripts[game.item][len(game.episode.actions)]
        )
        for game in games:
            assert len(game.episode.actions) == STEPS, (game.item.name, game.error)
            self.uplink.send(Rollout(game.item.name, game.baseline, 0, [game.episode]))
        assert self.intake.take(len(games))
        return games


def with_target(item):
    """The llvm compiler has to be told the machine, which is the only one that CompilerGym runs on."""
    return item._replace(load=lambda: msgspec.structs.replace(item.load(), target=Target("x86_64-unknown-linux-gnu")))


def timed_round(ours, connection, items, kind, rng, spent):
    for name, side in ours.items():
        scripts, started = {item: side.draw(kind, rng) for item in items}, clocks()
        games = side.play(scripts)
        spent[name] += clocks() - started
    # `side`, `scripts` and `games` are now those of compilergym.
    for observation in OBSERVATIONS:
        started = clocks()
        for item, game in zip(items, games, strict=True):
            sizes, reset = stock_episode(connection, observation, side.actor, item.load(), scripts[item])
            spent[observation, "resets"] += reset
            if sizes != game.episode.sizes:
                print(f"the counts differ on {item.name}")
        spent[observation] += clocks() - started


def report(steps, spent):
    print("  steps a processor second:", *(f"{name} {steps / spent[name][0]:.1f}" for name in (*OURS, *OBSERVATIONS)))
    for name in OURS:
        for observation in OBSERVATIONS:
            whole, stepping = spent[observation], spent[observation] - spent[observation, "resets"]
            print(
                f"  {name:12}over {observation:13}"
                + "{:5.1f}x by processor,{:5.1f}x by clock;".format(*whole / spent[name])
                + f"{stepping[0] / spent[name][0]:5.1f}x by processor if stock's resets were free",
                flush=True,
            )


def main():
    torch.set_num_threads(1)
    compiler, rng = get_compiler("compilergym"), np.random.default_rng(0)
    corpus = list(map(with_target, select(compiler, "train:files,train:functions")))
    with ExitStack() as stack:
        near, far = socket.socketpair()
        script = Path(__file__).with_name("stock_steps.py")
        stack.enter_context(stock.run(script, str(far.fileno()), *TOKENS, pass_fds=[far.fileno()]))
        far.close()
        connection, endpoint = Connection(near.detach()), Endpoint(f"benchmark-{os.getpid()}")
        terms = Terms(Shape("graph", len(compiler.actions), STEPS, 1), AT_ONCE, 0, 1 << 30, 3600)
        intake = stack.enter_context(open_intake(endpoint, terms))
        intake.publish(0, b"", b"")
        uplink = stack.enter_context(Uplink(endpoint, 3600))
        ours = {name: Ours(name, intake, uplink) for name in OURS}
        # Starts every process.
        timed_round(ours, connection, sample(corpus, AT_ONCE, 10, 20), "searched", rng, defaultdict(float))
        # The last range is around the mean of the test split.
        for argument in sys.argv[1:] or ("100-300:8", "300-1500:8", "1500-3000:2"):
            fewest, most, count = map(int, argument.replace(":", "-").split("-"))
            fitting = sample(corpus, None, fewest, most)
            chosen = [fitting[index] for index in rng.permutation(len(fitting))[: 2 * count]]
            for kind, items in (("searched", chosen[::2]), ("random", chosen[1::2])):
                spent = defaultdict(float)
                for first in range(0, len(items), AT_ONCE):
                    timed_round(ours, connection, items[first : first + AT_ONCE], kind, rng, spent)
                mean = np.mean([item.instructions for item in items])
                print(f"{len(items)} programs of about {mean:.0f} instructions, {kind} passes")
                report(STEPS * len(items), spent)


if __name__ == "__main__":
    main()
