"""rlcompopt corpus."""

import argparse
import re
import sys
from pathlib import Path

from rlcompopt.cli.common import add_command, add_compiler, add_jobs, at_least, open_compiler

_SPLITS = ("train", "validation", "test")


def build(arguments: argparse.Namespace) -> int:
    """Fetch and compile the projects of data/corpus.toml. Run it again to go on after a kill."""
    from rlcompopt.corpus.build import Builder
    from rlcompopt.corpus.store import Corpus

    with open_compiler(arguments) as compiler:
        builder = Builder(compiler, Corpus(compiler.name, arguments.corpus), arguments.jobs, arguments.functions)
        projects = builder.build(arguments.split or _SPLITS, arguments.project, arguments.generated)
    list_suites(arguments)
    for suite in projects:
        if suite.failures:
            first = next(iter(suite.failures.values()))
            print(
                f"{suite.name}: {len(suite.failures)} files failed, and are tried again next time. {first}",
                file=sys.stderr,
            )
    return int(any(suite.failures and not suite.entries for suite in projects))


def add(arguments: argparse.Namespace) -> int:
    """Add a folder, or the files of a compile_commands.json, as one project."""
    from rlcompopt.corpus.build import Builder
    from rlcompopt.corpus.sources import user_sources
    from rlcompopt.corpus.store import Corpus

    path = arguments.path.resolve()
    sources = user_sources(path, arguments.flags)
    name = arguments.name or re.sub(r"[^\w.+-]+", "-", (path if path.is_dir() else path.parent).name).strip(".+-")
    with open_compiler(arguments) as compiler:
        builder = Builder(compiler, Corpus(compiler.name, arguments.corpus), arguments.jobs, arguments.functions)
        suite = builder.add(name, arguments.split, sources)
    for error in suite.failures.values():
        print(error, file=sys.stderr)
    print(f"{name}: {len(suite.entries)} files with code in the {suite.split} split; {len(suite.failures)} failed")
    return 0 if suite.entries else 1


def list_suites(arguments: argparse.Namespace) -> None:
    """Show the suites that are built."""
    from rlcompopt.corpus.store import Corpus

    corpus = Corpus(open_compiler(arguments).name, arguments.corpus)
    suites = sorted(corpus.suites(), key=lambda suite: (_SPLITS.index(suite.split), suite.name))
    print(f"{corpus.folder}: " + (f"{len(suites)} suites" if suites else "empty; run `rlcompopt corpus build`"))
    row = "{:<28}{:<12}{:>9}{:>14}{:>12}{:>8}  {}".format
    if suites:
        print(row("suite", "split", "programs", "instructions", "duplicates", "failed", "").rstrip())
    for suite in suites:
        counts = len(suite.entries), sum(entry.instructions for entry in suite.entries), suite.duplicates
        print(
            row(suite.name, suite.split, *counts, len(suite.failures), "" if suite.complete else "unfinished").rstrip()
        )


def register(commands: argparse._SubParsersAction) -> None:
    summary = "Build, extend and list sets of programs."
    actions = commands.add_parser("corpus", help=summary, description=summary).add_subparsers(required=True)
    building, adding = add_command(actions, "build", build), add_command(actions, "add", add)
    building.add_argument("--split", action="append", choices=_SPLITS, help="only this split (may be repeated)")
    building.add_argument("--project", action="append", default=[], help="only this project (may be repeated)")
    building.add_argument("--generated", type=at_least(0), default=100, help="programs per generator (default: 100)")
    adding.add_argument("path", type=Path)
    adding.add_argument("--name", help="of the project (default: the folder's)")
    adding.add_argument("--split", choices=_SPLITS, default="train")
    for parser in (building, adding):
        parser.add_argument("--functions", type=at_least(0), default=600, help="extracts per project (default: 600)")
        add_jobs(parser)
    for parser in (building, adding, add_command(actions, "list", list_suites)):
        add_compiler(parser)
