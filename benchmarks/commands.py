"""What else users wait for, on small and large inputs. Commands start cold, in a new process.

python benchmarks/commands.py    needs `rlcompopt corpus build --split train`
"""

import subprocess
import sys
import tempfile
from contextlib import chdir

import gymnasium
import numpy as np
import torch
from operations import timed

from rlcompopt.compilers import get_compiler
from rlcompopt.corpus.selection import select
from rlcompopt.corpus.sources import manifest
from rlcompopt.models.policy import load_policy, policy_path
from rlcompopt.parallel import core_count

STEPS = 45


def command(*words):
    run = [sys.executable, "-m", "rlcompopt", *map(str, words)]
    return timed(lambda: subprocess.run(run, check=True, capture_output=True))


def commands():
    sources = manifest().sources("zlib")
    small, large = (next(each for each in sources if each.name == name) for name in ("adler32.c", "deflate.c"))
    yield "--help", min(command("--help") for _ in range(5))
    for source in (small, large):
        yield f"optimize {source.name}", command("optimize", source.directory / source.path, "--", *source.flags)
    yield "corpus add, zlib's 15 files", command("corpus", "add", "--corpus", "own", "--name", "own", small.directory)
    yield "label, the same with 32 sequences", command("label", "--programs", "zlib", "-o", "labels.jsonl")
    search = ["--random", 20, "--generations", 1, "--children", 10, "--size", 4, "--no-prune"]
    yield "coreset, the same with 30 sequences", command("coreset", "--programs", "zlib", *search, "-o", "coreset.json")
    yield "evaluate --no-searches, the same", command("evaluate", "--programs", "zlib", "--no-searches")


def episode(env, seed):
    env.reset()
    env.action_space.seed(seed)
    return timed(lambda: [env.step(env.action_space.sample()) for _ in range(STEPS)]) / STEPS


def calls(compiler, size):
    item = min(select(compiler, "train:files"), key=lambda item: abs(item.instructions - size))
    policy, program, seeds = load_policy(policy_path("llvm")), item.load(), range(3 if size < 10_000 else 1)
    for objective in ("instructions", "bytes"):
        with gymnasium.make("rlcompopt/Llvm-v0", program=item.name, objective=objective) as env:
            yield f"a step with a graph, {objective}", np.mean([episode(env, seed) for seed in seeds])
    count = 2 * core_count()
    envs = gymnasium.make_vec("rlcompopt/Llvm-v0", count, program=item.name, objective="instructions")
    yield f"the first of those, among {count} at once", np.mean([episode(envs, seed) for seed in seeds]) / count
    envs.close()
    yield "observing and ranking", min(timed(policy.rank_program, compiler, program) for _ in range(3))


def main():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, seconds in commands():
            print(f"{name:45}{seconds:8.2f} s", flush=True)
    for size in (300, 3000, 30_000):
        print(f"{size} instructions")
        for name, seconds in calls(get_compiler(), size):
            print(f"  {name:43}{1000 * seconds:8.2f} ms", flush=True)


if __name__ == "__main__":
    main()
