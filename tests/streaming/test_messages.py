import math
import pickle
from collections import Counter
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcompopt.streaming.ledger import Ledger
from rlcompopt.streaming.messages import REQUESTS, Deliver, Heartbeat, Leave, StreamError, Want, decode, encode
from rlcompopt.streaming.rollouts import Shape, pack, unpack

NAMES = ["a" * 16, "b" * 16, "c" * 16]


def test_real_observations_pass_unchanged(llvm, samples, make_rollout):
    with llvm.loaded(llvm.read(samples["matrix"])) as session:
        for kind, other in (("graph", "autophase"), ("autophase", "graph")):
            seen, rollout = session.observe(kind), make_rollout()
            rollout.episodes[0].observations = [pack(seen)]
            arrived = decode(encode(Deliver(NAMES[0], 0, NAMES[1], rollout)), REQUESTS).rollout
            np.testing.assert_equal(tuple(unpack(arrived.episodes[0].observations[0])), tuple(seen))
            assert Shape(kind, 5, 2, 1).fault(arrived) is None
            assert f"no valid {other}" in Shape(other, 5, 2, 1).fault(arrived)


def graph(nodes, edges, links):
    return [pack(tuple(np.array(part) for part in (nodes, edges, links)))]


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("actions", [1, 5], "an action"),
        ("actions", [-1, 0], "an action"),
        ("actions", [1, 1, 1], "3 steps"),
        ("actions", [], "0 steps"),
        ("sizes", [9, 9], "length"),
        ("sizes", [9, 9, 2**63], "a size"),
        ("states", [0, 0, 1], "states"),
        ("values", [0.0, math.nan, 0.0], "a value"),
        ("log_probabilities", [-1.0, -math.inf], "a log-probability"),
        ("log_probabilities", [-1.0, 0.5], "a log-probability"),
        ("observations", graph([1, 1, 1], [1, 1], [0, 1]), "no valid graph"),
        ("observations", graph([999, 1, 1], [1, 1], [0, 0]), "no valid graph"),
        ("observations", graph([1, 1, 1], [4, 1], [0, 0]), "no valid graph"),
        ("observations", graph([1, 1, 1], [1, -1], [0, 0]), "no valid graph"),
        ("observations", graph([1, 1, 1], [1, 1], []), "no valid graph"),
        ("observations", graph([1, 1], [], []), "no valid graph"),
    ],
)
def test_each_fault_of_shape_is_named(terms, make_rollout, field, value, reason):
    rollout = make_rollout()
    setattr(rollout.episodes[0], field, value)
    assert reason in terms.shape.fault(rollout)


def test_other_formats_and_versions_are_refused():
    frame = encode(Heartbeat(NAMES[0]))
    prefix = frame[:17]
    for other, reason in (
        (pickle.dumps(Heartbeat(NAMES[0])), "not a message"),
        (prefix[:-1] + b"\x02" + frame[17:], "version 2"),
        (prefix + msgspec.msgpack.encode({"type": "Want", "generator": NAMES[0], "credits": -1}), "credits"),
        (prefix + b"\x82\xa4type\xa5Leave\xa1x" + b"\x91" * 100_000, "malformed"),
    ):
        with pytest.raises(StreamError, match=reason):
            decode(other, REQUESTS)


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_message_is_refused_or_safe_to_train_on(terms, make_rollout, changes):
    frame = bytearray(encode(Deliver(NAMES[0], 0, NAMES[1], make_rollout())))
    for place, byte in changes:
        frame[place % len(frame)] = byte
    with suppress(StreamError):
        rollout = decode(frame, REQUESTS).rollout
        if terms.shape.fault(rollout) is None:
            seen = unpack(rollout.episodes[0].observations[0])
            assert seen.nodes[seen.edge_links].shape == (len(seen.edges), 2, 3)


EVENTS = ["want", "want", "deliver", "deliver", "deliver", "repeat", "beat", "leave", "silence", "train", "train"]


@given(st.lists(st.tuples(st.sampled_from(EVENTS), st.sampled_from(NAMES), st.integers(0, 3)), min_size=30))
def test_the_books_balance_whatever_happens(terms, make_rollout, events):
    ledger, sent, trained, version, now = Ledger(terms), {name: [] for name in NAMES}, Counter(), 0, 0.0
    ledger.publish(version, b"", b"")
    for event, name, number in events:
        if event == "train" and (batch := ledger.take(number)):
            assert all(version - rollout.version <= terms.max_lag for rollout in batch)
            trained.update(rollout.program for rollout in batch)
            ledger.publish(version := version + 1, b"", b"")
        elif event == "deliver":
            rollout = make_rollout(f"{name} {len(sent[name])}", max(0, version - number))
            sent[name].append(Deliver(name, len(sent[name]), ledger.learner, rollout))
            ledger.answer(sent[name][-1], now)
        elif event == "repeat" and sent[name]:
            ledger.answer(sent[name][-1 - number % len(sent[name])], now)
        else:
            now += terms.timeout * 0.6 * (event == "silence")
            ledger.answer({"want": Want(name, 2 * number), "leave": Leave(name)}.get(event, Heartbeat(name)), now)
    replies = {name: ledger.answer(Heartbeat(name), now) for name in NAMES}
    assert sum(reply.credits for reply in replies.values()) + ledger.queued <= terms.capacity
    assert {name: reply.account.received for name, reply in replies.items()} == {n: len(sent[n]) for n in NAMES}
    assert set(trained.values()) <= {1}
    assert (ledger.total.trained, ledger.total.waiting) == (len(trained), ledger.queued)


def test_credits_lapse_in_silence_and_old_weights_go_stale(terms, make_rollout):
    ledger, (first, second, _) = Ledger(terms), NAMES
    ledger.publish(0, b"task", b"weights")
    assert ledger.answer(Want(first, 100), 0).credits == terms.capacity
    ledger.answer(Heartbeat(first), 50)
    assert ledger.answer(Want(second, 2), 100).credits == 0
    assert ledger.answer(Want(second, 2), 111).weights.tensors == b"weights"
    assert ledger.answer(Want(second, 2, ledger.learner, 0), 111).weights is None
    assert "lapsed" in ledger.answer(Deliver(first, 0, ledger.learner, make_rollout()), 112).refusal
    assert "this run" in ledger.answer(Deliver(second, 0, first, make_rollout()), 112).refusal
    ledger.answer(Deliver(second, 1, ledger.learner, make_rollout()), 112)
    for version, stale in ((1, 0), (2, 1)):
        ledger.publish(version, b"", b"")
        assert (ledger.total.stale, ledger.total.waiting, ledger.total.refused) == (stale, 1 - stale, 2)
