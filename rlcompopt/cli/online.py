"""rlcompopt generate and rlcompopt keys, and rlcompopt train for objective=ppo and objective=grpo."""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlcompopt.cli.common import add_command
from rlcompopt.extras import require_train_extra

if TYPE_CHECKING:
    from rlcompopt.training.online.config import OnlineConfig

_PR_SET_PDEATHSIG = 1
# Set for the generators that a learner starts, which must not outlive it.
_PARENT = "RLCOMPOPT_LEARNER_PID"


def online_config(overrides: Sequence[str]) -> OnlineConfig:
    from rlcompopt.cli.config import compose
    from rlcompopt.training.online.config import OnlineConfig

    # Online runs have other settings than offline ones, so their experiments are a group of their own.
    renamed = [f"online_{each}" if each.startswith("experiment=") else each for each in overrides]
    return compose("online", OnlineConfig, renamed)


def train(overrides: Sequence[str]) -> int:
    config = online_config(overrides)
    import torch

    from rlcompopt.parallel import core_count
    from rlcompopt.training.online import learner

    jobs = config.jobs or max(1, core_count() // max(1, config.generators))
    if config.generators and not config.serial:
        torch.set_num_threads(max(1, min(torch.get_num_threads(), core_count() - config.generators)))

    def launch(address: str | None) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "rlcompopt", "generate", *overrides, f"jobs={jobs}"]
        command += [f"stream.address={address}"] if address else []
        environment = os.environ | {_PARENT: str(os.getpid())}
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, env=environment)

    if checkpoint := learner.train(config, launch):
        print(checkpoint)
    return 0


def generate(arguments: argparse.Namespace) -> None:
    """Play episodes for an online learner. Takes the Hydra overrides of `train objective=ppo`."""
    require_train_extra("generate")
    if parent := os.environ.get(_PARENT):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
        if os.getppid() != int(parent):
            return
    config = online_config(arguments.overrides)
    endpoint = config.stream.endpoint
    import torch

    from rlcompopt.streaming.uplink import Uplink
    from rlcompopt.training.online import generator

    # Its batches are small, and its compilers need the cores.
    torch.set_num_threads(1)
    uplink = Uplink(endpoint, config.stream.timeout, config.stream.patience)
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with uplink:
            generator.generate(config, uplink)
    finally:
        signal.signal(signal.SIGTERM, previous)
        print(json.dumps(uplink.counts()), flush=True)


def keys(arguments: argparse.Namespace) -> None:
    """Make the CURVE keys for online training across machines, or add a client to them."""
    require_train_extra("keys")
    from rlcompopt.streaming.keys import make_keys

    make_keys(arguments.folder, arguments.client)
    print(f"Give the learner and its generators stream.keys={arguments.folder}")


def register(commands: argparse._SubParsersAction) -> None:
    add_command(commands, "generate", generate).add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser = add_command(commands, "keys", keys)
    parser.add_argument("folder", type=Path, help="keys that are already there are kept")
    parser.add_argument("--client", default="generator", help="the name of a client to allow (default: generator)")
