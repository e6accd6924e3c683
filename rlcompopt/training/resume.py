"""All that a killed run needs to go on: weights, the optimiser's state and torch's random state, in one file."""

from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor, nn

from rlcompopt.errors import InputError
from rlcompopt.models.policy import read_tensors, write_tensors
from rlcompopt.storage import Stored

STATE = "state.safetensors"


def save_state(path: Path, header: Stored, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """`header` has the rest, such as the step. The optimiser's settings are not kept: the configuration has them."""
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": tensor for name, tensor in state.items()}
    tensors["random/cpu"] = torch.get_rng_state()
    if (device := next(model.parameters()).device).type == "cuda":
        tensors["random/cuda"] = torch.cuda.get_rng_state(device)
    write_tensors(path, header, tensors)


def load_state[H: Stored](path: Path, kind: type[H], model: nn.Module, optimizer: torch.optim.Optimizer) -> H:
    """Put back what `save_state` kept, and return its header."""
    header, tensors = read_tensors(path, kind)
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        part, _, name = key.rpartition("/")
        parts[part][name] = tensor
    try:
        model.load_state_dict(parts.pop("model", {}))
    except RuntimeError as error:
        raise InputError(f"{path} is of another model: {error}") from None
    random = parts.pop("random")
    state = {int(part.removeprefix("optimizer/")): each for part, each in parts.items()}
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
    torch.set_rng_state(random["cpu"])
    if (device := next(model.parameters()).device).type == "cuda" and "cuda" in random:
        torch.cuda.set_rng_state(random["cuda"], device)
    return header
