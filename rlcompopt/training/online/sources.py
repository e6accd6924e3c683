"""Where a learner's rollouts come from: generators over ZMQ, or one generator in its own process."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from rlcompopt.errors import RlcompoptError
from rlcompopt.streaming.endpoint import AddressTaken, Endpoint
from rlcompopt.streaming.intake import open_intake
from rlcompopt.streaming.ledger import Terms
from rlcompopt.streaming.rollouts import Rollout, Shape
from rlcompopt.training.online.config import OnlineConfig
from rlcompopt.training.online.generator import Generator

# Starts a generator on this machine, for the learner at an address.
Launcher = Callable[[str | None], subprocess.Popen[bytes]]
_EXIT_SECONDS = 10


class SerialSource:
    """Plays when it is asked to, so the weights never lag and a seed decides the whole run."""

    def __init__(self, generator: Generator, config: OnlineConfig) -> None:
        self._generator, self._config = generator, config
        self._taken = 0

    def publish(self, version: int, task: bytes, tensors: bytes) -> None:
        self._generator.load(version, tensors)
        self._rng = np.random.default_rng([self._config.seed, version, 1])

    def take(self, count: int) -> list[Rollout]:
        rollouts: list[Rollout] = []
        while missing := min(count - len(rollouts), self._config.envs):
            rollouts += self._generator.rollouts(missing, self._rng, self._config.stream.max_bytes)
        self._taken += count
        return rollouts

    def counts(self) -> dict[str, int]:
        return {"received": self._taken, "trained": self._taken}

    def finish(self) -> None:
        pass


class StreamSource:
    """An intake, and the generators that this run starts for itself."""

    def __init__(self, stack: ExitStack, config: OnlineConfig, shape: Shape, launch: Launcher) -> None:
        stream, endpoint = config.stream, config.stream.endpoint
        terms = Terms(shape, stream.backlog * config.batch_rollouts, stream.max_lag, stream.max_bytes, stream.timeout)
        try:
            intake = stack.enter_context(open_intake(endpoint, terms))
        except AddressTaken:
            # A run that brings its own generators does not need the address that others would look for.
            if endpoint != Endpoint() or not config.generators:
                raise
            endpoint = Endpoint(f"process-{os.getpid()}")
            intake = stack.enter_context(open_intake(endpoint, terms))
        print(f"listening for generators at {intake.address}", file=sys.stderr, flush=True)
        self._intake = intake
        self._own: list[subprocess.Popen[bytes]] = []
        self.publish, self.counts, self.finish = intake.publish, intake.counts, intake.finish
        # A "*" for the interface or the port can be listened at, but not connected to.
        is_tcp = endpoint.address and intake.address.startswith("tcp://")
        address = intake.address.replace("//0.0.0.0:", "//127.0.0.1:") if is_tcp else endpoint.address
        for _ in range(config.generators):
            self._own.append(launch(address))
            stack.callback(_stop, self._own[-1])

    def take(self, count: int) -> list[Rollout]:
        while not (rollouts := self._intake.take(count)):
            if self._own and all(each.poll() is not None for each in self._own) and not self.counts()["generators"]:
                raise RlcompoptError("every generator has ended; the same command and output go on from here")
        return rollouts


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
