"""Observations as tensors."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcompopt.compilers.graph import Graph


class GraphBatch(NamedTuple):
    """Several graphs as one, their disjoint union."""

    tokens: Tensor  # (N,)
    blocks: Tensor  # (N,)
    node_graph: Tensor  # (N,) the graph that each node is from
    edge_index: Tensor  # (2, E)
    edge_kinds: Tensor  # (E,)
    positions: Tensor  # (E,)
    graphs: int

    def to(self, device: torch.device, non_blocking: bool = False) -> "GraphBatch":
        moved: list[Any] = [part.to(device, non_blocking=non_blocking) for part in self[:-1]] + [self.graphs]
        return GraphBatch(*moved)

    def with_edges(self, kept: Tensor) -> "GraphBatch":
        return self._replace(
            edge_index=self.edge_index[:, kept], edge_kinds=self.edge_kinds[kept], positions=self.positions[kept]
        )


def batch_graphs(graphs: Sequence[Graph], device: torch.device | str = "cpu") -> GraphBatch:
    # Joined and moved as int32, and widened only on the device.
    nodes, edges, links = (
        torch.from_numpy(np.concatenate(part)).to(device).long() for part in zip(*graphs, strict=True)
    )
    counts = torch.tensor([(len(graph.nodes), len(graph.edges)) for graph in graphs]).to(device)
    starts = counts[:, 0].cumsum(0) - counts[:, 0]
    # Contiguous, so that pinning and compiled kernels see one layout whatever the batch.
    return GraphBatch(
        tokens=nodes[:, 0].contiguous(),
        blocks=nodes[:, 2].contiguous(),
        node_graph=torch.repeat_interleave(counts[:, 0], output_size=len(nodes)),
        edge_index=(links.T + starts.repeat_interleave(counts[:, 1], output_size=len(links))).contiguous(),
        edge_kinds=edges[:, 0].contiguous(),
        positions=edges[:, 1].contiguous(),
        graphs=len(graphs),
    )


def batch_observations(observations: Sequence[Any], device: torch.device | str = "cpu") -> GraphBatch | Tensor:
    if isinstance(observations[0], tuple):
        return batch_graphs(observations, device)
    return torch.from_numpy(np.stack(observations)).to(device).float()


def union(first: Any, second: Any) -> Any:
    """The observation of two programs as one: graphs side by side, or counts added."""
    if not isinstance(first, tuple):
        return first + second
    shifted = second.nodes, second.edges, second.edge_links + len(first[0])
    return Graph(*map(np.concatenate, zip(first, shifted, strict=True)))


def by_node_budget(order: Sequence[int], nodes: Sequence[int], budget: int, most: int) -> Iterator[list[int]]:
    """Cut `order` into batches of at most `budget` nodes and `most` programs. A larger graph goes alone."""
    batch: list[int] = []
    used = 0
    for index in order:
        if batch and (used + nodes[index] > budget or len(batch) == most):
            yield batch
            batch, used = [], 0
        batch.append(index)
        used += nodes[index]
    if batch:
        yield batch
