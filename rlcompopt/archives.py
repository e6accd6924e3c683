"""Unpack a tar archive without trusting it."""

import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from rlcompopt.errors import ToolchainError

MAX_UNPACKED_BYTES = 64 << 30
MAX_MEMBERS = 4_000_000


def _members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Iterating over the archive would keep them all: gigabytes for the largest data set."""
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        yield member


def unpack(path: Path, output_directory: Path) -> None:
    """Extract the regular files of the archive at `path`, without their permissions. Skip all other members."""
    size = 0
    try:
        with tarfile.open(path) as archive:
            for count, member in enumerate(_members(archive), 1):
                size += member.size
                if size > MAX_UNPACKED_BYTES or count > MAX_MEMBERS:
                    raise ToolchainError(f"{path.name} holds over {MAX_UNPACKED_BYTES} bytes or {MAX_MEMBERS} files")
                # The data filter accepts an absolute name, and a ".." that resolves inside output_directory.
                if member.name.startswith("/") or ".." in member.name.split("/") or member.size < 0:
                    raise tarfile.TarError(f"{member.name} has an absolute path, a '..' or a negative size")
                if member.isfile():
                    archive.extract(member, output_directory, set_attrs=False, filter="data")
    except (tarfile.TarError, EOFError, ValueError, zlib.error) as error:
        raise ToolchainError(f"{path.name} cannot be unpacked safely: {error}") from None
