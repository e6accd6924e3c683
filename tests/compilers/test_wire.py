import socket
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rlcompopt.compilers.workers.wire import Wire


def sent(message):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        sender = threading.Thread(target=Wire(theirs).send, args=(message,))
        sender.start()
        received = Wire(ours).receive()[0]
        sender.join()
    return received


shapes = st.tuples(st.sampled_from([0, 1, 9, 10_000, 40_000])) | st.tuples(st.integers(0, 9), st.integers(0, 40))
some_arrays = arrays(st.sampled_from([np.int32, np.int64, np.float32, np.float64]), shapes)


@given(st.lists(some_arrays | some_arrays.map(np.transpose), max_size=4), st.sampled_from([0, 65_500, 300_000]))
def test_arrays_arrive_as_they_were(values, padding):
    text, *received = sent([b"x" * padding, *values])
    assert text == b"x" * padding
    for ours, theirs in zip(received, values, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("values", [np.ones(4, np.uint32), np.ones(4, bool)])
def test_other_arrays_are_refused(values):
    with socket.socket(socket.AF_UNIX) as channel, pytest.raises(TypeError, match="cannot send"):
        Wire(channel).send(values)
