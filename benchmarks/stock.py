"""CompilerGym 0.2.5 as pip installs it, for benchmarks to be timed against.

It needs Python 3.10, which is installed into the cache on first use. Its service listens on every interface and runs
commands for anyone, so it is only ever started in a private network namespace. That takes `unshare` and `ip`.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from service import old_tinfo

from rlcompopt.compilers.compilergym.definition import llvm_prefix
from rlcompopt.compilers.toolchain import conda_toolchain, install_once
from rlcompopt.paths import cache

# gym 0.21, which it pins, cannot be built by later packaging tools.
_PYTHON = ["python=3.10", "pip=23.0.1", "setuptools=65.5.0", "wheel=0.38.4"]
_PACKAGES = ["compiler_gym==0.2.5", "numpy<2"]


def install() -> tuple[Path, Path]:
    """Its Python, and the folder that holds its packages, its site data and the one library it lacks."""
    python = conda_toolchain("python-3.10", _PYTHON) / "bin" / "python"

    def fill(folder: Path) -> None:
        options = ["--quiet", "--no-build-isolation", "--target", folder / "packages"]
        subprocess.run([python, "-I", "-m", "pip", "install", *options, *_PACKAGES], check=True)
        llvm = folder / "site" / "llvm-v0"
        llvm.mkdir(parents=True)
        (llvm / "bin").symlink_to(llvm_prefix() / "bin")
        (llvm / ".unpacked").touch()  # or it would download LLVM
        (folder / "lib").mkdir()
        (folder / "lib" / "libtinfo.so.5").symlink_to(old_tinfo())

    return python, install_once(cache("toolchains", "stock-compilergym-0.2.5"), fill)


@contextmanager
def run(script: Path, *arguments: str, **options) -> Iterator[subprocess.Popen]:
    """Run a script that imports compiler_gym. It must give `make` a `benchmark=`, or that downloads one."""
    python, folder = install()
    with tempfile.TemporaryDirectory() as scratch:
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": scratch,
            "OMP_NUM_THREADS": "1",
            "PYTHONWARNINGS": "ignore",
            "PYTHONPATH": str(folder / "packages"),
            "LD_LIBRARY_PATH": str(folder / "lib"),
            "COMPILER_GYM_SITE_DATA": str(folder / "site"),
            "COMPILER_GYM_CACHE": scratch,
            "COMPILER_GYM_TRANSIENT_CACHE": scratch,
        }
        # With process numbers of its own too, so that no service outlives the script.
        private = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
        command = [*private, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", python, script, *arguments]
        with subprocess.Popen(command, env=environment, **options) as process:
            try:
                yield process
            finally:
                process.kill()
