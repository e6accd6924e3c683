import numpy as np
import pytest
import torch

from rlcompopt.compilers.graph import TOKENS, Graph
from rlcompopt.models.batching import batch_graphs
from rlcompopt.models.encoders import build_encoder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="the kernels need a GPU")


def random_graph(rng, nodes, edges):
    """Node 0 has a third of the edges, as a type node may, and the last has none."""
    links = rng.integers(nodes - 1, size=(edges, 2))
    links[::3, 0] = 0
    parts = rng.integers([len(TOKENS), 3, 9], size=(nodes, 3)), rng.integers([4, 40], size=(edges, 2)), links
    return Graph(*(part.astype(np.int32) for part in parts))


@pytest.mark.parametrize(("width", "edge_width", "heads"), [(256, 64, 4), (16, 8, 2), (30, 7, 3)])
def test_kernels_give_the_vectors_and_gradients_of_32_bits(width, edge_width, heads):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    batch = batch_graphs([random_graph(rng, *sizes) for sizes in ((501, 1303), (2, 0), (70, 90))], "cuda")
    model = build_encoder("gean", {"width": width, "edge_width": edge_width, "layers": 2, "heads": heads}).cuda()
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.data += torch.randn_like(weight) / 4
    for layer in model.layers:
        # Untrained scores are so alike that any softmax would do.
        layer.output.weight.data[: 2 * heads] *= 10
    results = []
    for fused in (False, True):
        with torch.autocast("cuda", torch.bfloat16, enabled=fused):
            assert torch.is_tensor(model.links(batch)) != fused
            vectors = model.propagate(batch)[:2]
        torch.manual_seed(1)
        loss = sum((each * torch.randn_like(each)).sum() for each in vectors)
        results.append([*vectors, *torch.autograd.grad(loss, list(model.parameters()))])
    for name, plain, fused in zip(["nodes", "edges", *dict(model.named_parameters())], *results, strict=True):
        assert (fused - plain).norm() < 0.04 * plain.norm(), name
