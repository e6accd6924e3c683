"""The typed shape of an online run's configuration. The values are in configs/online.yaml."""

import math
from dataclasses import dataclass
from pathlib import Path

from rlcompopt.errors import InputError, require_choice
from rlcompopt.streaming.endpoint import Endpoint
from rlcompopt.streaming.rollouts import MAX_EPISODES, MAX_STEPS
from rlcompopt.training.config import ProgramsConfig, RunConfig, require_within


@dataclass
class DataConfig(ProgramsConfig):
    validation: str
    min_instructions: int
    validation_programs: int
    validation_instructions: int | None

    def __post_init__(self) -> None:
        require_within(self, "data.", 1, math.inf, "validation_programs", "max_instructions", "validation_instructions")


@dataclass
class ObjectiveConfig:
    name: str
    # Episodes of one program in a rollout.
    group: int
    clip: float
    target_kl: float
    entropy: float
    # PPO's alone.
    gamma: float = 1.0
    gae_lambda: float = 1.0

    def __post_init__(self) -> None:
        require_choice("online objective", self.name, ("ppo", "grpo"))
        require_within(self, "objective.", 2 if self.name == "grpo" else 1, MAX_EPISODES, "group")
        require_within(self, "objective.", 0, 1, "gamma", "gae_lambda", "clip")
        require_within(self, "objective.", 0, math.inf, "target_kl", "entropy")


@dataclass
class OptimizerConfig:
    updates: int
    batch_episodes: int
    epochs: int
    minibatches: int
    batch_nodes: int
    learning_rate: float
    validate_every: int
    checkpoint_every: int

    def __post_init__(self) -> None:
        require_within(self, "optimizer.", 0, math.inf, "updates", "learning_rate")
        counts = "batch_episodes", "epochs", "minibatches", "batch_nodes", "validate_every", "checkpoint_every"
        require_within(self, "optimizer.", 1, math.inf, *counts)


@dataclass
class CloningConfig:
    programs: int
    coreset: str
    margin: float
    epochs: int
    batch_episodes: int
    learning_rate: float
    noise: float

    def __post_init__(self) -> None:
        require_within(self, "cloning.", 0, math.inf, "programs", "margin", "learning_rate")
        require_within(self, "cloning.", 1, math.inf, "epochs", "batch_episodes")
        require_within(self, "cloning.", 0, 1, "noise")


@dataclass
class StreamConfig:
    address: str | None
    keys: str | None
    client: str
    max_lag: int
    backlog: int
    max_message_mb: int
    timeout: float
    patience: float

    def __post_init__(self) -> None:
        require_within(self, "stream.", 0, math.inf, "max_lag")
        require_within(self, "stream.", 1, math.inf, "backlog", "timeout", "patience")
        require_within(self, "stream.", 1, 1024, "max_message_mb")

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.address, Path(self.keys).expanduser() if self.keys else None, self.client)

    @property
    def max_bytes(self) -> int:
        return self.max_message_mb << 20


@dataclass
class OnlineConfig(RunConfig):
    objective: ObjectiveConfig
    data: DataConfig
    optimizer: OptimizerConfig
    cloning: CloningConfig
    stream: StreamConfig
    steps: int
    start: str | None
    generators: int
    serial: bool
    envs: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, "", 0, math.inf, "generators")
        require_within(self, "", 1, math.inf, "envs")
        require_within(self, "", 1, MAX_STEPS, "steps")
        if self.optimizer.batch_episodes % self.objective.group:
            raise InputError("optimizer.batch_episodes must be a multiple of objective.group")

    @property
    def batch_rollouts(self) -> int:
        return self.optimizer.batch_episodes // self.objective.group
