"""rlcompopt savings."""

import argparse
from pathlib import Path

from rlcompopt.cli.common import add_command
from rlcompopt.errors import as_text, one_line

_NO_RECORD_REASON = "not compiled by rlcompopt-cc at -Oz or -Os, or changed since"
_NO_GAIN_REASON = "the search found no smaller object that passes the checks"


def savings(arguments: argparse.Namespace) -> None:
    """Sum up what rlcompopt-cc saved on the objects of a build, and say why any was left to clang."""
    import json

    from rlcompopt.driver.savings import savings

    found = savings(arguments.paths)
    ours = [saving for saving in found.values() if saving and not saving.skip_reason]
    size, baseline = sum(saving.bytes for saving in ours), sum(saving.baseline_bytes for saving in ours)
    replayed, others = sum(saving.replayed for saving in ours), len(found) - len(ours)
    reasons = {
        file: (saving.skip_reason or _NO_GAIN_REASON) if saving else _NO_RECORD_REASON
        for file, saving in found.items()
        if not saving or saving.bytes == saving.baseline_bytes
    }
    if arguments.json:
        totals = {"bytes": size, "baseline_bytes": baseline, "objects": len(ours), "replayed": replayed}
        left_to_clang = [{"file": as_text(file), "reason": reason} for file, reason in reasons.items()]
        print(json.dumps(totals | {"other_objects": others, "left_to_clang": left_to_clang}))
        return
    print(f"{len(ours)} objects, {replayed} of them from a tuning file: {size} bytes; clang gives {baseline}")
    print(f"{baseline - size} saved ({(baseline - size) / max(1, baseline):.2%})")
    if others:
        print(f"{others} other objects were left to clang, or not made by rlcompopt-cc")
    for file, reason in reasons.items():
        print(one_line(f"{file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file}: {reason}"))


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "savings", savings)
    parser.add_argument(
        "paths", nargs="*", type=Path, default=[Path()], metavar="PATH", help="build directories, objects or archives"
    )
    parser.add_argument("--json", action="store_true")
