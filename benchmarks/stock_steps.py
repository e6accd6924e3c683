"""Steps stock CompilerGym for benchmarks/generator.py, which starts it through benchmarks/stock.py."""

import hashlib
import json
import sys
from multiprocessing.connection import Connection

import compiler_gym
import numpy as np
from compiler_gym.datasets import Benchmark


def arrays(graph, tokens):
    """ProGraML's graph in the encoder's arrays. It has no nodes for types, which leaves the network less to do."""
    if isinstance(graph, dict):
        nodes, edges = graph["nodes"], [(link["source"], link["target"], link) for link in graph["links"]]
    else:
        nodes, edges = graph.nodes.values(), list(graph.edges(data=True))
    values = (None, tokens["variable"], tokens["constant.other"])
    parts = (
        [(values[node["type"]] or tokens.get(node["text"], 0), node["function"], node["block"]) for node in nodes],
        [(edge["flow"], edge["position"]) for _, _, edge in edges],
        [(source, target) for source, target, _ in edges],
    )
    return [np.array(part, np.int32).tobytes() for part in parts]


def main():
    connection, tokens = Connection(int(sys.argv[1])), {name: index for index, name in enumerate(sys.argv[2:])}
    # One for each observation, so that neither finds a program that the other has loaded.
    envs = {}
    while True:
        observation, passes = json.loads(connection.recv_bytes())
        if passes is None:
            bitcode = connection.recv_bytes()
            program = Benchmark.from_file_contents(f"benchmark://bitcode/{hashlib.sha1(bitcode).hexdigest()}", bitcode)
            if observation not in envs:
                envs[observation] = compiler_gym.make("llvm-v0", benchmark=program)
            envs[observation].reset(benchmark=program)
            connection.send_bytes(b"")
            continue
        env, readings = envs[observation], ["IrInstructionCount", observation]
        actions = [env.action_space.flags.index(name) for name in passes]
        (count, graph), _, failed, info = env.multistep(actions, observation_spaces=readings, reward_spaces=[])
        assert not failed, info
        for part in (str(count).encode(), *arrays(graph, tokens)):
            connection.send_bytes(part)


if __name__ == "__main__":
    main()
