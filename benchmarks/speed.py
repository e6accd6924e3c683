"""Both environments beside stock CompilerGym 0.2.5, in one run, by the clock on the wall.

python benchmarks/speed.py [INSTRUCTIONS:PROGRAMS ...] [--seed N]    needs `rlcompopt corpus build --split train`

Each side gets the same sources, as its own clang compiles them, and the same random passes among those that LLVM 10
and LLVM 22 both have. The seed draws the programs and the passes.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import operations
import overhead
import stock
import torch
from torch_geometric.data import Data

from rlcompopt.compilers import get_compiler
from rlcompopt.compilers.graph import TOKENS
from rlcompopt.corpus.selection import select
from rlcompopt.corpus.sources import manifest
from rlcompopt.paths import resource
from rlcompopt.search.labels import label_program
from rlcompopt.search.records import Coreset

HERE = Path(__file__).parent
STEPS, SEQUENCES, SEQUENCE_LENGTH = 45, 50, 12
LARGE_GRAPH_STEPS = 9
OBSERVATIONS = None, "autophase", "graph"
# For the graph of a function of 28,000 instructions, stock passed its time limit of 300 s.
LARGEST_FUNCTION = 10_000
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class Ours:
    def __init__(self, name, prefix):
        self.name, self.compiler, self._prefix = name, get_compiler(name.lower()), prefix

    def make(self, observation, program):
        return gymnasium.make(
            f"rlcompopt/{self.name}-v0", program=program, observation=observation, objective="instructions"
        )

    def reset(self, env, program):
        env.reset(options={"program": program})

    def step(self, env, name):
        observation, _, failed, _, info = env.step(env.unwrapped.actions.index(self._prefix + name))
        assert not failed, info
        if not isinstance(observation, tuple):
            return observation
        nodes, edges, links = map(torch.from_numpy, observation)
        return Data(x=nodes, edge_index=links.T.long(), edge_attr=edges)

    def multistep(self, env, names):
        assert not env.unwrapped.multistep([self._prefix + name for name in names])[2]

    def fork(self, env):
        return env.unwrapped.fork()

    def load_for_labels(self, program, first_reset):
        return operations.timed(lambda: self.compiler.observe(self.compiler.read(Path(program)), (), "autophase"))

    def label(self, env, program, sequences):
        """As `rlcompopt label` does, with the -Oz baseline."""
        spelled = tuple(tuple(self._prefix + name for name in sequence) for sequence in sequences)
        coreset = Coreset(
            compiler=self.compiler.name, toolchain=self.compiler.toolchain, objective="instructions", sequences=spelled
        )
        (item,) = select(self.compiler, program)
        assert all(label_program(self.compiler, coreset, item, item.load()).sizes)

    def compile(self, source, folder):
        """The bitcode's path, and the seconds that clang took."""
        path, programs = Path(tempfile.mkdtemp(dir=folder), "program.bc"), []
        seconds = operations.timed(
            lambda: programs.append(self.compiler.read(source.path, source.flags, source.directory))
        )
        path.write_bytes(programs[0].bitcode)
        return str(path), seconds


def draw_sources(compiler, size, count, rng):
    """Source files of the training projects within a quarter of `size`, with their instruction counts."""
    near = [item for item in select(compiler, "train:files") if abs(item.instructions / size - 1) <= 0.25]
    near = [item for item in near if all(f.instructions <= LARGEST_FUNCTION for f in compiler.functions(item.load()))]
    for item in rng.sample(near, count):
        name = item.name.removeprefix(f"corpus://{item.suite}/")
        yield next(source for source in manifest().sources(item.suite) if source.name == name), item.instructions


def ask(process, job):
    print(json.dumps(job), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def report(seconds):
    mean = {key: 1000 * np.mean(each) for key, each in seconds.items()}
    print(f"  {'':26}{'stock, ms':>12}{'Llvm-v0':>22}{'CompilerGym-v0':>22}")
    for operation in dict.fromkeys(operation for side, operation in seconds if side == "stock"):
        theirs, ours = mean["stock", operation], (mean[name, operation] for name in ("Llvm", "CompilerGym"))
        print(f"  {operation:26}{theirs:12.2f}" + "".join(f"{own:12.2f} ({theirs / own:6.1f}x)" for own in ours))
    for observation in OBSERVATIONS:
        inside, ours = 1000 * np.mean(seconds["divided", observation], axis=0)
        print(
            f"  observing {observation}: {inside:.2f} ms inside LLVM, {ours:.3f} ms ours, {ours / (inside + ours):.0%}"
        )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("sizes", nargs="*", default=["300:10", "3000:8", "30000:2"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    overhead.clock_workers()
    rng, llvm, gym = random.Random(arguments.seed), Ours("Llvm", ""), Ours("CompilerGym", "-")
    shared = [name for name in llvm.compiler.actions if f"-{name}" in gym.compiler.actions]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        sample = resource("data", "samples", "c", "matrix.c")
        envs = {}
        for side in (llvm, gym):
            envs[side], seconds = operations.start(side, str(sample))
            print(f"{side.name}-v0 is made and reset in {seconds:.2f} s")
        envs[llvm][None] = llvm.make(None, str(sample))
        Path(folder, "first.bc").write_bytes(gym.compiler.read(sample).bitcode)
        peer = stack.enter_context(stock.run(HERE / "operations.py", f"{folder}/first.bc", *TOKENS, **PIPES))
        print(f"stock is made and reset in {float(peer.stdout.readline()):.2f} s; {len(shared)} passes match")
        for size, count in (map(int, each.split(":")) for each in arguments.sizes):
            seconds, counts = defaultdict(list), []
            for source, instructions in draw_sources(llvm.compiler, size, count, rng):
                job = {
                    "episodes": [rng.choices(shared, k=STEPS) for _ in range(4 if size < 10_000 else 1)],
                    "graph_episode": rng.choices(shared, k=STEPS if size < 10_000 else LARGE_GRAPH_STEPS),
                    "sequences": [rng.choices(shared, k=SEQUENCE_LENGTH) for _ in range(SEQUENCES)],
                }
                for side in (llvm, gym):
                    job["bitcode"], front_end = side.compile(source, folder)
                    found = {side.name: operations.measure(side, envs[side], job)}
                    if side is gym:
                        found["stock"] = ask(peer, job)
                    else:
                        for observation, passes in product(OBSERVATIONS, job["episodes"]):
                            steps = overhead.divided_steps(envs[llvm][observation], job["bitcode"], passes)
                            seconds["divided", observation].append(steps)
                    for name, own in found.items():
                        for operation, value in (
                            own | {"clang and first reset": front_end + own["first reset"]}
                        ).items():
                            seconds[name, operation].append(value)
                counts.append(instructions)
            print(f"{count} programs of {np.mean(counts):.0f} instructions")
            report(seconds)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
