"""Where a learner listens, and who may connect: this user on this machine, or the holders of allowed keys."""

import os
import re
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import zmq
from filelock import FileLock, Timeout
from zmq.auth.thread import ThreadAuthenticator

from rlcompopt.errors import InputError
from rlcompopt.storage import write_atomic
from rlcompopt.streaming.keys import DEFAULT_CLIENT, AllowedClients, read_key
from rlcompopt.streaming.meter import Meter

_ANY_PORT = "tcp://*:*"
_KEEPALIVE_SECONDS = 60
_LAST_PORT = 65535
# libzmq holds the encrypted frame against its limit: a command name, a nonce, a MAC and flags longer.
_CURVE_OVERHEAD = 33


class AddressTaken(InputError):
    """Another learner is there."""


def new_socket(context: zmq.Context, kind: int, max_bytes: int) -> zmq.Socket:
    """libzmq's defaults are to linger for ever, take any size, queue 1,000 messages and keep dead connections."""
    made = context.socket(kind)
    made.linger, made.maxmsgsize, made.rcvhwm, made.sndhwm = 0, max_bytes, 2, 2
    made.tcp_keepalive, made.tcp_keepalive_idle = 1, _KEEPALIVE_SECONDS
    return made


def _private_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"rlcompopt-sockets-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise InputError(f"{folder} must be a folder that only you can enter; remove it, or set TMPDIR")
    return folder


@dataclass(frozen=True)
class Endpoint:
    """`address` is the name of a local socket, or tcp://HOST:PORT.

    With keys and no address, the learner takes a free port and writes its address into their folder.
    """

    address: str | None = None
    keys: Path | None = None
    client: str = DEFAULT_CLIENT

    def __post_init__(self) -> None:
        if self.address and not re.fullmatch(r"\w[\w.-]*|tcp://[^\s:/;]+:(\d{1,5}|\*)", self.address):
            raise InputError(f"the address {self.address!r} is neither a name nor tcp://HOST:PORT")
        # libzmq would keep the low 16 bits.
        if (port := re.search(r":(\d+)$", self.address or "")) and int(port[1]) > _LAST_PORT:
            raise InputError(f"the port in {self.address} is above {_LAST_PORT}")
        if self.address and self.address.startswith("tcp://") and not self.keys:
            raise InputError("a TCP address needs stream.keys; `rlcompopt keys FOLDER` makes them")

    def __str__(self) -> str:
        return f"the address in {self._notice}" if self._notice else self._url()

    @property
    def _notice(self) -> Path | None:
        return self.keys / "address" if self.keys and not self.address else None

    def _url(self) -> str:
        if self.address and self.address.startswith("tcp://"):
            return self.address
        path = _private_folder() / (self.address or "default")
        if len(bytes(path)) > zmq.IPC_PATH_MAX_LEN:
            raise InputError(f"{path} is too long for a socket; choose a shorter stream.address or TMPDIR")
        return f"ipc://{path}"

    @contextmanager
    def listen(self, max_bytes: int) -> Iterator[Meter]:
        """A bound router, within its meter."""
        url = _ANY_PORT if self._notice else self._url()
        with ExitStack() as stack:
            # libzmq would take a local socket's path from the learner that has it, without a word.
            if claimed := self._notice or (url.startswith("ipc://") and url.removeprefix("ipc://")):
                if self.keys:
                    read_key(self.keys / "learner.key_secret")
                try:
                    stack.enter_context(FileLock(f"{claimed}.lock", blocking=False))
                except Timeout:
                    raise AddressTaken(f"another learner is at {self}; give each run its own stream.address") from None
            context = stack.enter_context(zmq.Context())
            limit = max_bytes + (_CURVE_OVERHEAD if self.keys else 0)
            router = stack.enter_context(new_socket(context, zmq.ROUTER, limit))
            meter = stack.enter_context(closing(Meter(router)))
            if self.keys:
                router.curve_publickey, router.curve_secretkey = read_key(self.keys / "learner.key_secret")
                # With the domain enforced, no one gets in while there is no authenticator to ask.
                router.curve_server, router.zap_domain, router.zap_enforce_domain = True, b"rlcompopt", 1
                authenticator = ThreadAuthenticator(context)
                authenticator.configure_curve_callback("rlcompopt", AllowedClients(self.keys))
                authenticator.start()
                stack.callback(authenticator.stop)
            try:
                router.bind(url)
            except zmq.ZMQError as error:
                raise InputError(f"cannot listen at {url}: {error}") from None
            if self._notice:
                port = router.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
                write_atomic(self._notice, f"tcp://{socket.gethostname()}:{port}\n".encode())
                stack.callback(self._notice.unlink, missing_ok=True)
            yield meter

    def connect(self, dealer: zmq.Socket) -> bool:
        """False while the learner has not said where it is."""
        if self.keys:
            dealer.curve_serverkey = read_key(self.keys / "learner.key")[0]
            own = self.keys / "clients" / f"{self.client}.key_secret"
            dealer.curve_publickey, dealer.curve_secretkey = read_key(own)
        try:
            url = self._notice.read_text(errors="replace").strip() if self._notice else self._url()
            dealer.connect(url)
        except FileNotFoundError:
            return False
        except zmq.ZMQError as error:
            raise InputError(f"cannot connect to {self}: {error}") from None
        return True
