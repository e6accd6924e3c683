"""How labelling scales with cores, and time and memory with the size of a job.

python benchmarks/scaling.py cores [JOBS...] | memory | large [SEED]    needs `rlcompopt corpus build --split train`
"""

import multiprocessing
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

import gymnasium
import numpy as np
import overhead
import psutil
from operations import timed

from rlcompopt.compilers import get_compiler
from rlcompopt.corpus.selection import sample, select
from rlcompopt.parallel import core_count
from rlcompopt.paths import resource
from rlcompopt.search.coreset import load_coreset
from rlcompopt.search.labels import label_programs

PROGRAMS_A_CORE, REPEATS = 80, 3
STEPS, PROGRAMS, REPORTS = 200_000, 2_000, 5


def labelling_seconds(jobs, start_together=None):
    """Every job gets the same programs to label. Starting the first worker is left out."""
    compiler = get_compiler()
    coreset = load_coreset(resource("data", "coresets", "llvm-instructions.json"), compiler)
    items = sample(select(compiler, "train"), PROGRAMS_A_CORE, 300, 5000)
    copies = [item._replace(name=f"{item.name}/{copy}") for item in items for copy in range(jobs)]
    compiler.observe(items[0].load(), (), "autophase")
    if start_together:
        start_together.wait()
    with compiler, tempfile.TemporaryDirectory() as folder:
        return timed(label_programs, compiler, coreset, copies, Path(folder, "labels.jsonl"), jobs)


def cores(*counts):
    alone = labelling_seconds(1)
    print(f"1 core: {PROGRAMS_A_CORE / alone:.1f} programs a second")
    for jobs in map(int, counts or [core_count()]):
        together = labelling_seconds(jobs)
        # What the machine allows, as cores may share a cache, a clock or a physical core.
        with multiprocessing.Manager() as manager, ProcessPoolExecutor(jobs) as pool:
            apart = max(pool.map(labelling_seconds, [1] * jobs, [manager.Barrier(jobs)] * jobs))
        print(f"{jobs} cores: {jobs * alone / together:.2f}x; unrelated runs side by side {jobs * alone / apart:.2f}x")


def memory(name="Llvm"):
    """Resident megabytes of this process and of all that it has started."""
    rng, process, per_program = random.Random(0), psutil.Process(), STEPS // PROGRAMS
    items = sample(select(get_compiler(name.lower()), "train"), PROGRAMS, 50, 1500)
    with gymnasium.make(f"rlcompopt/{name}-v0", program=items[0].name, objective="instructions", max_steps=None) as env:
        for number, item in enumerate(items, 1):
            env.reset(options={"program": item.name})
            for _ in range(per_program):
                if env.step(rng.randrange(env.action_space.n))[2]:
                    env.reset(options={"program": item.name})
            if number % (PROGRAMS // REPORTS) == 0:
                own, *others = (each.memory_info().rss >> 20 for each in (process, *process.children(recursive=True)))
                failures = env.unwrapped.failures
                print(f"{number} programs, {number * per_program} steps: {own} + {sum(others)} MB, {failures} failures")


def copies_of(compiler, text, count):
    """One module with `count` copies of another, each under names of its own."""
    linked = f"{count}-copies.bc"
    for copy in range(count):
        Path(f"{copy}.ll").write_text(re.sub(r'([@$]"?)(?!llvm\.)(?=[A-Za-z_.])', rf"\1c{copy}", text))
    subprocess.run([compiler.tool("llvm-link"), *(f"{copy}.ll" for copy in range(count)), "-o", linked], check=True)
    return linked


def large(seed=0):
    """Our part of the steps of one random episode, on a module and on ten copies of it."""
    overhead.clock_workers()
    compiler = get_compiler()
    item = min(select(compiler, "capstone,pycryptodome"), key=lambda item: abs(item.instructions - 30_000))
    # Without the text of strings, in which no name must be replaced.
    text = re.sub(r'\bc"[^"]*"', "zeroinitializer", compiler.observe(item.load(), (), "ir"))
    passes = random.Random(int(seed)).choices(compiler.actions, k=45)
    print(f"{item.instructions} instructions, and ten times as many")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        programs = [copies_of(compiler, text, count) for count in (1, 10)]
        for observation in (None, "autophase", "graph"):
            made = {"program": programs[0], "observation": observation, "objective": "instructions"}
            with gymnasium.make("rlcompopt/Llvm-v0", **made) as env:
                runs = [[overhead.divided_steps(env, each, passes) for each in programs] for _ in range(REPEATS)]
            small, tenfold = np.median(runs, axis=0)
            inside, ours = tenfold / small
            print(f"  {observation}: ours {1000 * tenfold[1]:.1f} ms, {ours:.1f}x; inside LLVM {inside:.1f}x")


if __name__ == "__main__":
    {"cores": cores, "memory": memory, "large": large}[sys.argv[1]](*sys.argv[2:])
