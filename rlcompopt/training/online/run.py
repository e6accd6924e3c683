"""What an online run keeps of itself, and the actor that it starts from."""

from typing import Any

import msgspec
import torch

from rlcompopt.compilers.base import Compiler
from rlcompopt.errors import InputError
from rlcompopt.models.actor import Actor, ActorHeader
from rlcompopt.models.lookup import policy_path
from rlcompopt.models.policy import read_tensors
from rlcompopt.storage import Stored
from rlcompopt.training.online.config import OnlineConfig


class OnlineState(Stored, kw_only=True, tag="rlcompopt.online-state"):
    actor: ActorHeader
    update: int
    episodes: int


def recorded(config: OnlineConfig) -> dict[str, Any]:
    """What config.json holds, and a run that goes on must agree with."""
    settings = msgspec.to_builtins(config)
    settings["stream"] = {"max_lag": config.stream.max_lag}
    return {key: value for key, value in settings.items() if key not in ("generators", "serial", "envs")}


def first_actor(config: OnlineConfig, compiler: Compiler) -> Actor:
    options = dict(config.model)
    header = ActorHeader(
        encoder=options.pop("name"),
        options=options,
        compiler=compiler.name,
        toolchain=compiler.toolchain,
        actions=compiler.actions,
        steps=config.steps,
        critic=config.objective.name == "ppo",
    )
    torch.manual_seed(config.seed)
    actor = Actor(header)
    if config.start:
        earlier, tensors = read_tensors(policy_path(config.start), ActorHeader)
        fields = ("encoder", "options", "toolchain", "actions", "steps")
        if differing := [name for name in fields if getattr(earlier, name) != getattr(header, name)]:
            raise InputError(f"start={config.start} is a policy with other {', '.join(differing)}")
        # Not strict, since only one of the two may have a critic.
        actor.load_state_dict(tensors, strict=False)
    return actor
