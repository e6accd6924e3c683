"""rlcompopt coreset, rlcompopt label."""

import argparse
from pathlib import Path

from rlcompopt.cli.common import add_command, add_programs, at_least, chosen_programs, open_compiler
from rlcompopt.cli.shards import Sharded, add_sharding, changed
from rlcompopt.errors import InputError


def _mine(arguments: argparse.Namespace) -> None:
    from dataclasses import fields, replace

    from rlcompopt.search.coreset import load_coreset
    from rlcompopt.search.mining import Settings, mine
    from rlcompopt.storage import holding, write_json

    output = arguments.output
    if output.suffix.lower() == ".txt":
        raise InputError(f"{output}: a coreset is JSON, and .txt names the paper's format; end the name in .json")
    if output.exists():
        raise InputError(f"{output} exists; choose another output, or delete it")
    settings = Settings(**{field.name: getattr(arguments, field.name) for field in fields(Settings)})
    if arguments.shard:
        index, count = arguments.shard
        settings = replace(settings, seed=settings.seed * count + index)
    with holding(output), open_compiler(arguments) as compiler:
        start = [sequence for name in arguments.start for sequence in load_coreset(name, compiler).sequences]
        items, objective = chosen_programs(compiler, arguments), compiler.check_objective(arguments.objective)
        mined = mine(compiler, items, objective, settings, output.with_suffix(".search.jsonl"), start, arguments.jobs)
        write_json(output, mined)
    print(f"{output}: {len(mined.sequences)} sequences")


def _select_from_shards(arguments: argparse.Namespace, parts: list[Path]) -> None:
    """Every shard's sequences are scored on all the programs, and the coreset is chosen among them."""
    _mine(changed(arguments, start=list(map(str, parts)), random=0, generations=0, prune=False))


def coreset(arguments: argparse.Namespace) -> int | None:
    """Mine a coreset of pass sequences. Run it again to go on after a kill."""
    return Sharded(_mine, _select_from_shards, Path.exists, merge_is_costly=True).run(arguments)


def _label(arguments: argparse.Namespace, parts: list[Path] | None = None) -> int:
    from rlcompopt.search.coreset import load_coreset
    from rlcompopt.search.labels import label_programs, merge_labels

    with open_compiler(arguments) as compiler:
        mined, items = load_coreset(arguments.coreset, compiler), chosen_programs(compiler, arguments)
        if parts:
            tally = merge_labels(mined, items, parts, arguments.output)
        else:
            tally = label_programs(compiler, mined, items, arguments.output, arguments.jobs)
    failed = f"{tally.failed_programs} programs and {tally.failed_sequences} sequences failed"
    print(f"{arguments.output}: {tally.programs} programs; {failed}")
    return int(tally.failed_programs == tally.programs)


def label(arguments: argparse.Namespace) -> int | None:
    """Run every sequence of a coreset on every program. Run it again to go on after a kill."""
    return Sharded(_label, _label).run(arguments)


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "coreset", coreset)
    parser.add_argument("-o", "--output", type=Path, default=Path("outputs/coreset.json"))
    add_programs(parser, "train", count=256)
    parser.set_defaults(min_instructions=100, max_instructions=3000, time_limit=10)
    parser.add_argument("--objective", help="bytes or instructions (default: the compiler's)")
    for name, lowest, default, meaning in (
        ("size", 1, 32, "sequences to keep"),
        ("budget", 1, 8, "how many of them a user will run on one program"),
        ("max-length", 1, 48, "passes in a sequence"),
        ("random", 0, 162, "random sequences to start from"),
        ("generations", 0, 40, "rounds of evolution"),
        ("children", 1, 162, "candidates in a generation"),
        ("specialists", 0, 0, "instead of evolving, find one sequence for each of this many kinds of program"),
    ):
        parser.add_argument(f"--{name}", type=at_least(lowest), default=default, help=f"{meaning} (default: {default})")
    parser.add_argument("--start", action="append", default=[], help="evolve from this coreset too")
    parser.add_argument(
        "--module-stage",
        type=lambda text: tuple(text.split(",")),
        default=(),
        metavar="PASSES",
        help="mine sequences for single functions, as these passes leave them",
    )
    parser.add_argument("--no-prune", dest="prune", action="store_false", help="keep passes that add nothing")
    add_sharding(parser)

    parser = add_command(commands, "label", label)
    parser.add_argument("-o", "--output", type=Path, default=Path("outputs/labels.jsonl"))
    parser.add_argument("--coreset", default="default", help="a coreset file (default: the shipped one)")
    add_programs(parser, "train,validation")
    add_sharding(parser)
