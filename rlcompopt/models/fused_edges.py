"""GEAN's work on edges as two differentiable operators for a GPU. Importing this needs Triton.

Edge e has two ends: number 2e at its source, and 2e + 1 at its target. Node n has two slots: number 2n for the ends
where it is the source, and 2n + 1 for the others.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.library import custom_op

from rlcompopt.models import edge_kernels as kernels

# Nodes in a block, and the number of ends from which a block takes long.
_BLOCK, _MANY_ENDS = 16, 256
# The fastest of a sweep at the paper's size on an H100.
_MIX = {"ROWS": 32, "COLUMNS": 64, "num_warps": 4, "num_stages": 3}
_MIX_BACKWARD = {"OWNERS": 16, "ROWS": 32, "COLUMNS": 64, "num_warps": 2, "num_stages": 1}
_ATTEND = {"ROWS": 128, "num_warps": 1, "num_stages": 1}
_ROWS = 32


class Ends(NamedTuple):
    slots: Tensor  # (2E,) of each end
    order: Tensor  # (2E,) the ends, sorted by slot
    starts: Tensor  # where in that order each slot starts
    schedule: Tensor  # the blocks of nodes: first those that take long, or all else would wait for them


def sort_ends(edge_index: Tensor, nodes: int) -> Ends:
    slots = torch.stack([2 * edge_index[0], 2 * edge_index[1] + 1], dim=1).flatten().int()
    ordered, order = slots.sort(stable=True)
    every_slot = torch.arange(2 * (nodes + -nodes % _BLOCK) + 1, dtype=torch.int32, device=slots.device)
    starts = torch.searchsorted(ordered, every_slot, out_int32=True)
    # The others stay in order, so that the two ends of an edge are read while it is in the cache.
    schedule = (starts[:: 2 * _BLOCK].diff() // _MANY_ENDS).argsort(descending=True, stable=True)
    return Ends(slots, order.int(), starts, schedule.int())


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


def _padded(width: int) -> int:
    """The side of a tile is a power of two, and at least 16 in a product."""
    return max(16, 1 << (width - 1).bit_length())


def _operator(empty_results: Any) -> Any:
    """Make a function that launches kernels known to torch.compile, which traces `empty_results` in its place."""

    def register(launch: Any) -> Any:
        operator = custom_op(f"rlcompopt::{launch.__name__.lstrip('_')}", launch, mutates_args=())
        operator.register_fake(empty_results)
        return operator

    return register


def _mixed(projected: Tensor, edges: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return edges.new_empty(edges.shape[0], len(weight)), edges.new_empty(edges.shape[0], len(weight))


@_operator(_mixed)
def _mix(projected: Tensor, edges: Tensor, weight: Tensor, bias: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    results, (count, width) = _mixed(projected, edges, weight), edges.shape
    kernels.mix[(_blocks(count, _MIX["ROWS"]),)](
        projected, edges, weight, bias, slots, *results, count, len(weight), width, _padded(width), **_MIX
    )
    return results


def _unmixed(gradient: Tensor, slopes: Tensor, ends: list[Tensor], nodes: int) -> tuple[Tensor, Tensor]:
    return torch.empty_like(slopes), slopes.new_empty(nodes, 2 * slopes.shape[1])


@_operator(_unmixed)
def _mix_backward(gradient: Tensor, slopes: Tensor, ends: list[Tensor], nodes: int) -> tuple[Tensor, Tensor]:
    results, hidden = _unmixed(gradient, slopes, ends, nodes), slopes.shape[1]
    groups = _blocks(nodes, _BLOCK) * 2 * _BLOCK // _MIX_BACKWARD["OWNERS"]
    kernels.mix_backward[(groups * _blocks(hidden, _MIX_BACKWARD["COLUMNS"]),)](
        gradient.contiguous(), slopes, *ends[1:], *results, 2 * nodes, hidden, _BLOCK, **_MIX_BACKWARD
    )
    return results


def _attended(outputs: Tensor, ends: list[Tensor], nodes: int, heads: int, head: int) -> tuple[Tensor, Tensor]:
    return outputs.new_empty(nodes, heads * head), outputs.new_empty(nodes, heads, dtype=torch.float)


@_operator(_attended)
def _attend(outputs: Tensor, ends: list[Tensor], nodes: int, heads: int, head: int) -> tuple[Tensor, Tensor]:
    results = _attended(outputs, ends, nodes, heads, head)
    kernels.attend[(_blocks(nodes, _BLOCK) * heads,)](
        outputs, *ends[1:], *results, nodes, heads, head, _padded(head), outputs.shape[1], _BLOCK, **_ATTEND
    )
    return results


@_operator(lambda outputs, *_: torch.empty_like(outputs))
def _attend_backward(
    outputs: Tensor, slots: Tensor, received: Tensor, log_sums: Tensor, of_received: Tensor, of_edges: Tensor
) -> Tensor:
    result, (count, output), edge = torch.empty_like(outputs), outputs.shape, of_edges.shape[1]
    heads = log_sums.shape[1]
    head = received.shape[1] // heads
    tensors = outputs, slots, received, log_sums, of_received.contiguous(), result
    kernels.attend_backward[(_blocks(2 * count * heads, _ROWS),)](
        *tensors, 2 * count, heads, head, _padded(head), output, _ROWS
    )
    kernels.fill_last_columns[(_blocks(count, _ROWS),)](
        of_edges.contiguous(), result, count, edge, output, _padded(edge), _ROWS
    )
    return result


class Mix(torch.autograd.Function):
    """(E, hidden): GELU(source + target + Linear(edge)). `projected` is (N, 2 hidden): each node as either end."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, edges: Tensor, weight: Tensor, bias: Tensor, *ends: Tensor) -> Tensor:
        values, slopes = _mix(projected, edges, weight, bias, ends[0])
        ctx.save_for_backward(slopes, edges, weight, *ends)
        ctx.nodes = projected.shape[0]
        return values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        slopes, edges, weight, *ends = ctx.saved_tensors
        inner, of_projected = _mix_backward(gradient, slopes, ends, ctx.nodes)
        # Every edge has one source, and there are fewer nodes than edges to add up.
        of_bias = of_projected[:, : len(weight)].sum(dim=0, dtype=torch.float)
        return of_projected, inner @ weight, inner.T @ edges, of_bias, *[None] * len(ends)


class Attend(torch.autograd.Function):
    """From each edge's [scores, messages, new edge]: what the nodes receive, and the new edges.

    These pass through here because the gradient of a slice would be as large as `outputs`.
    """

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, nodes: int, width: int, heads: int, *ends: Tensor) -> tuple[Tensor, Tensor]:
        received, log_sums = _attend(outputs, list(ends), nodes, heads, width // heads)
        ctx.save_for_backward(outputs, ends[0], received, log_sums)
        return received, outputs[:, 2 * (heads + width) :].clone()

    @staticmethod
    def backward(ctx: Any, of_received: Tensor, of_edges: Tensor) -> tuple[Tensor | None, ...]:
        return _attend_backward(*ctx.saved_tensors, of_received, of_edges), *[None] * 7
