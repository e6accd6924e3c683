"""One process, or several under torchrun, behind the same few calls."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor, nn

from rlcompopt.models.policy import choose_device

# The others wait while the first process labels programs or collects episodes. torchrun ends all if one dies.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class World:
    """Every process must make the same calls in the same order."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def wrap(self, model: nn.Module, find_unused_parameters: bool = False) -> nn.Module:
        """What to call in place of `model`, so that gradients are averaged. It starts from the first's weights."""
        if self.size == 1:
            return model
        return nn.parallel.DistributedDataParallel(model, find_unused_parameters=find_unused_parameters)

    def sum(self, tensor: Tensor) -> Tensor:
        total = tensor.detach().to(self.device, copy=True)
        if self.size > 1:
            dist.all_reduce(total)
        return total

    def mean(self, tensor: Tensor) -> Tensor:
        return self.sum(tensor) / self.size

    def broadcast(self, data: bytes) -> bytes:
        """The first process's `data`. torch's own call for objects would pickle them."""
        if self.size == 1:
            return data
        length = int(self.sum(torch.tensor(len(data) if self.is_main else 0)))
        buffer = torch.zeros(length, dtype=torch.uint8, device=self.device)
        if self.is_main and data:
            buffer.copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
        dist.broadcast(buffer, 0)
        return buffer.cpu().numpy().tobytes()

    def barrier(self) -> None:
        self.sum(torch.zeros(())).item()

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """The others run the block once the first has, and find its files made."""
        if not self.is_main:
            self.barrier()
        yield
        if self.is_main:
            self.barrier()


@contextmanager
def join_world(device_name: str) -> Iterator[World]:
    """Join the processes that torchrun started, each on a GPU of its own if GPUs are used. Otherwise be alone."""
    device = choose_device(device_name)
    # Slurm launchers also set WORLD_SIZE, for tasks that have nothing to do with each other.
    if not dist.is_torchelastic_launched():
        yield World(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield World(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
