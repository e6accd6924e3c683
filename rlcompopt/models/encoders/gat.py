"""GATv2 (Brody et al., ICLR 2022). Per head, over the edges e from s to t:

t' = sum of softmax(a · LeakyReLU(W s + V t + U e)) W s
"""

from torch import nn
from torch_geometric.nn import GATv2Conv

from rlcompopt.models.graph_parts import BothWays, GraphEmbedding, GraphEncoder


def _layer(width: int, edge_width: int, heads: int) -> nn.Module:
    # The residual connection does the work of self-loops.
    convolution = GATv2Conv(width, width // heads, heads, edge_dim=edge_width, add_self_loops=False)
    return BothWays(convolution, width, edge_width)


class Encoder(GraphEncoder):
    def __init__(self, width: int, edge_width: int, layers: int, heads: int, **ablations: bool) -> None:
        stack = (_layer(width, edge_width, heads) for _ in range(layers))
        super().__init__(GraphEmbedding(width, edge_width), stack, **ablations)
