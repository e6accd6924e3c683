"""Where sources come from: the manifest's projects, a folder, or compile_commands.json."""

import os
import re
import shlex
import sys
import sysconfig
import tomllib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import msgspec

from rlcompopt.compilers.clang import expanded
from rlcompopt.compilers.packages import Package, source_package
from rlcompopt.compilers.program import language_of
from rlcompopt.corpus.commands import Option, options_of, precompiles_a_header, unusable, without_precompiled_header
from rlcompopt.errors import InputError, as_text
from rlcompopt.paths import resource
from rlcompopt.storage import read_json


class Source(msgspec.Struct, frozen=True):
    """`path` is compiled in `directory`, and spelled as given there because it can end up in __FILE__."""

    name: str
    path: Path
    directory: Path
    flags: tuple[str, ...] = ()


class Project(msgspec.Struct, frozen=True):
    split: str
    package: str
    licence: str
    root: str
    globs: list[str]
    flags: list[str]
    exclude: str | None = None
    skip: list[str] = []


class Manifest(msgspec.Struct, frozen=True):
    packages: dict[str, Package]
    projects: dict[str, Project]

    def sources(self, name: str) -> list[Source]:
        """The project's files, fetched if they are not yet in the cache."""
        project = self.projects[name]
        root = source_package(project.package, self.packages[project.package]) / project.root
        flags = tuple(flag.replace("{PYINC}", sysconfig.get_path("include")) for flag in project.flags)
        files = sorted({str(path.relative_to(root)) for glob in project.globs for path in root.glob(glob)})
        return [
            Source(file, Path(file), root, flags)
            for file in files
            if file not in project.skip and not (project.exclude and re.search(project.exclude, file))
        ]


def manifest() -> Manifest:
    return msgspec.convert(tomllib.loads(resource("data", "corpus.toml").read_text()), Manifest)


def _raise(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")


def folder_sources(folder: Path, flags: Sequence[str] = ()) -> list[Source]:
    """Every source and IR file below a folder, but for hidden ones. `flags` are read where the user is."""
    files = []
    for home, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(home, name).relative_to(folder) for name in names if name[0] != "." and language_of(Path(name))]
    if not files:
        raise InputError(f"{folder} holds no C, C++, .ll or .bc file")
    own = expanded(flags)
    return [Source(as_text(file), folder / file, Path.cwd(), own) for file in sorted(files)]


class _Command(msgspec.Struct):
    directory: str
    file: str
    arguments: list[str] | None = None
    command: str = ""


def database_sources(path: Path, flags: Sequence[str] = (), at_own_level: bool = False) -> list[Source]:
    """The C and C++ files of a compilation database. A file listed twice keeps its first command.

    Precompiled headers are used only for files that will be compiled `at_own_level`.
    """
    found: dict[str, tuple[Path, Path, list[Option]]] = {}
    for entry in read_json(path, list[_Command]):
        try:
            directory = Path(os.path.realpath(path.parent / entry.directory))
            file = os.path.realpath(directory / entry.file)
            words = entry.arguments or shlex.split(entry.command)
        except ValueError as error:
            raise InputError(f"{path}: cannot read the entry for {entry.file!r}: {error}") from None
        if not words:
            raise InputError(f"{path}: the entry for {entry.file} has neither arguments nor a command")
        if language_of(Path(entry.file)) and file not in found and not precompiles_a_header(words):
            options = options_of(words, directory, entry.file)
            found[file] = Path(entry.file), directory, options if at_own_level else without_precompiled_header(options)
    if not found:
        raise InputError(f"{path} lists no C or C++ file")
    if dropped := unusable({option for _, _, options in found.values() for option in options}):
        print(f"{path}: leaving out {shlex.join(chain.from_iterable(sorted(dropped)))}", file=sys.stderr)
    sources = []
    for file, (spelled, directory, options) in found.items():
        own = chain.from_iterable(option for option in options if option not in dropped)
        sources.append(Source(as_text(file).lstrip("/"), spelled, directory, (*own, *expanded(flags, directory))))
    return sources


def user_sources(path: Path, flags: Sequence[str] = ()) -> list[Source]:
    if path.is_dir():
        return folder_sources(path, flags)
    if path.suffix.lower() != ".json":
        raise InputError(f"{path}: neither a folder nor a compile_commands.json")
    return database_sources(path, flags)
