"""Losses for ranking a coreset. `outputs` and `values` are (programs, sequences); a value is a gain over -Oz."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

# Gains differ by less than one step of Adam moves an output, so a Q value is learned in this unit.
_Q_UNIT = 0.05


def normalized_value_prediction(outputs: Tensor, values: Tensor, temperature: float) -> Tensor:
    return cross_entropy(outputs, (values / temperature).softmax(dim=1))


def behaviour_cloning(outputs: Tensor, values: Tensor, temperature: float) -> Tensor:
    """A tie goes to the sequence that comes first in the coreset."""
    return cross_entropy(outputs, values.argmax(dim=1))


def q_value(outputs: Tensor, values: Tensor, temperature: float) -> Tensor:
    return mse_loss(outputs, values / _Q_UNIT)


OBJECTIVES: dict[str, Callable[[Tensor, Tensor, float], Tensor]] = {
    "nvp": normalized_value_prediction,
    "bc": behaviour_cloning,
    "q": q_value,
}
