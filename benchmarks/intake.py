"""How many generators one learner can serve: 64 processes replay real rollouts as fast as its intake takes them.

python benchmarks/intake.py [SECONDS]    needs `rlcompopt corpus build`

In the same run, a real generator plays those rollouts and a real update trains on them, each on one core.
"""

import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
import psutil
import safetensors.torch
import torch
from clocks import clocks

from rlcompopt.cli.online import online_config
from rlcompopt.compilers import get_compiler
from rlcompopt.streaming.endpoint import Endpoint
from rlcompopt.streaming.intake import open_intake
from rlcompopt.streaming.keys import make_keys
from rlcompopt.streaming.ledger import Terms
from rlcompopt.streaming.rollouts import Shape
from rlcompopt.streaming.uplink import Uplink
from rlcompopt.training.distributed import World
from rlcompopt.training.online.advantages import make_samples
from rlcompopt.training.online.generator import Generator, Task
from rlcompopt.training.online.programs import choose_programs
from rlcompopt.training.online.run import first_actor
from rlcompopt.training.online.update import Trainer

GENERATORS, RECORDED, BATCH, FEWEST_BATCHES = 64, 32, 256, 6


def replay(endpoint, rollouts, envs, results):
    sent = 0
    with Uplink(endpoint, 120, 120) as uplink:
        while credits := uplink.wait_for_credits(envs):
            for _ in range(credits):
                name, version = f"{uplink.name} {sent}", uplink.weights.version
                uplink.send(msgspec.structs.replace(rollouts[sent % len(rollouts)], program=name, version=version))
                sent += 1
    results.send_bytes(msgspec.json.encode(uplink.counts()))


def flood(endpoint, terms, rollouts, weights, envs, seconds):
    """The intake's processor seconds for each step that it receives."""
    receiver, results = multiprocessing.Pipe(duplex=False)
    replayers = [
        multiprocessing.get_context("fork").Process(
            target=replay, args=(endpoint, rollouts, envs, results), daemon=True
        )
        for _ in range(GENERATORS)
    ]
    for replayer in replayers:
        replayer.start()
    with open_intake(endpoint, terms) as intake:
        intake.publish(version := 0, b"", weights)
        taken, memory, started = Counter(), [], None

        def progress():
            return np.array([time.process_time(), time.perf_counter(), intake.counts()["received"]])

        while started is None or time.perf_counter() - started[1] < seconds or len(memory) < FEWEST_BATCHES:
            if batch := intake.take(BATCH):
                taken.update(rollout.program for rollout in batch)
                intake.publish(version := version + 1, b"", weights)
                if started is not None:
                    memory.append(psutil.Process().memory_info().rss >> 20)
                elif intake.counts()["generators"] == GENERATORS:
                    started = progress()
        processor, clock, received = progress() - started
        steps = received * np.mean([len(rollout.episodes[0].actions) for rollout in rollouts])
        intake.finish()
        counts = intake.counts()
    sent = [msgspec.json.decode(receiver.recv_bytes()) for _ in replayers]
    for replayer in replayers:
        replayer.join()
    assert set(taken.values()) == {1} and len(taken) == counts["trained"]
    assert sum(each["sent"] for each in sent) == counts["received"] and not any(each["lost"] for each in sent)
    print(f"  {counts['trained']} trained, {counts['stale']} stale, {counts['refused']} refused, none lost or repeated")
    print(f"  each generator sent {min(each['sent'] for each in sent)} to {max(each['sent'] for each in sent)}")
    half = len(memory) // 2
    print(f"  most memory in each half: {max(memory[:half])} and {max(memory[half:])} MiB")
    print(f"  intake by the clock, sharing the machine with all 64: {steps / clock:,.0f} steps/s")
    return processor / steps


def measure(model, seconds, keys):
    config, rng = online_config([f"model={model}", "jobs=1", "optimizer.epochs=1"]), np.random.default_rng(0)
    with get_compiler() as compiler:
        actor = first_actor(config, compiler)
        digest = choose_programs(compiler, config.data).digest
        task = Task(actor=actor.header, unsafe_passes=False, group=1, programs=digest)
        generator = Generator(task, compiler, config, actor.device)
        generator.rollouts(config.envs, rng, config.stream.max_bytes)
        started = clocks()[0]
        rounds = [generator.rollouts(config.envs, rng, config.stream.max_bytes) for _ in range(RECORDED // config.envs)]
        playing = clocks()[0] - started
    rollouts = [rollout for each in rounds for rollout in each]
    steps = sum(len(rollout.episodes[0].actions) for rollout in rollouts)
    costs = {"a real generator": playing / steps}

    shape = Shape(actor.observation, len(compiler.actions), config.steps, 1)
    terms = Terms(shape, config.stream.backlog * BATCH, config.stream.max_lag, config.stream.max_bytes, 120)
    weights = safetensors.torch.save(actor.state_dict())
    print(f"{model}: a rollout has {len(msgspec.msgpack.encode(rollouts)) / len(rollouts) / 1000:.0f} kB")
    for name, endpoint in (("a local socket", Endpoint(keys.name)), ("CURVE", Endpoint(keys.name, keys))):
        print(f" over {name}:")
        costs[f"the intake over {name}"] = flood(endpoint, terms, rollouts, weights, config.envs, seconds)
    trainer, started = Trainer(actor, World(actor.device), config.optimizer), time.process_time()
    trainer.update(make_samples(actor, rollouts, config.objective), config.objective, 1e-4, rng)
    costs["one epoch of the update"] = (time.process_time() - started) / steps
    for name, cost in costs.items():
        print(f" {name}: {1 / cost:,.0f} steps a processor second, or {playing / steps / cost:.1f} real generators")


def main():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as keys:
        make_keys(Path(keys))
        for model in ("mlp", "gean"):
            measure(model, float(sys.argv[1]) if sys.argv[1:] else 5, Path(keys))


if __name__ == "__main__":
    main()
