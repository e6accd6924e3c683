import numpy as np
import pytest
import torch

from rlcompopt import InputError
from rlcompopt.compilers.graph import Graph
from rlcompopt.models.batching import batch_graphs, by_node_budget
from rlcompopt.models.encoders.gean import EdgeAttention
from rlcompopt.models.policy import load_policy, observe, policy_path
from rlcompopt.models.ranking import rank
from rlcompopt.search.coreset import load_coreset


@pytest.fixture(scope="module")
def policy():
    return load_policy(policy_path("default"))


@pytest.fixture(scope="module")
def graphs(llvm, policy, samples):
    return [observe(llvm, policy.coreset, llvm.read(source), "graph") for source in samples.values()]


def test_a_gean_layer_follows_its_formula():
    torch.manual_seed(0)
    layer, nodes, edges = EdgeAttention(4, 3, 2), torch.randn(4, 4), torch.randn(3, 3)
    links = [(0, 1), (1, 2), (2, 0)]
    first = torch.cat([layer.from_source.weight, layer.from_target.weight, layer.from_edge.weight], dim=1)
    heard, new_edges = [[] for _ in nodes], []
    for edge, ends in zip(edges, links, strict=True):
        joined = torch.cat([*layer.node_norm(nodes[list(ends)]), layer.edge_norm(edge)])
        parts = layer.output(torch.nn.functional.gelu(first @ joined + layer.from_edge.bias)).split([2, 2, 4, 4, 3])
        heard[ends[0]].append((parts[0], parts[2]))
        heard[ends[1]].append((parts[1], parts[3]))
        new_edges.append(edge + layer.edge_update(parts[4]))
    sums = torch.zeros(4, 4)
    for node, pairs in enumerate(heard[:3]):
        scores, messages = map(torch.stack, zip(*pairs, strict=True))
        sums[node] = (scores.softmax(dim=0).repeat_interleave(2, dim=1) * messages).sum(dim=0)
    expected = nodes + layer.node_update(sums), torch.stack(new_edges)
    torch.testing.assert_close(layer(nodes, edges, torch.tensor(links).T), expected)


def test_outputs_depend_on_neither_the_batch_nor_the_numbering(policy, graphs):
    together = policy(batch_graphs(graphs))
    for graph, expected in zip(graphs, together, strict=True):
        order = np.random.default_rng(0).permutation(len(graph.nodes))
        renumbered = Graph(graph.nodes[order], graph.edges, np.argsort(order)[graph.edge_links].astype(np.int32))
        torch.testing.assert_close(policy(batch_graphs([renumbered]))[0], expected, atol=1e-4, rtol=1e-4)
    assert len({tuple(order[:8]) for order in policy.orders(together.detach())}) > 1


def test_a_program_without_code_is_ranked(llvm, policy, tmp_path):
    (tmp_path / "a.c").write_text("int x = 1;")
    assert sorted(policy.rank_program(llvm, llvm.read(tmp_path / "a.c"))) == sorted(policy.fixed_order)


def test_ranking_follows_the_outputs_but_skips_a_near_copy():
    examples = np.array([[0.05, 0.049, 0.0], [0.05, 0.05, 0.0], [0.0, 0.0, 0.05]])
    outputs = np.array([[2.0, 1.9, 0.0], [0.0, 0.0, 3.0]])
    assert rank(outputs, examples, 0.005, "bytes").tolist() == [[0, 2, 1], [2, 0, 1]]
    assert rank(outputs, examples[:0], 0.005, "bytes").tolist() == [[0, 1, 2], [2, 0, 1]]


def test_batches_keep_to_the_budget():
    assert list(by_node_budget(range(6), [4, 5, 20, 1, 1, 1], 10, 2)) == [[0, 1], [2], [3, 4], [5]]


def test_shipped_policies_hold_the_shipped_coresets(compiler):
    shipped = load_policy(policy_path("default", compiler.name))
    assert shipped.coreset == load_coreset("default", compiler)
    assert not {"-lowerinvoke", "-loweratomic"} & {name for sequence in shipped.coreset.sequences for name in sequence}


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + b"123456789", lambda data: b""])
def test_a_damaged_checkpoint_is_refused(tmp_path, damage):
    (tmp_path / "a.safetensors").write_bytes(damage(policy_path("default").read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load_policy(tmp_path / "a.safetensors")


def test_a_policy_for_another_compiler_is_refused(cli, samples, tmp_path):
    words = ["optimize", samples["matrix"], "-o", tmp_path / "a.o", "--policy", "compilergym"]
    assert "is for the compiler compilergym" in cli(*words, fails=True)
