"""GEAN, the graph edge attention network (Liang et al., ICML 2023).

For an edge e from s to t, with all three layer-normalised:

    [score_s, score_t, message_s, message_t, e'] = Linear(GELU(Linear([s, t, e])))

A node takes a softmax, per head, over the scores of all its edges in both directions, and sums their
messages by it. That sum and e' each pass LayerNorm-Linear-GELU and are added to the layer's input.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, linear
from torch_geometric.utils import scatter, softmax

from rlcompopt.models.batching import GraphBatch
from rlcompopt.models.graph_parts import GraphEmbedding, GraphEncoder, pool_edges, pool_instructions


def _update(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())


def _folded(norm: nn.LayerNorm, inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments of a `linear` that equals weight @ norm(inputs).

    With the norm's scale and shift moved into the small matrix, their gradients need no pass over the inputs.
    """
    return layer_norm(inputs, norm.normalized_shape), weight * norm.weight, (weight * norm.bias).sum(dim=1)


def _folded_update(update: Any, inputs: Tensor) -> Tensor:
    normal, weight, shift = _folded(update[0], inputs, update[1].weight)
    return gelu(linear(normal, weight, update[1].bias + shift))


class EdgeAttention(nn.Module):
    """(N, width) nodes and (E, edge_width) edges to the same shapes."""

    def __init__(self, width: int, edge_width: int, heads: int) -> None:
        super().__init__()
        hidden = 2 * width + edge_width
        self.heads = heads
        self.widths = [2 * heads, 2 * width, edge_width]
        self.node_norm, self.edge_norm = nn.LayerNorm(width), nn.LayerNorm(edge_width)
        # The first Linear, in three parts: there are fewer nodes than edges, so multiply before the gather.
        self.from_source = nn.Linear(width, hidden, bias=False)
        self.from_target = nn.Linear(width, hidden, bias=False)
        self.from_edge = nn.Linear(edge_width, hidden)
        self.output = nn.Linear(hidden, sum(self.widths))
        self.node_update, self.edge_update = _update(width), _update(edge_width)

    def forward(self, nodes: Tensor, edges: Tensor, links: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(links, Tensor):
            return self._forward_fused(nodes, edges, links)
        count, width = nodes.shape
        normal = self.node_norm(nodes)
        hidden = self.from_edge(self.edge_norm(edges))
        hidden = hidden + self.from_source(normal).index_select(0, links[0])
        hidden = hidden + self.from_target(normal).index_select(0, links[1])
        scores, messages, new_edges = self.output(gelu(hidden)).split(self.widths, dim=1)
        ends = links.T.reshape(-1)  # (2E,): source, target, source, ...
        weights = softmax(scores.reshape(-1, self.heads).float(), ends, num_nodes=count)
        weighted = messages.reshape(-1, self.heads, width // self.heads) * weights[:, :, None]
        received = scatter(weighted.reshape(-1, width), ends, dim_size=count)
        return nodes + self.node_update(received), edges + self.edge_update(new_edges)

    def _forward_fused(self, nodes: Tensor, edges: Tensor, ends: Any) -> tuple[Tensor, Tensor]:
        from rlcompopt.models.fused_edges import Attend, Mix

        both = torch.cat([self.from_source.weight, self.from_target.weight])
        normal, both, node_shift = _folded(self.node_norm, nodes, both)
        projected = linear(normal, both)
        normal, weight, shift = _folded(self.edge_norm, edges, self.from_edge.weight)
        bias = self.from_edge.bias + shift + node_shift.view(2, -1).sum(dim=0)
        hidden = Mix.apply(projected, normal.to(projected.dtype), weight.to(projected.dtype), bias, *ends)
        received, new_edges = Attend.apply(self.output(hidden), nodes.shape[0], self.widths[1] // 2, self.heads, *ends)
        return nodes + _folded_update(self.node_update, received), edges + _folded_update(self.edge_update, new_edges)


class Encoder(GraphEncoder):
    layers_take_16_bits = True

    def __init__(self, width: int, edge_width: int, layers: int, heads: int, **ablations: bool) -> None:
        stack = (EdgeAttention(width, edge_width, heads) for _ in range(layers))
        super().__init__(GraphEmbedding(width, edge_width), stack, **ablations)
        self.output_width += edge_width

    def links(self, batch: GraphBatch) -> Any:
        """On a GPU in 16 bits, what the fused kernels take."""
        if not (batch.tokens.is_cuda and torch.is_autocast_enabled("cuda")):
            return batch.edge_index
        from rlcompopt.models.fused_edges import sort_ends

        return sort_ends(batch.edge_index, len(batch.tokens))

    def pool(self, nodes: Tensor, edges: Tensor, batch: GraphBatch) -> Tensor:
        return torch.cat([pool_instructions(nodes, batch), pool_edges(edges, batch)], dim=1)
