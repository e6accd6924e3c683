"""Where shipped files and the user's cache are."""

import os
from pathlib import Path

import platformdirs

from rlcompopt.errors import InputError

_PACKAGE = Path(__file__).resolve().parent


def resource(*parts: str) -> Path:
    """A file under envs/, models/, configs/ or data/: inside the wheel, or at the top of a checkout."""
    installed = _PACKAGE / "resources"
    return (installed if installed.is_dir() else _PACKAGE.parent).joinpath(*parts)


def user_path(name: str | Path) -> Path:
    """As in a shell, a "~" that names no home folder stays as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def cache(*parts: str) -> Path:
    try:
        root = os.environ.get("RLCOMPOPT_CACHE") or platformdirs.user_cache_dir("rlcompopt")
        return Path(root, *parts).expanduser().absolute()
    except RuntimeError:
        raise InputError("there is no home folder to keep the cache in; set RLCOMPOPT_CACHE") from None
