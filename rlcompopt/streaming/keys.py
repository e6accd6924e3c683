"""A folder of CURVE keys, in ZeroMQ's certificate format.

learner.key, learner.key_secret      generators need the first, and the learner the second
clients/NAME.key, NAME.key_secret    the learner lets in every client of which it has the first
"""

import re
import tempfile
from pathlib import Path

import zmq.auth
from filelock import FileLock
from zmq.utils import z85

from rlcompopt.errors import InputError

DEFAULT_CLIENT = "generator"
_KEY_LENGTH = 40


def make_keys(folder: Path, client: str = DEFAULT_CLIENT) -> None:
    """Add the keys that are missing. None is ever replaced."""
    if not re.fullmatch(r"\w[\w.-]*", client):
        raise InputError(f"{client!r} cannot name a client: use letters, digits and ._-")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "clients").mkdir(mode=0o700, exist_ok=True)
    with FileLock(folder / ".lock"):
        for home, name in ((folder, "learner"), (folder / "clients", client)):
            if (home / f"{name}.key").exists() or (home / f"{name}.key_secret").exists():
                continue
            # Written where only this user can look, since pyzmq gives its files the usual permissions.
            with tempfile.TemporaryDirectory(dir=folder) as private:
                for made in map(Path, zmq.auth.create_certificates(private, name)):
                    made.chmod(0o600)
                    made.rename(home / made.name)


def read_key(path: Path) -> tuple[bytes, bytes]:
    """The public key and the secret one, which is empty unless the file's name says that it has it."""
    is_secret = path.suffix == ".key_secret"
    if not path.is_file():
        raise InputError(f"{path}: no such file; `rlcompopt keys FOLDER` makes keys")
    if is_secret and path.stat().st_mode & 0o077:
        raise InputError(f"other users have access to {path}; chmod 600 it")
    try:
        public, secret = zmq.auth.load_certificate(path)
        for key in (public, secret or b"") if is_secret else (public,):
            if len(key) != _KEY_LENGTH or not set(key) <= set(z85.Z85CHARS):
                raise ValueError
    except (ValueError, IndexError):
        raise InputError(f"{path} is damaged, or not a CURVE key") from None
    return public, secret if is_secret and secret else b""


class AllowedClients:
    """pyzmq's authenticator asks this about each client."""

    def __init__(self, folder: Path) -> None:
        self._keys = {read_key(path)[0] for path in (folder / "clients").glob("*.key")}
        if not self._keys:
            raise InputError(f"{folder / 'clients'} allows no client; `rlcompopt keys {folder}` adds one")

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self._keys
