"""Install a pinned toolchain from conda-forge into the user's cache, without root or conda."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rlcompopt.errors import ToolchainError
from rlcompopt.paths import cache

# Lists the size and the name of the folder's largest files. Checking all of them would slow every compile.
_COMPLETE = ".complete"
_FILES_CHECKED = 32
# Exists while packages are added to a complete prefix.
_EXTENDING = ".extending"
_DISK_ERRORS = ("No space left", "quota exceeded", "File too large")


def is_disk_error(message: str) -> bool:
    return any(error in message for error in _DISK_ERRORS)


def _inventory(folder: Path) -> bytes:
    import heapq

    root = os.fsencode(folder)
    files = (home + b"/" + name for home, _, names in os.walk(root) for name in names)
    largest = heapq.nlargest(_FILES_CHECKED, ((os.lstat(file).st_size, file[len(root) + 1 :]) for file in files))
    return b"".join(b"%d %b\0" % each for each in largest)


def is_installed(folder: Path) -> bool:
    """Finished, and not since thinned out by a cleaner or cut short by a copy."""
    try:
        listed = (entry.split(b" ", 1) for entry in (folder / _COMPLETE).read_bytes().split(b"\0")[:-1])
        return all(os.lstat(bytes(folder) + b"/" + name).st_size == int(size) for size, name in listed)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False


def _fill_anew(folder: Path, fill: Callable[[Path], None]) -> None:
    from rlcompopt.storage import write_atomic

    if (folder / _COMPLETE).exists():
        print(f"{folder} is damaged, and is made again", file=sys.stderr, flush=True)
        (folder / _COMPLETE).unlink()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        fill(folder)
        write_atomic(folder / _COMPLETE, _inventory(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # it may be what has filled the disk
        raise


@contextmanager
def _lock_installation(directory: Path) -> Iterator[None]:
    from filelock import FileLock

    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_name(directory.name + ".lock")):
            yield
    except OSError as error:
        raise ToolchainError(f"cannot install into {directory}: {error}. RLCOMPOPT_CACHE moves it.") from None


def install_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Have `fill` make `folder`, unless that is done. Safe against a second process and against a kill."""
    if is_installed(folder):
        return folder
    with _lock_installation(folder):
        if not is_installed(folder):
            _fill_anew(folder, fill)
    return folder


def installed_toolchain(name: str) -> Path | None:
    return cache("toolchains", name) if is_installed(cache("toolchains", name)) else None


def _has_packages(prefix: Path, packages: Sequence[str]) -> bool:
    installed = {record.name.rsplit("-", 2)[0] for record in (prefix / "conda-meta").glob("*.json")}
    return {re.split("[ =<>]", package)[0] for package in packages} <= installed and not (prefix / _EXTENDING).exists()


def conda_toolchain(name: str, packages: Sequence[str], advice: str = "") -> Path:
    """The prefix that holds `packages`, installed now if this is its first use.

    A prefix from a release with fewer packages is extended in place, so that builds that are using it go on.
    """
    prefix = install_once(cache("toolchains", name), lambda prefix: _install(name, packages, prefix, advice))
    if not _has_packages(prefix, packages):
        with _lock_installation(prefix):
            if not _has_packages(prefix, packages):
                (prefix / _EXTENDING).touch()
                _install(name, packages, prefix, advice)
                (prefix / _EXTENDING).unlink()
    return prefix


def _install(name: str, packages: Sequence[str], prefix: Path, advice: str) -> None:
    from rlcompopt.compilers.processes import run_tied

    channel = os.environ.get("RLCOMPOPT_CONDA_CHANNEL") or "conda-forge"
    script = Path(__file__).with_name("conda_install.py")
    done = run_tied(
        [sys.executable, "-P", script, name, channel, prefix, *packages],
        stderr=None,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    if not done.returncode:
        return
    cause = done.stdout.decode(errors="replace").strip() or f"the installer ended with status {done.returncode}"
    if is_disk_error(cause):
        raise OSError(cause)
    raise ToolchainError(
        f"could not install {name} from {channel}: {cause}\nThe first use needs the network. If you are "
        f"offline, connect once, or set RLCOMPOPT_CONDA_CHANNEL to a mirror. {advice}".strip()
    )
