"""CompilerGym's benchmark:// and generator:// URIs, and the paper's JSON sets of them."""

import os
import re
import tempfile
import tomllib
from functools import cache
from pathlib import Path

import msgspec

from rlcompopt import paths
from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.program import Program
from rlcompopt.compilers.toolchain import install_once
from rlcompopt.corpus.downloads import Download
from rlcompopt.corpus.generators import GENERATORS, generate
from rlcompopt.errors import InputError, require_choice
from rlcompopt.storage import read_json

SCHEMES = ("benchmark://", "generator://")
# What a generator's URI without a seed stands for.
DEFAULT_SEEDS = range(100)


class Dataset(Download, frozen=True):
    root: str
    suffix: str = ".bc"
    files: dict[str, str] = {}
    flags: list[str] = []
    extras: dict[str, Download] = {}
    preamble: str = ""
    rewrites: list[tuple[str, str]] = []


@cache
def datasets() -> dict[str, Dataset]:
    return msgspec.convert(tomllib.loads(paths.resource("data", "datasets.toml").read_text()), dict[str, Dataset])


def _home(name: str) -> Path:
    """The data set's folder, in CompilerGym's layout. A copy of CompilerGym's own is read and never written."""
    dataset = datasets()[require_choice("data set", name, datasets())]
    site = paths.user_path(os.environ.get("COMPILER_GYM_SITE_DATA") or "~/.local/share/compiler_gym")
    theirs = site.absolute() / "llvm-v0" / "benchmark" / name
    if (theirs / ".extracted").exists():
        return theirs

    def fill(folder: Path) -> None:
        for target, download in {"contents": dataset, **dataset.extras}.items():
            download.fetch(folder / target)

    return install_once(paths.cache("datasets", name), fill)


def suite_of(uri: str) -> str:
    return uri.partition("://")[2].partition("/")[0]


def _member_of(uri: str) -> str:
    return uri.partition("://")[2].partition("/")[2].rstrip("/")


def expand_uri(uri: str) -> list[str]:
    """The programs of a data set, or the one program that the URI names."""
    if not uri.startswith(SCHEMES):
        raise InputError(f"{uri!r} starts with neither {' nor '.join(SCHEMES)}")
    name, is_generated = suite_of(uri), uri.startswith("generator://")
    require_choice("data set", name, [f"{each}-v0" for each in GENERATORS] if is_generated else datasets())
    if _member_of(uri):
        return [uri]
    if is_generated:
        return [f"generator://{name}/{seed}" for seed in DEFAULT_SEEDS]
    dataset = datasets()[name]
    root = _home(name) / "contents" / dataset.root
    members = dataset.files or sorted(
        path.relative_to(root).with_suffix("") for path in root.rglob("*" + dataset.suffix)
    )
    if not members:
        raise InputError(f"{root} holds no program")
    return [f"benchmark://{name}/{member}" for member in members]


def load_uri(compiler: Compiler, uri: str) -> Program:
    name, member = suite_of(uri), _member_of(uri)
    if uri.startswith("benchmark://"):
        program = _load_benchmark(compiler, name, member)
    elif re.fullmatch(r"[0-9]{1,10}", member):
        program = generate(compiler, name.removesuffix("-v0"), int(member))
    else:
        raise InputError(f"{uri}: a generator takes a number as its seed")
    return msgspec.structs.replace(program, name=uri)


def _load_benchmark(compiler: Compiler, name: str, member: str) -> Program:
    home, dataset = _home(name), datasets()[name]
    root = home / "contents" / dataset.root
    path = root / dataset.files.get(member, member + dataset.suffix)
    if member.startswith("/") or ".." in Path(member).parts or not path.is_file():
        raise InputError(f"the data set {name} has no program {member!r}")
    if path.suffix in (".bc", ".c"):
        return compiler.read(path.relative_to(root), ["-w", *dataset.flags], root)
    source = path.read_text(encoding="latin-1")
    for pattern, replacement in dataset.rewrites:
        source = re.sub(pattern, replacement, source)
    flags = [str(home / flag) if flag in dataset.extras else flag for flag in dataset.flags]
    with tempfile.TemporaryDirectory() as folder:
        # Under a fixed name, so that the same program always gives the same bitcode.
        Path(folder, "source.c").write_text(dataset.preamble + source, encoding="latin-1")
        return compiler.read(Path("source.c"), ["-w", *flags], Path(folder))


class _BenchmarkSet(msgspec.Struct):
    benchmarks: list[str]


def read_benchmark_set(path: Path) -> list[str] | None:
    """The URIs of one of the paper's benchmark sets. None for a JSON list, which is a compilation database."""
    contents: _BenchmarkSet | list = read_json(path, _BenchmarkSet | list)  # type: ignore[arg-type]
    if isinstance(contents, list):
        return None
    if not contents.benchmarks:
        raise InputError(f"{path} lists no benchmarks")
    return [uri.strip() for uri in contents.benchmarks]
