"""Learn to rank a coreset from labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcompopt.compilers.base import Compiler
from rlcompopt.errors import require_choice
from rlcompopt.models.batching import batch_observations, union
from rlcompopt.models.encoders import build_encoder
from rlcompopt.models.lookup import CHECKPOINT
from rlcompopt.models.policy import Policy, PolicyHeader, save_policy
from rlcompopt.search.budget import Budget, best_fixed_order, mean_gain
from rlcompopt.search.labels import label_programs
from rlcompopt.training.config import OptimizerConfig, TrainConfig
from rlcompopt.training.data import read_splits, split_programs
from rlcompopt.training.dataset import Dataset
from rlcompopt.training.distributed import World
from rlcompopt.training.objectives import OBJECTIVES
from rlcompopt.training.start import find_start
from rlcompopt.training.task import Task


def mix(
    observations: Sequence[Any], values: NDArray, baselines: NDArray, chance: float, rng: np.random.Generator
) -> tuple[list[Any], NDArray]:
    """Mixup: each pair of neighbours may become one program, whose gains are theirs weighted by their -Oz sizes."""
    mixed, rows = [], []
    for first in range(0, len(observations), 2):
        pair = slice(first, first + 2)
        if first + 1 < len(observations) and rng.random() < chance:
            mixed.append(union(*observations[pair]))
            rows.append(np.average(values[pair], axis=0, weights=baselines[pair]))
        else:
            mixed += observations[pair]
            rows += list(values[pair])
    return mixed, np.stack(rows)


class Ranking(Task):
    checkpoint, picked_by, higher_is_better = CHECKPOINT, "validation_gain", True

    def __init__(self, compiler: Compiler, config: TrainConfig, is_main: bool = True) -> None:
        """Without `data.labels`, the first process labels the programs now, into the run's folder."""
        super().__init__()
        self._loss = OBJECTIVES[require_choice("objective", config.objective.name, OBJECTIVES)]
        self._temperature, self._mixup = config.objective.temperature, config.mixup
        start = find_start(compiler, config)
        # Before labelling, which can take hours, so that a wrong option fails at once.
        observation = build_encoder(start.encoder, start.options).observation
        train, validation = split_programs(compiler, config.data)
        path = Path(config.data.labels).expanduser() if config.data.labels else Path(config.output, "labels.jsonl")
        if not config.data.labels and is_main:
            coreset = start.chosen_coreset(config.data.coreset, compiler)
            start.check(coreset, config.data.coreset)
            label_programs(compiler, coreset, train + validation, path, config.jobs)
        coreset, self._train, self._validation = read_splits(path, train, validation)
        coreset.check(compiler, path)
        start.check(coreset, path)
        self.training_set, self.validation_set = (
            Dataset(compiler, coreset, split.programs, observation, config.jobs)
            for split in (self._train, self._validation)
        )
        digest = xxhash.xxh3_64(f"{coreset} {self.training_set.digest} {self.validation_set.digest}".encode())
        for split in (self._train, self._validation):
            digest.update(split.values.tobytes())
        self.digest = digest.hexdigest()

        torch.manual_seed(config.seed)
        self._budget = Budget.choose(coreset.objective)
        own = torch.from_numpy(self._train.values)
        # A small corpus does not make the ranking forget the programs that the policy knew.
        inherited = start.tensors.get("examples", own[:0])
        examples = torch.cat([own[torch.randperm(len(own))[: config.objective.examples]], inherited])
        examples = examples[: config.objective.examples]
        header = PolicyHeader(
            encoder=start.encoder,
            options=start.options,
            coreset=coreset,
            fixed_order=best_fixed_order(coreset, self._train.labels, self._budget),
            examples=len(examples),
            temperature=self._temperature,
        )
        self.policy = Policy(header)
        self.policy.examples.copy_(examples)
        start.load("encoder", self.policy.encoder)
        start.load("head", self.policy.head)
        self.starts_trained = start.coreset is not None
        self._fixed_gain = self._gain([header.fixed_order] * len(self.validation_set))

    def shared_encoder(self) -> nn.Module:
        return self.policy.encoder

    def batch(self, indices: Sequence[int], rng: np.random.Generator) -> Sequence[Any]:
        observations, values = [self.training_set[index] for index in indices], self._train.values[indices]
        if self._mixup:
            observations, values = mix(observations, values, self._train.baselines[indices], self._mixup, rng)
        return batch_observations(observations), torch.from_numpy(values)

    def forward(self, observations: Any, values: Tensor) -> Tensor:
        return self._loss(self.policy(observations).float(), values, self._temperature)

    def _gain(self, orders: Sequence[Sequence[int]]) -> float:
        return mean_gain(self.policy.coreset, self._validation.labels, orders, self._budget)

    def validate(self, world: World, settings: OptimizerConfig) -> dict[str, float]:
        values = torch.from_numpy(self._validation.values)
        outputs = torch.zeros_like(values, device=world.device)
        for batch in self.validation_share(world, settings):
            outputs[batch] = self.policy(batch_observations([self.validation_set[i] for i in batch], world.device))
        outputs = world.sum(outputs).cpu()
        return {
            "validation_loss": self._loss(outputs, values, self._temperature).item(),
            "validation_gain": self._gain(self.policy.orders(outputs.nan_to_num())),
            "fixed_order_gain": self._fixed_gain,
        }

    def save(self, path: Path) -> None:
        save_policy(self.policy, path)
