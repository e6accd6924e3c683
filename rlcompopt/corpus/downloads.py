"""Download a file by its checksum, and unpack it without trusting it."""

import hashlib
import http.client
import os
import tempfile
import urllib.request
from pathlib import Path

import msgspec
from tqdm import tqdm

from rlcompopt.archives import unpack
from rlcompopt.errors import ToolchainError

MAX_DOWNLOAD_BYTES = 8 << 30
_TIMEOUT_SECONDS = 60


class Download(msgspec.Struct, frozen=True):
    url: str
    sha256: str

    def fetch(self, target: Path) -> None:
        """Make `target` the file, or, for an archive, a folder with its contents."""
        mirror, name = os.environ.get("RLCOMPOPT_DATASET_MIRROR"), self.url.rpartition("/")[2]
        url = f"{mirror.rstrip('/')}/{name}" if mirror else self.url
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            file = Path(scratch, name)
            if _save(url, file) != self.sha256:
                raise ToolchainError(f"{url} does not have the pinned checksum {self.sha256}")
            if name.endswith((".gz", ".bz2")):
                unpack(file, target)
            else:
                file.replace(target)


def _save(url: str, path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with (
            urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            path.open("wb") as file,
            tqdm(desc=path.name, total=getattr(response, "length", None), unit="B", unit_scale=True) as bar,
        ):
            while chunk := response.read(1 << 20):
                digest.update(chunk)
                bar.update(file.write(chunk))
                if file.tell() > MAX_DOWNLOAD_BYTES:
                    raise ToolchainError(f"{url} is larger than the limit of {MAX_DOWNLOAD_BYTES} bytes")
    except (OSError, http.client.HTTPException) as error:
        raise ToolchainError(
            f"cannot download {url}: {error}. COMPILER_GYM_SITE_DATA names a copy that CompilerGym made, "
            "and RLCOMPOPT_DATASET_MIRROR another server"
        ) from None
    return digest.hexdigest()
