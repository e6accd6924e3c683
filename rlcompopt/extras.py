"""Check that the `train` extra is installed and can work, before its packages are imported."""

import re
import sys
from functools import cache
from importlib import metadata

from rlcompopt.errors import MissingExtraError

# Distribution names and limits, as in pyproject.toml. They are repeated because a checkout can run uninstalled.
TRAIN_PACKAGES = (
    "hydra-core",
    "hydra-submitit-launcher",
    "matplotlib",
    "omegaconf",
    "PyYAML",
    "pyzmq",
    "submitit",
    "torch",
    "torch-geometric",
)
MAX_PYTHON_VERSION = (3, 14)
MAX_TORCH_VERSION = (2, 15)

_INSTALL_COMMAND = '`pip install ".[train]"` in a clone of rlcompopt'


def _format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version[:2]))


def _get_installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@cache
def _find_problem() -> str | None:
    if sys.version_info[:2] > MAX_PYTHON_VERSION:
        return (
            f"PyTorch Geometric does not work on Python {_format_version(sys.version_info[:2])}. "
            f"Create an environment with Python {_format_version(MAX_PYTHON_VERSION)}, then run {_INSTALL_COMMAND}"
        )
    versions = {package: _get_installed_version(package) or "" for package in TRAIN_PACKAGES}
    if missing_packages := [package for package, version in versions.items() if not version]:
        return f"these packages are missing: {', '.join(missing_packages)}. Run {_INSTALL_COMMAND}"
    if tuple(map(int, re.findall(r"\d+", versions["torch"])[:2])) > MAX_TORCH_VERSION:
        return (
            f"PyTorch Geometric does not work with torch {versions['torch']}. "
            f"To install torch {_format_version(MAX_TORCH_VERSION)}, run {_INSTALL_COMMAND}"
        )
    return None


def require_train_extra(feature: str) -> None:
    """Raise MissingExtraError unless the extra is usable. `feature` names the command or option in its message."""
    if problem := _find_problem():
        raise MissingExtraError(f"{feature} needs rlcompopt[train], but {problem}")
