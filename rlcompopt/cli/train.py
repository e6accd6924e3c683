"""rlcompopt train."""

import argparse
from collections.abc import Sequence

from rlcompopt.cli import online
from rlcompopt.cli.common import add_command
from rlcompopt.errors import InputError
from rlcompopt.extras import require_train_extra

_ONLINE_OBJECTIVES = ("ppo", "grpo")


def is_online(overrides: Sequence[str]) -> bool:
    objectives = [value for key, _, value in (each.partition("=") for each in overrides) if key == "objective"]
    return bool(objectives) and objectives[-1] in _ONLINE_OBJECTIVES


def train_once(overrides: Sequence[str]) -> int | None:
    if is_online(overrides):
        return online.train(overrides)
    from rlcompopt.cli.config import compose
    from rlcompopt.training.config import TrainConfig

    config = compose("train", TrainConfig, overrides)
    from rlcompopt.training import offline

    if checkpoint := offline.train(config):
        print(checkpoint)
    return 0


def train(arguments: argparse.Namespace) -> int | None:
    """Train a policy. Takes Hydra overrides such as model=gean objective=nvp experiment=smoke."""
    require_train_extra("train")
    if not arguments.multirun:
        if arguments.dry_run:
            raise InputError("--dry-run lists the runs of a --multirun")
        return train_once(arguments.overrides)
    from rlcompopt.cli.sweep import sweep

    return sweep(arguments.overrides, arguments.dry_run)


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "train", train)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("-m", "--multirun", action="store_true", help="a run for each combination, as in seed=0,1,2")
    parser.add_argument("--dry-run", "--dry_run", action="store_true", help="list those runs, and start none")
