"""What the offline loop asks of the thing that it trains."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from rlcompopt.models.batching import by_node_budget
from rlcompopt.training.config import OptimizerConfig
from rlcompopt.training.dataset import Dataset
from rlcompopt.training.distributed import World


class Task(nn.Module, ABC):
    """Called with the parts of a batch, it returns the loss."""

    # The name of the file that `save` writes, and the metric that picks what is saved.
    checkpoint: str
    picked_by: str
    higher_is_better: bool
    # Whether the weights that it starts with can be the best, and whether its loss reaches every weight.
    starts_trained = False
    uses_all_weights = True

    training_set: Dataset
    validation_set: Dataset
    # Of all that it learns from and is scored on. A run goes on only with the same.
    digest: str

    @abstractmethod
    def shared_encoder(self) -> nn.Module:
        """The part that is compiled, and that is left alone while only the head learns."""

    @abstractmethod
    def batch(self, indices: Sequence[int], rng: np.random.Generator) -> Sequence[Any]:
        """These training programs, on the CPU. Runs in a loader process."""

    @abstractmethod
    def validate(self, world: World, settings: OptimizerConfig) -> dict[str, float]:
        """The same metrics in every process, each of which does a share of the work."""

    @abstractmethod
    def save(self, path: Path) -> None: ...

    def validation_share(self, world: World, settings: OptimizerConfig) -> Iterator[list[int]]:
        nodes = self.validation_set.nodes
        batches = by_node_budget(range(len(nodes)), nodes, settings.batch_nodes, settings.batch_programs)
        return islice(batches, world.rank, None, world.size)
