"""An actor chooses one pass at a time, from the encoder's vector and what the episode has done so far."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcompopt.compilers.base import Compiler, Passes
from rlcompopt.models.encoders import build_encoder
from rlcompopt.models.policy import PolicyHeader, read_tensors, with_weights
from rlcompopt.storage import Stored

OBJECTIVE = "instructions"
# Changes of size are a few percent, and are multiplied by this to reach the scale of the other inputs.
_SIZE_SCALE = 10
_TRENDS = 4
# How far the logit of a pass that was tried since the observation last changed starts below the others.
_FUTILE_LOGIT = -3.0


class ActorHeader(Stored, kw_only=True, tag="rlcompopt.actor"):
    encoder: str
    options: dict[str, Any]
    compiler: str
    toolchain: str
    actions: Passes
    steps: int
    critic: bool
    hidden: int = 256
    # In a checkpoint: the update that it is from, and its MeanOverOz on the validation programs.
    update: int = 0
    validation_gain: float | None = None

    def check(self, compiler: Compiler, origin: object) -> None:
        compiler.check_stored(origin, self.compiler, self.toolchain, self.actions)


def log_gain(before: int, after: int) -> float:
    """log(before / after). Summed over steps, it is a gain relative to the final size, whatever the program's."""
    return math.log(max(before, 1) / max(after, 1))


def _head(inputs: int, hidden: int, outputs: int) -> nn.Module:
    last = nn.Linear(hidden, outputs)
    # Near zero, so that the first policy is uniform.
    nn.init.normal_(last.weight, std=0.001)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), last)


class Actor(nn.Module):
    def __init__(self, header: ActorHeader) -> None:
        super().__init__()
        self.header = header
        self.encoder = build_encoder(header.encoder, header.options)
        self.observation: str = self.encoder.observation
        self.norm = nn.LayerNorm(self.encoder.output_width)
        self._shared = _TRENDS + 2 * len(header.actions)
        self._widths = [self._shared, header.steps, 1, len(header.actions)]
        width = self.encoder.output_width + self._shared
        self.policy = _head(width + header.steps, header.hidden, 2 * len(header.actions))
        self.critic = _head(width + 1, header.hidden, 1) if header.critic else None

    @property
    def device(self) -> torch.device:
        return self.norm.weight.device

    def context(
        self, actions: Sequence[int], states: Sequence[int], sizes: Sequence[int], baseline: int
    ) -> NDArray[np.float32]:
        """The inputs that are not the encoder's, after `actions` have led through `states` of these `sizes`.

        1. For both heads: how the size has moved, the histogram of actions, and the last one.
        2. For the policy, the step. A critic that knew it could not value the state where an episode is truncated.
        3. For the critic, the distance to -Oz. A policy that knew it would have had the use of -Oz.
        4. The pass that led to this observation, and those that have left it as it is.
        """
        count, size, step = len(self.header.actions), sizes[-1], len(actions)
        row = np.zeros(sum(self._widths), np.float32)
        row[0] = log_gain(sizes[0], size)
        row[1] = math.tanh(_SIZE_SCALE * log_gain(min(sizes), size))
        if actions:
            row[2] = math.tanh(_SIZE_SCALE * log_gain(sizes[-2], size))
            row[3] = states[-2] == states[-1]
            row[_TRENDS : _TRENDS + count] = np.sqrt(np.bincount(actions, minlength=count))
            row[_TRENDS + count + actions[-1]] = 2
        row[self._shared + min(step, self.header.steps - 1)] = 3
        row[-count - 1] = 3 * log_gain(size, baseline)
        while step and states[step] == states[-1]:
            step -= 1
            row[actions[step] - count] = 1
        return row

    def encode(self, batch: Any) -> Tensor:
        return self.norm(self.encoder(batch))

    def decide(self, vectors: Tensor, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """(states, actions) log-probabilities, and (states,) values, which are 0 without a critic."""
        shared, step, distance, tried = contexts.split(self._widths, dim=1)
        logits, if_tried = self.policy(torch.cat([vectors, shared, step], dim=1)).chunk(2, dim=1)
        # Without this, the likeliest pass of a state that it does not change would be chosen again and again.
        log_probabilities = (logits + tried * (if_tried + _FUTILE_LOGIT)).log_softmax(dim=1)
        if self.critic is None:
            return log_probabilities, vectors.new_zeros(len(vectors))
        # Detached, so that a critic that is still learning cannot undo a cloned policy.
        return log_probabilities, self.critic(torch.cat([vectors.detach(), shared, distance], dim=1))[:, 0]

    def forward(self, batch: Any, states: Tensor, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """`states` gives each row of `contexts` its observation in `batch`."""
        return self.decide(self.encode(batch).index_select(0, states), contexts)


def load_actor(path: Path) -> Actor | None:
    """None for the checkpoint of a policy that ranks a coreset."""
    header, tensors = read_tensors(path, ActorHeader | PolicyHeader)
    if not isinstance(header, ActorHeader):
        return None
    return with_weights(Actor(header), tensors, path, header.encoder)
