"""The typed shape of a training run's configuration. The values are in configs/."""

import math
from dataclasses import dataclass
from typing import Any

from rlcompopt.errors import InputError


def require_within(section: object, prefix: str, lowest: float, highest: float, *names: str) -> None:
    for name in names:
        value = getattr(section, name)
        if value is not None and not (lowest <= value <= highest and math.isfinite(value)):
            allowed = f"at least {lowest:g}" if highest == math.inf else f"from {lowest:g} to {highest:g}"
            raise InputError(f"{prefix}{name} must be {allowed}, not {value}")


@dataclass
class RunConfig:
    """What offline and online runs have in common."""

    compiler: str
    unsafe_passes: bool
    # "name" picks the encoder, and the rest are its arguments.
    model: dict[str, Any]
    output: str
    seed: int
    device: str
    jobs: int | None
    wandb: bool

    def __post_init__(self) -> None:
        require_within(self, "", 0, math.inf, "seed")
        require_within(self, "", 1, math.inf, "jobs")


@dataclass
class ProgramsConfig:
    train: str
    validation: str | None
    test: str
    corpus: str | None
    flags: list[str]
    max_instructions: int | None


@dataclass
class DataConfig(ProgramsConfig):
    labels: str | None
    coreset: str


@dataclass
class ObjectiveConfig:
    name: str
    temperature: float = 1.0
    examples: int = 0

    def __post_init__(self) -> None:
        if not self.temperature > 0 or self.examples < 0:
            raise InputError("objective.temperature must be above 0, and objective.examples at least 0")


@dataclass
class OptimizerConfig:
    steps: int
    learning_rate: float
    warmup_steps: int
    weight_decay: float
    batch_nodes: int
    batch_programs: int
    validate_every: int
    patience: int | None
    head_only_steps: int

    def __post_init__(self) -> None:
        require_within(self, "optimizer.", 1, math.inf, "steps", "batch_nodes", "batch_programs", "validate_every")
        amounts = "learning_rate", "warmup_steps", "weight_decay", "patience", "head_only_steps"
        require_within(self, "optimizer.", 0, math.inf, *amounts)


@dataclass
class SpeedConfig:
    bf16: bool
    compile: bool
    workers: int
    replay: bool = False

    def __post_init__(self) -> None:
        require_within(self, "speed.", 0, math.inf, "workers")


@dataclass
class TrainConfig(RunConfig):
    objective: ObjectiveConfig
    data: DataConfig
    optimizer: OptimizerConfig
    speed: SpeedConfig
    init: str | None
    mixup: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.mixup <= 1:
            raise InputError("mixup is a probability, from 0 to 1")
        if self.objective.name == "pretrain" and (self.mixup or self.model["name"] == "mlp"):
            raise InputError("objective=pretrain needs a graph model, and takes no mixup")
