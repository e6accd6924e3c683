"""The compilergym compiler beside CompilerGym's own service: the IR, the counts and Autophase after every pass.

python benchmarks/agreement.py PROGRAMS [--count N] [--seed N]    PROGRAMS as for `rlcompopt label --programs`

Each program gets all 124 passes in a random order.
"""

import argparse
import random
import sys
from collections import Counter

from service import FAILED, our_episode, their_episode

from rlcompopt.compilers import get_compiler
from rlcompopt.corpus.selection import select
from rlcompopt.parallel import parallel_map

# Some passes follow the order of addresses in memory, so the service can differ from itself.
RETRIES = 8


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("programs")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with get_compiler("compilergym", unsafe_passes=True) as compiler:

        def compare(item):
            program = item.load()
            passes = random.Random(f"{arguments.seed} {item.name}").sample(compiler.actions, len(compiler.actions))
            ours, theirs = our_episode(compiler, program, passes), their_episode(program, passes)
            if ours == theirs:
                return "agree, up to a pass that fails in both" if ours[-1] == FAILED else "agree"
            step = next(step for step, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1])
            varies = any(their_episode(program, passes[:step]) != theirs[: step + 1] for _ in range(RETRIES))
            same_figures = [state[1:] for state in ours] == [state[1:] for state in theirs]
            verdict = f"differ in {'the IR only' if same_figures else 'figures'}"
            verdict += ", from a pass where the service differs from itself" if varies else ""
            print(f"{item.name}: {verdict}: {' '.join(passes[:step])}", flush=True)
            return verdict

        items = select(compiler, arguments.programs)
        items = random.Random(arguments.seed).sample(items, min(arguments.count, len(items)))
        verdicts = Counter(parallel_map(compare, items, progress="compare"))
    for verdict, count in verdicts.most_common():
        print(f"{count} of {len(items)} {verdict}")
    return int("differ in figures" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
