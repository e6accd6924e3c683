"""GIN with edge vectors (Hu et al., ICLR 2020):

t' = MLP((1 + epsilon) t + sum over edges e from s to t of ReLU(s + U e))
"""

from torch import nn
from torch_geometric.nn import GINEConv

from rlcompopt.models.graph_parts import BothWays, GraphEmbedding, GraphEncoder


def _layer(width: int, edge_width: int) -> nn.Module:
    # Normalised, because a type node sums thousands of edges.
    mlp = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU(), nn.Linear(width, width))
    return BothWays(GINEConv(mlp, train_eps=True, edge_dim=edge_width), width, edge_width)


class Encoder(GraphEncoder):
    def __init__(self, width: int, edge_width: int, layers: int, **ablations: bool) -> None:
        stack = (_layer(width, edge_width) for _ in range(layers))
        super().__init__(GraphEmbedding(width, edge_width), stack, **ablations)
