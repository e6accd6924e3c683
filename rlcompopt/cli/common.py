"""Options that several commands share."""

from __future__ import annotations

import argparse
import os
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from select import POLLERR, POLLHUP, poll
from typing import TYPE_CHECKING

from rlcompopt.errors import InputError

if TYPE_CHECKING:
    from rlcompopt.compilers.base import Compiler
    from rlcompopt.corpus.selection import Item

Handler = Callable[[argparse.Namespace], int | None]

# The exit statuses that a shell reports for SIGINT and SIGPIPE.
INTERRUPTED, BROKEN_PIPE = 130, 141
ABORT_STATUSES = (INTERRUPTED, BROKEN_PIPE)


def add_command(commands: argparse._SubParsersAction, name: str, run: Handler) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def is_output_closed() -> bool:
    """Whether stdout or stderr is a pipe or socket whose reader has closed it."""
    poller = poll()
    for descriptor in (1, 2):
        poller.register(descriptor, 0)
    return any(events & (POLLERR | POLLHUP) for _, events in poller.poll(0))


def leave_at_once(status: int) -> None:
    """Python would first wait for every thread to finish its program. Workers and clang end with this process."""
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


def at_least(lowest: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}")
        return int(text)

    return number


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-j", "--jobs", type=at_least(1), help="compilers at once (default: one per core)")


def add_compiler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--compiler", help="llvm (default) or compilergym")
    parser.add_argument("--corpus", type=Path, help="the corpus folder (default: in the cache)")
    parser.add_argument("--unsafe-passes", action="store_true", help="allow passes that can change behaviour")
    parser.add_argument("--time-limit", type=at_least(1), default=120, help="processor seconds for one sequence")


def add_programs(parser: argparse.ArgumentParser, default: str, count: int | None = None) -> None:
    add_compiler(parser)
    add_jobs(parser)
    parser.add_argument(
        "--programs", default=default, help=f"splits, suites, URIs, files or folders, with commas (default: {default})"
    )
    parser.add_argument("--sample", type=at_least(1), default=count, help="use this many, drawn evenly from the suites")
    parser.add_argument("--min-instructions", type=at_least(0), default=0, help="leave out smaller corpus programs")
    parser.add_argument("--max-instructions", type=at_least(1), help="leave out larger corpus programs")
    parser.add_argument("--seed", type=at_least(0), default=0)


def open_compiler(arguments: argparse.Namespace, default: str = "llvm") -> Compiler:
    from rlcompopt.compilers import get_compiler
    from rlcompopt.compilers.workers.client import Limits

    limits = Limits(seconds=arguments.time_limit)
    return get_compiler(arguments.compiler or default, unsafe_passes=arguments.unsafe_passes, limits=limits)


def chosen_programs(compiler: Compiler, arguments: argparse.Namespace) -> list[Item]:
    from rlcompopt.corpus.selection import sample, select

    items = select(compiler, arguments.programs, arguments.corpus, arguments.flags)
    items = sample(items, arguments.sample, arguments.min_instructions, arguments.max_instructions, arguments.seed)
    if not getattr(arguments, "shard", None):
        return items
    index, count = arguments.shard
    if count > len(items):
        raise InputError(f"{len(items)} programs are too few for {count} shards")
    # Shuffled, because the suites come in turn and would fall in step with the shards.
    return random.Random(0).sample(items, len(items))[index::count]
