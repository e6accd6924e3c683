"""The learner's end. A thread answers generators, so that they never wait for an update to end."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgspec
import zmq

from rlcompopt.streaming.endpoint import Endpoint
from rlcompopt.streaming.ledger import Ledger, Terms
from rlcompopt.streaming.messages import REQUESTS, Rejection, StreamError, decode, encode
from rlcompopt.streaming.meter import Meter
from rlcompopt.streaming.rollouts import Rollout

_POLL_MILLISECONDS = 100


class Intake:
    def __init__(self, meter: Meter, terms: Terms) -> None:
        self.address = meter.router.get_string(zmq.LAST_ENDPOINT)
        self._meter, self._router, self._ledger = meter, meter.router, Ledger(terms)
        self._changed = threading.Condition()
        self._malformed, self._wanted, self._stopping = 0, 0, False
        self._thread = ThreadPoolExecutor(1, "intake")
        self._serving = self._thread.submit(self._serve)

    def _serve(self) -> None:
        while not self._stopping:
            self._malformed += self._meter.check()
            if not self._router.poll(_POLL_MILLISECONDS):
                continue
            sender, frame, *extra = self._router.recv_multipart(copy=False)
            self._meter.heard(frame)
            try:
                if extra:
                    raise StreamError("a message of more than one frame")
                request = decode(frame.buffer, REQUESTS)
            except StreamError as error:
                self._malformed += 1
                answer = encode(Rejection(str(error)))
            else:
                with self._changed:
                    answer = encode(self._ledger.answer(request, time.monotonic()))
                    if self._ledger.queued >= self._wanted or self._ledger.finished:
                        self._changed.notify()
            # Never blocks: a router drops what a peer has no room for.
            self._router.send_multipart([sender, answer], copy=False)

    def publish(self, version: int, task: bytes, tensors: bytes) -> None:
        with self._changed:
            self._ledger.publish(version, task, tensors)

    def take(self, count: int, seconds: float = 1.0) -> list[Rollout]:
        """`count` rollouts, or none if there are fewer after `seconds`."""
        if self._serving.done():
            self._serving.result()
        with self._changed:
            self._wanted = count
            self._changed.wait_for(lambda: self._ledger.queued >= count, seconds)
            return self._ledger.take(count)

    def counts(self) -> dict[str, int]:
        with self._changed:
            self._ledger.expire(time.monotonic())
            total, present = self._ledger.total, self._ledger.present
            counts = {"received": total.received, **msgspec.structs.asdict(total)}
        return counts | {"malformed": self._malformed, "generators": present}

    def finish(self) -> None:
        """Tell the generators that training is over, and give them the length of the timeout to leave."""
        deadline = time.monotonic() + self._ledger.terms.timeout
        with self._changed:
            self._ledger.finish()
            while self.counts()["generators"] and time.monotonic() < deadline:
                self._changed.wait(_POLL_MILLISECONDS / 1000)

    def close(self) -> None:
        self._stopping = True
        self._thread.shutdown()


@contextmanager
def open_intake(endpoint: Endpoint, terms: Terms) -> Iterator[Intake]:
    with endpoint.listen(terms.max_bytes) as meter:
        intake = Intake(meter, terms)
        try:
            yield intake
        finally:
            intake.close()
