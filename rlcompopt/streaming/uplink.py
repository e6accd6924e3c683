"""The generator's end: one request at a time, sent again over a new connection until it is answered."""

import math
import secrets
import sys
import threading
import time
from contextlib import suppress
from typing import Self

import zmq
from zmq.utils.monitor import recv_monitor_message

from rlcompopt.streaming.endpoint import Endpoint, new_socket
from rlcompopt.streaming.messages import (
    ANSWERS,
    Account,
    Deliver,
    Heartbeat,
    Leave,
    Rejection,
    Reply,
    Request,
    StreamError,
    Want,
    Weights,
    decode,
    encode,
)
from rlcompopt.streaming.rollouts import Rollout

MAX_WEIGHT_BYTES = 1 << 30
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25
_HEARTBEATS_PER_TIMEOUT = 4
_LEAVE_SECONDS = 2.0
_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


class Uplink:
    """`timeout` is how long one answer may take, and `patience` how long the learner may be away."""

    def __init__(self, endpoint: Endpoint, timeout: float, patience: float = math.inf) -> None:
        self.name = secrets.token_hex(8)
        self.weights: Weights | None = None
        self.max_bytes, self.finished = 0, False
        self._endpoint, self._timeout, self._patience = endpoint, timeout, patience
        self._sent = self._oversized = 0
        self._accounts: dict[str, Account] = {}
        self._complaints: set[str] = set()
        self._context = zmq.Context()
        self._sockets: tuple[zmq.Socket, zmq.Socket] | None = None
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._interval = timeout / _HEARTBEATS_PER_TIMEOUT
        self._holds_credits = False
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def wait_for_credits(self, wanted: int) -> int:
        """Up to `wanted` credits, with `weights` brought up to date. 0 once training is over."""
        pause = _SHORTEST_PAUSE
        while not self.finished:
            held = self.weights
            reply = self._ask(Want(self.name, wanted, held.learner if held else None, held.version if held else 0))
            self.weights = reply.weights or held
            if reply.credits and not reply.finished:
                return reply.credits
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return 0

    def send(self, rollout: Rollout) -> None:
        assert self.weights, "credits come first"
        request = Deliver(self.name, self._sent, self.weights.learner, rollout)
        self._sent += 1
        frame = encode(request)
        # The learner would hang up on it each time that it was sent.
        if len(frame) > self.max_bytes:
            self._oversized += 1
            self._complain(f"a rollout of {rollout.program} is over the learner's limit of {self.max_bytes} bytes")
        elif refusal := self._ask(frame).refusal:
            self._complain(f"the learner refused a rollout: {refusal}")

    def counts(self) -> dict[str, int]:
        """A rollout is lost if its learner ended, or this side did, before word of its fate arrived."""
        counts = {
            heading: sum(getattr(account, heading) for account in self._accounts.values())
            for heading in ("trained", "stale", "refused")
        }
        counts["refused"] += self._oversized
        return {"sent": self._sent, **counts, "lost": self._sent - sum(counts.values())}

    def _ask(self, request: Request | bytes) -> Reply:
        frame = request if isinstance(request, bytes) else encode(request)
        started, told = time.monotonic(), False
        with self._lock:
            while not (reply := self._exchange(frame, min(self._timeout, self._patience))):
                if time.monotonic() - started > self._patience:
                    raise StreamError(f"no learner answered at {self._endpoint} for {self._patience:g} s")
                if not told:
                    hint = ", with the keys that match ours" if self._endpoint.keys else ""
                    print(f"waiting for a learner at {self._endpoint}{hint}", file=sys.stderr, flush=True)
                told = True
                time.sleep(_LONGEST_PAUSE)
        return reply

    def _exchange(self, frame: bytes, seconds: float) -> Reply | None:
        """One try. The connection is dropped unless it succeeds, so a late answer is never taken for another's."""
        answer = None
        try:
            answer = self._transmit(frame, seconds)
        finally:
            if answer is None:
                self._disconnect()
        if answer is None:
            return None
        reply = decode(answer, ANSWERS)
        if isinstance(reply, Rejection):
            raise StreamError(f"the learner rejected our message: {reply.reason}")
        self._accounts[reply.learner] = reply.account
        self.max_bytes, self._holds_credits = reply.max_bytes, reply.credits > 0
        self.finished |= reply.finished
        self._interval = min(self._timeout, reply.timeout) / _HEARTBEATS_PER_TIMEOUT
        return reply

    def _transmit(self, frame: bytes, seconds: float) -> bytes | None:
        if not self._sockets:
            dealer = new_socket(self._context, zmq.DEALER, MAX_WEIGHT_BYTES)
            events = _REFUSED | zmq.EVENT_DISCONNECTED
            self._sockets = dealer, dealer.get_monitor_socket(events, f"inproc://{secrets.token_hex(8)}")
            if not self._endpoint.connect(dealer):
                return None
        dealer, monitor = self._sockets
        with suppress(zmq.Again):  # libzmq gives up a connection whose handshake was refused
            dealer.send(frame, zmq.DONTWAIT, copy=False)
        ready = zmq.select([dealer, monitor], [], [], seconds)[0]
        if dealer in ready:
            return dealer.recv()
        if ready and recv_monitor_message(monitor)["event"] & _REFUSED:
            raise StreamError(f"the learner at {self._endpoint} does not allow our key, or only one side uses keys")
        return None

    def _disconnect(self) -> None:
        if self._sockets:
            dealer, monitor = self._sockets
            dealer.disable_monitor()
            monitor.close(linger=0)
            dealer.close()
        self._sockets = None

    def _beat(self) -> None:
        """Keep the credits while long episodes run. Errors are for the next request to meet."""
        last = time.monotonic()
        while not self._closing.wait(min(self._interval, _LONGEST_PAUSE)):
            if self._holds_credits and time.monotonic() - last >= self._interval:
                with self._lock, suppress(StreamError):
                    self._exchange(encode(Heartbeat(self.name)), self._interval)
                last = time.monotonic()

    def _complain(self, text: str) -> None:
        if text not in self._complaints:
            self._complaints.add(text)
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        self._heart.join()
        if self._accounts:
            with suppress(StreamError):
                self._exchange(encode(Leave(self.name)), _LEAVE_SECONDS)
        self._disconnect()
        self._context.term()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
