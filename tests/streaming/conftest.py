import tempfile

import numpy as np
import pytest

from rlcompopt.compilers.graph import Graph
from rlcompopt.streaming.ledger import Terms
from rlcompopt.streaming.rollouts import Episode, Rollout, Shape, pack


@pytest.fixture(scope="session")
def terms():
    return Terms(Shape("graph", actions=5, steps=2, episodes=1), capacity=6, max_lag=1, max_bytes=1 << 16, timeout=60)


@pytest.fixture(scope="session")
def make_rollout():
    def make(name="program", version=0, nodes=3):
        graph = Graph(np.ones((nodes, 3), np.int32), np.ones((1, 2), np.int32), np.array([[0, 2]], np.int32))
        episode = Episode([pack(graph)], [0, 0, 0], [9, 9, 9], [0.0, 0.5, 0.0], [1, 4], [-1.0, -2.0])
        return Rollout(name, 7, version, [episode])

    return make


@pytest.fixture(autouse=True)
def own_sockets(tmp_path, monkeypatch):
    """Apart from those of any real run. pytest's folders have paths too long for a socket.

    `tmp_path` comes first, or pytest would put its own folders here.
    """
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield
