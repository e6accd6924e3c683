"""The installed wrapper, and a digest that keeps a journal from mixing results of different optimizers."""

import os
import sysconfig
from pathlib import Path

import xxhash

import rlcompopt
from rlcompopt.paths import resource


def get_script_path(name: str) -> Path:
    return Path(sysconfig.get_path("scripts"), name)


def compute_wrapper_digest() -> str:
    """Covers the source that the wrapper runs, the shipped data that it loads, and the RLCOMPOPT_ variables."""
    package = Path(rlcompopt.__file__).parent
    paths = [path for name in ("compilers", "driver", "models", "search") for path in (package / name).rglob("*.py")]
    paths += [*resource("models").glob("*.safetensors"), *resource("envs").iterdir()]
    paths += resource("data", "coresets").iterdir()
    digest = xxhash.xxh3_64(
        repr(sorted(item for item in os.environ.items() if item[0].startswith("RLCOMPOPT_"))).encode()
    )
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()
