"""What benchmarks/speed.py times, written once for our environments and for stock CompilerGym.

Run as a script, in stock's Python, it answers that benchmark's requests for the stock side.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from time import perf_counter

# A fork is taken before every so many steps of an episode.
FORK_EVERY = 5
MULTISTEPS = 10


def timed(function, *arguments):
    started = perf_counter()
    function(*arguments)
    return perf_counter() - started


def episode(side, env, program, passes):
    side.reset(env, program)
    return [timed(side.step, env, name) for name in passes]


def forks(side, env, program, passes, plain):
    """What each fork adds to plain steps until the next one, so that copying which is put off counts too."""

    def both(name):
        twin = side.fork(env)
        side.step(twin, name)
        twin.close()
        side.step(env, name)

    side.reset(env, program)
    costs = []
    for number, name in enumerate(passes):
        if number % FORK_EVERY:
            costs[-1] += timed(side.step, env, name) - plain[number]
        else:
            costs.append(timed(both, name) - 2 * plain[number])
    return costs


def measure(side, envs, job):
    """Seconds for each operation on one program, which the side has not seen."""
    seconds, program, env = defaultdict(list), job["bitcode"], envs["autophase"]
    seconds["first reset"] = [timed(side.reset, env, program)]
    seconds["later reset"] = [timed(side.reset, env, program) for _ in range(3)]
    for passes in job["episodes"]:
        plain = episode(side, env, program, passes)
        costs = forks(side, env, program, passes, plain)
        seconds["Autophase step"] += plain
        seconds["fork after reset"] += costs[:1]
        seconds["fork"] += costs
    seconds["graph step"] = episode(side, envs["graph"], program, job["graph_episode"])
    for passes in job["sequences"][:MULTISTEPS]:
        side.reset(env, program)
        seconds["12 passes in a step"].append(timed(side.multistep, env, passes))
    load = side.load_for_labels(program, seconds["first reset"][0])
    seconds["labelling, once loaded"] = [timed(side.label, env, program, job["sequences"])]
    seconds["labelling a new program"] = [load + seconds["labelling, once loaded"][0]]
    return {name: sum(each) / len(each) for name, each in seconds.items()}


class Stock:
    def __init__(self, tokens):
        self._tokens = tokens

    def _benchmark(self, path):
        from compiler_gym.datasets import Benchmark

        return Benchmark.from_file(f"benchmark://file{path}", Path(path))

    def make(self, observation, program):
        import compiler_gym

        space = {"autophase": "Autophase", "graph": "ProgramlJson"}[observation]
        return compiler_gym.make(
            "llvm-v0", benchmark=self._benchmark(program), observation_space=space, reward_space="IrInstructionCount"
        )

    def reset(self, env, program):
        env.reset(benchmark=self._benchmark(program))

    def step(self, env, name):
        from stock_steps import arrays

        observation, _, failed, info = env.step(env.action_space.flags.index(f"-{name}"))
        assert not failed, info
        return arrays(observation, self._tokens) if isinstance(observation, dict) else observation

    def multistep(self, env, names):
        assert not env.multistep([env.action_space.flags.index(f"-{name}") for name in names])[2]

    def fork(self, env):
        return env.fork()

    def load_for_labels(self, program, first_reset):
        """Its first reset has loaded the program, and found the -Oz baseline."""
        return first_reset

    def label(self, env, program, sequences):
        flags, benchmark = env.action_space.flags, self._benchmark(program)
        for sequence in sequences:
            env.reset(benchmark=benchmark, observation_space=None, reward_space=None)
            for name in sequence:
                env.step(flags.index(f"-{name}"), observation_spaces=["IrInstructionCount"], reward_spaces=[])
        env.reset(observation_space="Autophase", reward_space="IrInstructionCount")


def start(side, program):
    """Both environments, warm, and the seconds until the first was ready."""
    envs, seconds = {}, []
    for observation in ("autophase", "graph"):
        started = perf_counter()
        envs[observation] = side.make(observation, program)
        side.reset(envs[observation], program)
        seconds.append(perf_counter() - started)
        side.step(envs[observation], "sroa")
    return envs, seconds[0]


if __name__ == "__main__":
    stock = Stock({name: index for index, name in enumerate(sys.argv[2:])})
    import compiler_gym  # noqa: F401 (not timed)

    stock_envs, first = start(stock, sys.argv[1])
    print(first, flush=True)
    for line in sys.stdin:
        print(json.dumps(measure(stock, stock_envs, json.loads(line))), flush=True)
