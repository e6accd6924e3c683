"""The batches of a run, and one step on one of them. Nothing here waits for the GPU."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from rlcompopt.models.batching import by_node_budget
from rlcompopt.models.graph_parts import GraphEncoder
from rlcompopt.training.config import OptimizerConfig, SpeedConfig
from rlcompopt.training.distributed import World
from rlcompopt.training.replay import Replayer

_FINAL_RATE = 0.01
_MAX_GRADIENT_NORM = 1.0

# A batch's number in the run, and its programs.
Planned = tuple[int, list[int]]
MakeBatch = Callable[[Sequence[int], np.random.Generator], Sequence[Any]]


def learning_rate(step: int, settings: OptimizerConfig) -> float:
    """Linear warm-up, then a cosine down to 1%."""
    if step <= settings.warmup_steps:
        return settings.learning_rate * step / settings.warmup_steps
    progress = (step - settings.warmup_steps) / (settings.steps - settings.warmup_steps)
    return settings.learning_rate * (_FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2)


def plan(nodes: Sequence[int], settings: OptimizerConfig, seed: int, world: World, done: int = 0) -> Iterator[Planned]:
    """This process's batches after `done` steps. They follow from the seed alone, so going on needs no state."""

    def endless() -> Iterator[list[int]]:
        for epoch in count():
            order = np.random.default_rng([seed, epoch]).permutation(len(nodes)).tolist()
            yield from by_node_budget(order, nodes, settings.batch_nodes, settings.batch_programs)

    return islice(enumerate(endless()), done * world.size + world.rank, settings.steps * world.size, world.size)


class _Batches(torch.utils.data.Dataset):
    def __init__(self, make: MakeBatch, seed: int) -> None:
        self._make, self._seed = make, seed

    def __getitem__(self, planned: Planned) -> Sequence[Any]:
        number, indices = planned
        return self._make(indices, np.random.default_rng([self._seed, number, 1]))


def load(
    make: MakeBatch, planned: Iterator[Planned], seed: int, device: torch.device, workers: int
) -> Iterator[Sequence[Any]]:
    """The batches on the device. `workers` processes prepare them ahead."""
    loader = DataLoader(
        _Batches(make, seed),
        batch_size=None,
        sampler=planned,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        # Forked workers share the mapped arrays, which any other start would copy.
        multiprocessing_context="fork" if workers else None,
        # Or it would draw from torch's own generator, and a resumed run would differ.
        generator=torch.Generator(),
    )
    for batch in loader:
        yield [part.to(device, non_blocking=True) for part in batch]


class Stepper:
    """`model` returns a loss. `encoder` is its costly part."""

    def __init__(self, model: nn.Module, encoder: nn.Module, weight_decay: float, speed: SpeedConfig) -> None:
        self._model, self._encoder = model, encoder
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        device = self._weights[0].device.type
        # A replay must cast the weights of its own step.
        self._autocast = torch.autocast(device, torch.bfloat16, enabled=speed.bf16, cache_enabled=False)
        self.optimizer = torch.optim.AdamW(self._weights, weight_decay=weight_decay, fused=True)
        if speed.compile:
            # torch keeps only 8 compiled forms of a function, and a sweep may train more models than that.
            torch.compiler.reset()
            # No two batches have the same numbers of nodes and edges.
            encoder.compile(dynamic=True)
        if speed.replay:
            # The recordings of a sweep's last run must not be freed during a new one, nor by a forked loader.
            gc.collect()
        # DDP ties the weights' gradients to a stream that cannot be recorded.
        is_alone = not isinstance(model, nn.parallel.DistributedDataParallel)
        if speed.replay and device == "cuda" and is_alone and isinstance(encoder, GraphEncoder):
            encoder.encode = Replayer(encoder)  # type: ignore[method-assign]

    def step(self, batch: Sequence[Any], rate: float, head_only: bool = False) -> Tensor:
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.zero_grad()
        with self._autocast:
            loss = self._model(*batch)
        loss.backward()
        if head_only:
            # Dropped, not switched off: DDP fixes at its start which gradients it waits for.
            self._encoder.zero_grad()
        nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT_NORM)
        self.optimizer.step()
        return loss.detach()
