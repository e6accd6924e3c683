"""A trained GEAN's node vectors, in numpy: importing torch takes longer than most compiles.

It follows encoders/gean.py, with GELU in its tanh form. A test holds the two together.
"""

from itertools import count, takewhile

import numpy as np
from numpy.typing import NDArray

from rlcompopt.compilers.graph import Graph
from rlcompopt.models.array_files import Arrays

Floats = NDArray[np.floating]


def gelu(x: Floats) -> Floats:
    return 0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.03567741 * x * x)))


def linear(weights: Arrays, name: str, x: Floats) -> Floats:
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def _normalise(weights: Arrays, name: str, x: Floats) -> Floats:
    x = x - x.mean(axis=1, keepdims=True)
    scale = np.einsum("ij,ij->i", x, x) / x.shape[1] + 1e-5
    return x / np.sqrt(scale)[:, None] * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _update(weights: Arrays, name: str, x: Floats) -> Floats:
    return gelu(linear(weights, f"{name}.1", _normalise(weights, f"{name}.0", x)))


def node_vectors(weights: Arrays, graph: Graph) -> Floats:
    """`weights` are those of the encoder."""
    nodes = weights["embedding.token.weight"][graph.nodes[:, 0]]
    if not len(graph.edges):
        return nodes
    source, target = graph.edge_links.T
    edges = weights["embedding.kind.weight"][graph.edges[:, 0]]
    edges += weights["embedding.position.weight"].take(graph.edges[:, 1], axis=0, mode="clip")
    edges += weights["embedding.direction.weight"][np.sign(graph.nodes[target, 2] - graph.nodes[source, 2]) + 1]
    ends = graph.edge_links.reshape(-1)
    order = np.argsort(ends, kind="stable")
    linked, starts, degrees = np.unique(ends[order], return_index=True, return_counts=True)
    width = nodes.shape[1]
    for layer in takewhile(lambda name: f"{name}.output.weight" in weights, (f"layers.{n}" for n in count())):
        normal = _normalise(weights, f"{layer}.node_norm", nodes)
        hidden = linear(weights, f"{layer}.from_edge", _normalise(weights, f"{layer}.edge_norm", edges))
        hidden += linear(weights, f"{layer}.from_source", normal)[source]
        hidden += linear(weights, f"{layer}.from_target", normal)[target]
        output = linear(weights, f"{layer}.output", gelu(hidden))
        scores, messages, new_edges = np.split(output, [-edges.shape[1] - 2 * width, -edges.shape[1]], axis=1)
        scores = scores.reshape(len(ends), -1)[order]
        shares = np.exp(scores - np.maximum.reduceat(scores, starts).repeat(degrees, axis=0))[:, :, None]
        sums = np.add.reduceat(messages.reshape(*scores.shape, -1)[order] * shares, starts)
        received = np.zeros_like(nodes)
        received[linked] = (sums / np.add.reduceat(shares, starts)).reshape(-1, width)
        nodes = nodes + _update(weights, f"{layer}.node_update", received)
        edges = edges + _update(weights, f"{layer}.edge_update", new_edges)
    return nodes
