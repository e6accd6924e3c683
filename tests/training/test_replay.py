import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from rlcompopt.compilers.graph import TOKENS, Graph
from rlcompopt.models.batching import batch_graphs
from rlcompopt.models.encoders import build_encoder
from rlcompopt.paths import resource
from rlcompopt.training.replay import Replayer, padded


def encoder(name):
    torch.manual_seed(0)
    options = OmegaConf.to_container(OmegaConf.load(resource("configs", "model", f"{name}.yaml")))
    return build_encoder(options.pop("name"), options)


def random_batch(nodes, device="cpu"):
    rng = np.random.default_rng(nodes)
    shapes = ([len(TOKENS), 3, 9], (nodes, 3)), ([4, 40], (2 * nodes, 2)), (nodes, (2 * nodes, 2))
    graphs = [Graph(*(rng.integers(high, size=size, dtype=np.int32) for high, size in shapes)) for _ in range(3)]
    return batch_graphs(graphs, device)


@pytest.mark.parametrize("sizes", [(31, 60, 4), (31, 99, 4), (64, 70, 9)])
def test_padding_changes_no_vector(sizes):
    model, batch = encoder("gean"), random_batch(10)
    larger = padded(batch, sizes)
    assert (len(larger.tokens), larger.edge_index.shape[1], larger.graphs) == sizes
    torch.testing.assert_close(model(larger)[:3], model(batch))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU")
@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
@pytest.mark.parametrize("name", ["gcn", "ggc", "gin", "gat", "gean"])
def test_replays_follow_the_batch_and_the_weights(name):
    model = encoder(name).cuda()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    replayer = Replayer(model)
    # As torch.compile may, something keeps the first pass alive.
    kept = []
    model.layers[0].register_forward_hook(lambda *call: None if kept else kept.append(call[2]))

    def results(encode, batch):
        output = encode(batch)
        gradients = torch.autograd.grad(output.square().sum(), weights)
        return output.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    # The same size again, a smaller one, a larger one, and back.
    for nodes in (100, 101, 20, 102, 300, 21, 299):
        batch = random_batch(nodes, "cuda")
        for replayed, plain in zip(results(replayer, batch), results(model, batch), strict=True):
            assert (replayed - plain).norm() < 1e-3 * plain.norm()
        for weight in weights:
            weight.data += torch.randn_like(weight) / 20
