"""What graph encoders share: the first vectors of nodes and edges, the stack of layers, and pooling."""

from collections.abc import Iterable
from contextlib import nullcontext
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad
from torch_geometric.utils import scatter

from rlcompopt.compilers.graph import EDGE_KINDS, OPCODES, TOKENS, TYPE
from rlcompopt.models.batching import GraphBatch

_POSITIONS = 32
_LANES = 64


def _look_up(*pairs: tuple[nn.Embedding, Tensor]) -> Tensor:
    """The sum of each table's rows at its indices."""
    if not pairs[0][1].is_cuda:
        return reduce(torch.add, (table(indices) for table, indices in pairs))
    # As a product. The gradient of a look-up adds into these few rows one by one, which a GPU does slowly.
    marks = [indices[:, None] == torch.arange(table.num_embeddings, device=indices.device) for table, indices in pairs]
    rows = torch.cat([table.weight for table, _ in pairs])
    # The matrix units want multiples of 8.
    spare = -len(rows) % 8
    return (pad(torch.cat(marks, dim=1).float(), (0, spare)) @ pad(rows, (0, 0, 0, spare))).float()


class GraphEmbedding(nn.Module):
    """A node is its token. An edge is its kind + its position + the sign of the step between its ends' blocks."""

    def __init__(self, node_width: int, edge_width: int) -> None:
        super().__init__()
        self.token = nn.Embedding(len(TOKENS), node_width)
        self.kind = nn.Embedding(len(EDGE_KINDS), edge_width)
        self.position = nn.Embedding(_POSITIONS, edge_width)
        self.direction = nn.Embedding(3, edge_width)

    def forward(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        source, target = batch.edge_index
        direction = (batch.blocks[target] - batch.blocks[source]).sign() + 1
        positions = batch.positions.clamp(max=_POSITIONS - 1)
        edges = _look_up((self.kind, batch.edge_kinds), (self.position, positions), (self.direction, direction))
        return _look_up((self.token, batch.tokens)), edges


def _sum_by_graph(values: Tensor, owners: Tensor, graphs: int) -> Tensor:
    if not values.is_cuda:
        return scatter(values, owners, dim_size=graphs)
    # Neighbouring rows add into different sums. They would all queue for one.
    lanes = owners * _LANES + torch.arange(owners.shape[0], device=owners.device) % _LANES
    return scatter(values, lanes, dim_size=graphs * _LANES).unflatten(0, (graphs, _LANES)).sum(dim=1)


def pool_instructions(nodes: Tensor, batch: GraphBatch) -> Tensor:
    """(graphs, width + 1): the mean over instruction nodes, and the log of their number, which a mean hides."""
    is_instruction = (batch.tokens < len(OPCODES)).float()[:, None]
    counts = _sum_by_graph(is_instruction, batch.node_graph, batch.graphs).clamp(min=1)
    means = _sum_by_graph(nodes.float() * is_instruction, batch.node_graph, batch.graphs) / counts
    return torch.cat([means, counts.log() / 2 - 3], dim=1)


def pool_edges(edges: Tensor, batch: GraphBatch) -> Tensor:
    owners, edges = batch.node_graph[batch.edge_index[0]], edges.float()
    counts = _sum_by_graph(torch.ones_like(edges[:, :1]), owners, batch.graphs).clamp(min=1)
    return _sum_by_graph(edges, owners, batch.graphs) / counts


class GraphEncoder(nn.Module):
    """Embed, run `layers`, pool. A layer takes (nodes, edges, edge_index), and returns new nodes and edges.

    `type_nodes` and `edge_embedding` are the ablations.
    """

    observation = "graph"
    # PyG's layers would also add up in 16 bits, where a sum over a type node's edges stops growing at about 256.
    layers_take_16_bits = False

    def __init__(
        self,
        embedding: GraphEmbedding,
        layers: Iterable[nn.Module],
        type_nodes: bool = True,
        edge_embedding: bool = True,
    ) -> None:
        super().__init__()
        self.node_width = embedding.token.embedding_dim
        self.output_width = self.node_width + 1
        self.embedding, self.layers, self.type_nodes = embedding, nn.ModuleList(layers), type_nodes
        if not edge_embedding:
            for table in (embedding.kind, embedding.position, embedding.direction):
                nn.init.zeros_(table.weight).requires_grad_(False)

    def compile(self, *arguments: Any, **options: Any) -> None:
        """Part by part: the layers then share one compilation."""
        for part in (self.embedding, *self.layers):
            part.compile(*arguments, **options)
        self.pool = torch.compile(self.pool, *arguments, **options)  # type: ignore[method-assign]

    def links(self, batch: GraphBatch) -> Any:
        """The layers' third argument."""
        return batch.edge_index

    def _visible(self, batch: GraphBatch) -> GraphBatch:
        # Without their edges, type nodes reach nothing that is pooled.
        return batch if self.type_nodes else batch.with_edges(batch.edge_kinds != TYPE)

    def _vectors(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        nodes, edges = self.embedding(batch)
        links = self.links(batch)
        with nullcontext() if self.layers_take_16_bits else torch.autocast(nodes.device.type, enabled=False):
            for layer in self.layers:
                nodes, edges = layer(nodes, edges, links)
        return nodes, edges

    def propagate(self, batch: GraphBatch) -> tuple[Tensor, Tensor, GraphBatch]:
        """The last vectors of nodes and edges, and the batch that those edges are of."""
        batch = self._visible(batch)
        return *self._vectors(batch), batch

    def pool(self, nodes: Tensor, edges: Tensor, batch: GraphBatch) -> Tensor:
        return pool_instructions(nodes, batch)

    def encode(self, batch: GraphBatch) -> Tensor:
        """`forward`, once an ablation has removed its edges. No shape in here depends on a value."""
        return self.pool(*self._vectors(batch), batch)

    def forward(self, batch: GraphBatch) -> Tensor:
        return self.encode(self._visible(batch))


class BothWays(nn.Module):
    """A layer from a convolution(nodes, edge_index, edges), normalised before and added to its input after.

    Every edge also runs backwards, marked by a learned vector, or no value would hear of its uses.
    """

    def __init__(self, convolution: nn.Module, width: int, edge_width: int) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, nn.LayerNorm(width)
        self.backwards = nn.Parameter(torch.randn(edge_width))

    def forward(self, nodes: Tensor, edges: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        both = both_ways(edge_index), torch.cat([edges, edges + self.backwards])
        return nodes + gelu(self.convolution(self.norm(nodes), *both)), edges


def both_ways(edge_index: Tensor) -> Tensor:
    return torch.cat([edge_index, edge_index.flip(0)], dim=1)
