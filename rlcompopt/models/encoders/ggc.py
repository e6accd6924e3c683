"""The gated graph convolution (Li et al., ICLR 2016). It has no edge vectors, and its layers share one GRU:

t' = GRU(mean over neighbours s of W s, t)
"""

from torch import Tensor, nn
from torch_geometric.nn import GatedGraphConv

from rlcompopt.models.graph_parts import GraphEmbedding, GraphEncoder, both_ways


class Gated(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        # A sum over the thousands of edges of a type node would saturate the gates.
        self.convolution = GatedGraphConv(width, layers, aggr="mean")

    def forward(self, nodes: Tensor, edges: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        return self.convolution(nodes, both_ways(edge_index)), edges


class Encoder(GraphEncoder):
    def __init__(self, width: int, layers: int, **ablations: bool) -> None:
        super().__init__(GraphEmbedding(width, 1), [Gated(width, layers)], **ablations | {"edge_embedding": False})
