"""Download upstream source archives of Debian 12 through the system's apt mirror, without root or system changes."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

from rlcompopt.errors import ToolchainError
from rlcompopt.paths import cache

SUITE = "bookworm"


def _run_apt(arguments: list[str], directory: Path) -> str:
    result = subprocess.run(["apt-get", *arguments], cwd=directory, capture_output=True, text=True)
    if result.returncode:
        raise ToolchainError(f"apt-get {' '.join(arguments)} failed:\n{result.stderr}")
    return result.stdout


def _download_package(package: str, directory: Path) -> None:
    mirrors = _run_apt(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"], directory).split()
    if not mirrors:
        raise ToolchainError("apt has no index of a Debian mirror; run `apt-get update` on a Debian system")
    (directory / "sources.list").write_text(f"deb-src {mirrors[0]} {SUITE} main\n")
    (directory / "lists" / "partial").mkdir(parents=True)
    options = [
        f"-oDir::Etc::sourcelist={directory}/sources.list",
        "-oDir::Etc::sourceparts=/dev/null",
        f"-oDir::State::lists={directory}/lists",
        f"-oDir::Cache={directory}",
    ]
    _run_apt([*options, "update"], directory)
    _run_apt([*options, "source", "--download-only", "--only-source", package], directory)


def download_source(package: str, sha256: str) -> Path:
    """Return the cached upstream archive of the source package `package`, whose SHA-256 digest is `sha256`."""
    archive = cache("debian-sources", f"{package}-{sha256}.tar")
    if archive.exists():
        return archive
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=archive.parent) as directory:
        _download_package(package, Path(directory))
        for path in Path(directory).glob("*.orig.tar.*"):
            if hashlib.sha256(path.read_bytes()).hexdigest() == sha256:
                return path.replace(archive)
    raise ToolchainError(f"the source package {package} of {SUITE} has no upstream archive with SHA-256 {sha256}")
