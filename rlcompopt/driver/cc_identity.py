"""How rlcompopt-cc identifies itself: to people with --version, and to ccache with --rlcompopt-fingerprint."""

import os
import subprocess
from pathlib import Path

import xxhash

from rlcompopt.compilers.response_files import expand_arguments
from rlcompopt.paths import resource, user_path

_SETTINGS = ("RLCOMPOPT_BUDGET", "RLCOMPOPT_POLICY", "RLCOMPOPT_STRICT")


def print_version(command: list[str], environment: dict[bytes, bytes]) -> int:
    """Our line comes last, since build systems identify a compiler by the first."""
    from importlib.metadata import version

    status = subprocess.run(command, env=environment, close_fds=False).returncode
    if not status:
        print(f"Wrapper: rlcompopt {version('rlcompopt')}")
    return status


def _find_tuning_files() -> list[Path]:
    """Those of the compile on the command line of the parent process: ccache passes its check no arguments."""
    from rlcompopt.driver.tuning import find_tuning

    arguments = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes()).split("\0")[1:]
    # ccache has yet to read its response files, so a pipe must stay undrained.
    flags, _ = expand_arguments([each for each in arguments if each[:1] != "@" or os.path.isfile(each[1:])])  # noqa: PTH113
    # The output is no input, and exists only in a rebuild.
    inputs = [flag for option, flag in zip(["", *flags], flags, strict=False) if option not in ("-o", "-MF", "-MT")]
    sources = [Path(flag) for flag in inputs if os.path.isfile(flag)]  # noqa: PTH113
    tuning_files = (find_tuning(source, Path.cwd()) for source in sources or [Path("source")])
    return [*dict.fromkeys(filter(None, tuning_files))]


def compute_fingerprint(clang: str) -> str:
    """A digest of all that decides the object, apart from the command line and the sources."""
    policy = user_path(os.environ.get("RLCOMPOPT_POLICY") or resource("models"))
    files = [
        *sorted(Path(__file__).parents[1].rglob("*.py")),
        resource("envs", "llvm.toml"),
        *sorted(resource("models").glob("*.safetensors")),
        *(sorted(policy.glob("*.safetensors")) if policy.is_dir() else [policy]),
        Path(clang),
        *_find_tuning_files(),
    ]
    digests = [xxhash.xxh3_128_hexdigest(file.read_bytes()) if file.is_file() else None for file in files]
    return xxhash.xxh3_128_hexdigest(repr([digests, *map(os.environ.get, _SETTINGS)]).encode())
