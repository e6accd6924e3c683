"""GCN (Kipf and Welling, ICLR 2017), with edge vectors. With d the number of a node's edges plus one:

t' = W t / d_t + sum over edges e from s to t of GELU(W s + U e) / sqrt(d_s d_t)
"""

from torch import Tensor, nn
from torch.nn.functional import gelu
from torch_geometric.utils import degree, scatter

from rlcompopt.models.graph_parts import BothWays, GraphEmbedding, GraphEncoder


class EdgeGCN(nn.Module):
    def __init__(self, width: int, edge_width: int) -> None:
        super().__init__()
        self.from_node, self.from_edge = nn.Linear(width, width), nn.Linear(edge_width, width, bias=False)

    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> Tensor:
        source, target = edge_index
        scale = (degree(target, len(nodes)) + 1).rsqrt()[:, None]
        nodes = self.from_node(nodes)
        messages = gelu(nodes.index_select(0, source) + self.from_edge(edges)) * scale[source]
        return (nodes * scale + scatter(messages, target, dim_size=len(nodes))) * scale


class Encoder(GraphEncoder):
    def __init__(self, width: int, edge_width: int, layers: int, **ablations: bool) -> None:
        stack = (BothWays(EdgeGCN(width, edge_width), width, edge_width) for _ in range(layers))
        super().__init__(GraphEmbedding(width, edge_width), stack, **ablations)
