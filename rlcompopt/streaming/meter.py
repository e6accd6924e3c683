"""Hang up on a TCP peer whose message never ends.

libzmq limits the size of a frame but not the number of frames, and holds them all until the last has come. So the
kernel is asked how much each connection has received since its last whole message.
"""

import secrets
import socket
import struct
import time
from contextlib import suppress

import zmq
from zmq.utils.monitor import recv_monitor_message

# tcpi_bytes_received, in Linux's struct tcp_info.
_BYTES_RECEIVED = struct.Struct("=128xQ")
_CHECK_EVERY_SECONDS = 0.05


class Meter:
    """Make it before any peer can connect, and then use it from one thread."""

    def __init__(self, router: zmq.Socket) -> None:
        self.router = router
        # A generator waits for each answer, so it never has more than one message on its way.
        self._allowance = 2 * router.maxmsgsize
        events = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED
        self._events = router.get_monitor_socket(events, f"inproc://{secrets.token_hex(8)}")
        # By file descriptor: the bytes that it had received at its last whole message.
        self._marks: dict[int, int] = {}
        self._heard: set[int] = set()
        self._checked = 0.0

    def heard(self, frame: zmq.Frame) -> None:
        self._heard.add(frame.get(zmq.SRCFD))

    def check(self) -> int:
        """Returns how many peers it has hung up on."""
        if time.monotonic() < self._checked + _CHECK_EVERY_SECONDS:
            return 0
        self._checked = time.monotonic()
        while self._events.poll(0):
            event = recv_monitor_message(self._events)
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._marks[int(event["value"])] = 0
            else:
                self._marks.pop(int(event["value"]), None)
        address = self.router.get_string(zmq.LAST_ENDPOINT)
        # A peer on a local socket is this user, who could as well end the process.
        watched = list(self._marks) if address.startswith("tcp://") else []
        ended = sum(self._hang_up_if_endless(each, int(address.rpartition(":")[2])) for each in watched)
        self._heard.clear()
        return ended

    def _hang_up_if_endless(self, descriptor: int, port: int) -> bool:
        # libzmq may have closed it by now, and the number may name something else.
        with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as peer:
            (received,) = _BYTES_RECEIVED.unpack(peer.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size))
            if descriptor in self._heard:
                self._marks[descriptor] = received
            elif received - self._marks[descriptor] > self._allowance and peer.getsockname()[1] == port:
                peer.shutdown(socket.SHUT_RDWR)
                del self._marks[descriptor]
                return True
        return False

    def close(self) -> None:
        self.router.disable_monitor()
        self._events.close(linger=0)
