import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from rlcompopt.compilers.graph import TOKENS, Graph
from rlcompopt.models.batching import batch_graphs
from rlcompopt.models.encoders import build_encoder
from rlcompopt.models.encoders.gcn import EdgeGCN
from rlcompopt.paths import resource

GRAPH_MODELS = ["gcn", "ggc", "gin", "gat", "gean"]


def encoder(name, **changes):
    torch.manual_seed(0)
    options = OmegaConf.to_container(OmegaConf.load(resource("configs", "model", f"{name}.yaml")))
    return build_encoder(options.pop("name"), options | changes)


@pytest.fixture(scope="module")
def graphs(llvm, samples):
    def read(source):
        with llvm.loaded(llvm.read(source)) as session:
            return session.step((), None, "graph")[1]

    return [read(samples[name]) for name in ("matrix", "compress")]


@pytest.mark.parametrize("name", GRAPH_MODELS)
def test_a_vector_depends_on_neither_the_batch_nor_the_numbering(name, graphs):
    model = encoder(name)
    empty = Graph(*(part[:0] for part in graphs[0]))
    together = model(batch_graphs([*graphs, empty]))
    assert together.shape == (3, model.output_width)
    for graph, expected in zip([*graphs, empty], together, strict=True):
        order = np.random.default_rng(0).permutation(len(graph.nodes))
        renumbered = Graph(graph.nodes[order], graph.edges, np.argsort(order)[graph.edge_links].astype(np.int32))
        torch.testing.assert_close(model(batch_graphs([renumbered]))[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["gcn", "ggc", "gin", "gat"])
def test_layers_of_pyg_add_up_in_32_bits_under_autocast(name, graphs):
    model, batch = encoder(name), batch_graphs(graphs[:1])
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        lowered = model(batch)
    torch.testing.assert_close(lowered, model(batch))


@pytest.mark.parametrize("name", GRAPH_MODELS)
def test_every_trained_weight_gets_a_gradient(name, graphs):
    """DDP waits for ever on one that does not."""
    model = encoder(name)
    model(batch_graphs(graphs)).sum().backward()
    assert [key for key, weight in model.named_parameters() if weight.requires_grad and weight.grad is None] == []


@pytest.mark.parametrize("name", ["gcn", "gin", "gat", "gean"])
def test_an_ablation_hides_what_it_names(name, graphs):
    batch = batch_graphs(graphs)
    other_types = batch._replace(tokens=batch.tokens.clamp(max=TOKENS.index("type.i1")))
    other_edges = batch._replace(positions=batch.positions + 1, edge_kinds=3 - batch.edge_kinds)
    for option, changed in (("type_nodes", other_types), ("edge_embedding", other_edges)):
        for seen in (True, False):
            model = encoder(name, **{option: seen})
            assert torch.equal(model(batch), model(changed)) != seen


def test_a_gcn_layer_follows_its_formula():
    layer, nodes, edges = EdgeGCN(4, 3), torch.randn(3, 4), torch.randn(2, 3)
    own = layer.from_node(nodes)
    heard = torch.nn.functional.gelu(own[:2] + layer.from_edge(edges)).sum(dim=0)
    expected = torch.stack([own[0], own[1], own[2] / 3 + heard / 3**0.5])
    torch.testing.assert_close(layer(nodes, torch.tensor([[0, 1], [2, 2]]), edges), expected)
