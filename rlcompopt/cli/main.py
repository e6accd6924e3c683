"""The rlcompopt command."""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from rlcompopt.cli import (
    corpus,
    evaluate,
    gather,
    heads,
    online,
    optimize,
    replay,
    savings,
    search,
    toolchain,
    train,
    validate,
)
from rlcompopt.cli.common import ABORT_STATUSES, BROKEN_PIPE, INTERRUPTED, is_output_closed, leave_at_once
from rlcompopt.errors import RlcompoptError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rlcompopt", description="Learned LLVM pass ordering. Arguments after -- are flags for clang."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    compiling = (optimize, savings, validate, replay, toolchain)
    for module in (*compiling, evaluate, corpus, search, train, heads, online, gather):
        module.register(commands)
    return parser


def _print_error(message: str) -> None:
    with suppress(BrokenPipeError):
        print(f"rlcompopt: {message}", file=sys.stderr)


def guarded(command: Callable[[], int | None]) -> int:
    """Run a command, and turn what a user can cause into a message and an exit status."""
    try:
        try:
            return command() or 0
        finally:
            # Otherwise a write error would surface at interpreter exit, where it cannot be handled.
            print(end="", flush=True)
    except (RlcompoptError, OSError) as error:
        if isinstance(error, BrokenPipeError) and is_output_closed():
            return BROKEN_PIPE
        _print_error(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        _print_error("interrupted")
        return INTERRUPTED


def _run_command(words: list[str]) -> int | None:
    split = words.index("--") if "--" in words else len(words)
    arguments = _parser().parse_args(words[:split])
    arguments.flags = words[split + 1 :]
    return arguments.run(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    status = guarded(lambda: _run_command(list(sys.argv[1:] if argv is None else argv)))
    if status in ABORT_STATUSES and argv is None:
        leave_at_once(status)
    return status
