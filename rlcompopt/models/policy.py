"""A policy ranks a coreset for a program. Its checkpoint holds the weights and all they depend on."""

# ruff: noqa: E402
from pathlib import Path
from typing import Any

from rlcompopt.extras import require_train_extra

# The Python API and rlcompopt-cc reach torch only through this module.
require_train_extra("a policy that is neither the default nor a heads file")

import torch
from torch import Tensor, nn

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.program import Program
from rlcompopt.errors import InputError
from rlcompopt.models.array_files import read_arrays, write_arrays
from rlcompopt.models.batching import batch_observations
from rlcompopt.models.encoders import build_encoder
from rlcompopt.models.lookup import policy_path as policy_path
from rlcompopt.models.ranking import rank
from rlcompopt.search.records import Coreset
from rlcompopt.storage import Stored


class PolicyHeader(Stored, kw_only=True, tag="rlcompopt.policy"):
    encoder: str
    options: dict[str, Any]
    coreset: Coreset
    # The best order for all programs, found on the training labels: what the policy has to beat.
    fixed_order: list[int]
    # How many training programs' values the checkpoint keeps for ranking, and the temperature it learned at.
    examples: int = 0
    temperature: float = 1.0


class Policy(nn.Module):
    def __init__(self, header: PolicyHeader, hidden: int = 128) -> None:
        super().__init__()
        self.header, self.coreset, self.fixed_order = header, header.coreset, header.fixed_order
        self.encoder = build_encoder(header.encoder, header.options)
        self.observation: str = self.encoder.observation
        self.head = nn.Sequential(
            nn.Linear(self.encoder.output_width, hidden), nn.GELU(), nn.Linear(hidden, len(self.coreset.sequences))
        )
        self.examples: Tensor
        self.register_buffer("examples", torch.zeros(header.examples, len(self.coreset.sequences), dtype=torch.half))

    def forward(self, batch: Any) -> Tensor:
        """(programs, sequences): higher is better."""
        return self.head(self.encoder(batch))

    def orders(self, outputs: Tensor) -> list[list[int]]:
        examples = self.examples.cpu().float().numpy()
        return rank(outputs.cpu().float().numpy(), examples, self.header.temperature, self.coreset.objective).tolist()

    @torch.inference_mode()
    def rank_program(self, compiler: Compiler, program: Program) -> list[int]:
        observation = observe(compiler, self.coreset, program, self.observation)
        return self.orders(self(batch_observations([observation], self.examples.device)))[0]


def choose_device(name: str) -> torch.device:
    """ "auto" is the GPU if there is one."""
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use the device {name!r}: {error}") from None
    return device


def observe(compiler: Compiler, coreset: Coreset, program: Program, observation: str) -> Any:
    """What a policy over this coreset is shown of a program."""
    return compiler.observe(program, coreset.prelude, observation)


def write_tensors(path: Path, header: Stored, tensors: dict[str, Tensor]) -> None:
    write_arrays(path, header, {name: tensor.numpy(force=True) for name, tensor in tensors.items()})


def read_tensors(path: Path, kind: Any) -> tuple[Any, dict[str, Tensor]]:
    header, arrays = read_arrays(path, kind)
    return header, {name: torch.tensor(array) for name, array in arrays.items()}


def save_policy(policy: Policy, path: Path) -> None:
    write_tensors(path, policy.header, policy.state_dict())


def with_weights[N: nn.Module](network: N, tensors: dict[str, Tensor], path: Path, encoder: str) -> N:
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the encoder {encoder}: {error}") from None
    return network.eval()


def load_policy(path: Path) -> Policy:
    header, tensors = read_tensors(path, PolicyHeader)
    return with_weights(Policy(header), tensors, path, header.encoder)
