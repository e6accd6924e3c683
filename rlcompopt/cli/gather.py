"""rlcompopt gather."""

import argparse
from pathlib import Path

from rlcompopt.cli.common import add_command


def gather(arguments: argparse.Namespace) -> int:
    """Make a table of the runs under some folders, with the mean and standard deviation over seeds."""
    import msgspec

    from rlcompopt.training import table

    found = table.gather(arguments.folders, arguments.metric)
    print(msgspec.json.encode(found).decode() if arguments.json else table.as_markdown(found))
    return int(bool(found.unfinished))


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "gather", gather)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="a sweep, or any folder with runs")
    parser.add_argument("--metric", action="append", default=[], help="a column (default: the gains over -Oz)")
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
