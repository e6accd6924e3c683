"""The connection between rlcompopt-cc and its server (cc_server.py)."""

import os
import socket
import subprocess
import sys
import zlib

from rlcompopt.errors import RlcompoptError, ToolchainError

# The first part of a response.
SUCCESS, FAILURE = b"success", b"failure"

_SETTINGS = ("RLCOMPOPT_", "HOME", "XDG_CACHE_HOME")
# The first finds no server. One may also close just as a client connects, or be killed.
_ATTEMPT_COUNT = 4


class Channel:
    """Lists of byte strings, to and from a process of the same user."""

    def __init__(self, connection: socket.socket) -> None:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if int.from_bytes(credentials[4:8], sys.byteorder) != os.geteuid():
            raise ToolchainError("the socket of rlcompopt-cc's server belongs to another user")
        self._connection, self._file = connection, connection.makefile("rb")

    def send(self, *parts: bytes) -> None:
        message = len(parts).to_bytes(8) + b"".join(len(part).to_bytes(8) + part for part in parts)
        self._connection.sendall(message, socket.MSG_NOSIGNAL)

    def receive(self) -> list[bytes]:
        return [self._read(int.from_bytes(self._read(8))) for _ in range(int.from_bytes(self._read(8)))]

    def _read(self, byte_count: int) -> bytes:
        data = self._file.read(byte_count)
        if len(data) < byte_count:
            raise ConnectionResetError("the peer closed the connection")
        return data


def _compute_address() -> str:
    """Abstract, so that it leaves no file. Builds share a server only if it would do the same for each."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    key = repr((sys.executable, __file__, os.readlink("/proc/self/ns/mnt"), settings))  # noqa: PTH115
    return f"\0rlcompopt-server-{os.geteuid()}-{zlib.crc32(key.encode())}"


def _start_server(address: str) -> None:
    """The socket listens before the server starts, so that other clients can queue at once."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError:
            return  # another client was first
        listener.listen(socket.SOMAXCONN)
        # With none of the build's pipes, which it would hold open.
        subprocess.Popen(
            [sys.executable, "-P", "-m", "rlcompopt.driver.cc_server"],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ
            | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            cwd="/",
            start_new_session=True,
        )


def call_server(*request: bytes) -> list[bytes]:
    """Return the response to `request`. It is deterministic, so a request that a server dropped is sent again."""
    address = _compute_address()
    for attempt in range(_ATTEMPT_COUNT):
        if attempt:
            _start_server(address)
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(address)
                channel = Channel(connection)
                channel.send(*request)
                outcome, *response = channel.receive()
        except ConnectionError:
            continue
        if outcome == FAILURE:
            raise RlcompoptError(response[0].decode())
        return response
    raise ToolchainError("rlcompopt-cc's server exited with no response; `rlcompopt optimize FILE` may show why")
