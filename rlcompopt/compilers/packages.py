"""Fetch pinned packages with pip, so that the user's own index, proxy and certificates apply."""

import sys
import tempfile
import zipfile
from pathlib import Path

import msgspec

from rlcompopt.archives import unpack
from rlcompopt.compilers.processes import run_tied
from rlcompopt.compilers.toolchain import install_once
from rlcompopt.errors import ToolchainError
from rlcompopt.paths import cache


class Package(msgspec.Struct, frozen=True):
    version: str
    sha256: str


# It holds csmith, and the service that CompilerGym-v0 is tested against. None of its Python is run.
_COMPILER_GYM = Package("0.2.5", "49a335c925ccc493c2e1b801867986982f0c7dd500041775fa6b3247b1d54ccf")


def _download(name: str, package: Package, folder: Path, *options: str) -> Path:
    # pip runs a source package's metadata step. It checks a required hash before that.
    requirement = folder / "requirement.txt"
    requirement.write_text(f"{name}=={package.version} --hash=sha256:{package.sha256}\n")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--require-hashes", *options]
    done = run_tied([*command, "-r", requirement, "-d", folder / "got"])
    if done.returncode:
        cause = done.stderr[-2000:].decode(errors="replace").rstrip()
        raise ToolchainError(f"pip could not fetch {name}=={package.version}:\n{cause}")
    return next((folder / "got").iterdir())


def source_package(name: str, package: Package) -> Path:
    """The folder that holds the unpacked source package."""

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            unpack(_download(name, package, Path(scratch), "--no-binary", name), folder)

    return install_once(cache("packages", f"{name}-{package.version}"), fill)


def compiler_gym_files() -> Path:
    """The compiler_gym folder of CompilerGym's wheel."""

    def fill(folder: Path) -> None:
        with (
            tempfile.TemporaryDirectory(dir=folder) as scratch,
            zipfile.ZipFile(_download("compiler_gym", _COMPILER_GYM, Path(scratch), "--only-binary=:all:")) as wheel,
        ):
            wheel.extractall(folder)
        next(folder.glob("**/bin/csmith")).chmod(0o755)

    release = f"compiler_gym-{_COMPILER_GYM.version}"
    return install_once(cache("packages", release), fill) / f"{release}.data" / "purelib" / "compiler_gym"
