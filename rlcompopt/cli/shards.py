"""Cut a batch command into shards of its programs, run those anywhere or as a Slurm array, and merge them."""

import argparse
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rlcompopt.cli.common import Handler, at_least
from rlcompopt.errors import InputError, RlcompoptError, as_text
from rlcompopt.extras import require_train_extra

# Options that may differ between the shards and the merge.
_FREE = ("run", "shard", "merge", "array", "slurm", "jobs", "json", "device", "output")


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError("must be I/N, with I from 0 to N - 1")
    return int(match[1]), int(match[2])


def add_sharding(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--shard", type=_shard, metavar="I/N", help="do only part I of N, into OUTPUT.shards/")
    mode.add_argument("--merge", type=at_least(1), metavar="N", help="join the N shards of this same command")
    mode.add_argument("--array", type=at_least(1), metavar="N", help="run N shards as a Slurm array, and merge them")
    parser.add_argument(
        "--slurm", action="append", default=[], metavar="KEY=VALUE", help="for --array, such as partition=cpu"
    )


def digest_of(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


def _launcher_option(text: str) -> str:
    """Hydra would read Slurm's "a,b" as a sweep, and cannot read its "node[1-4]" or "a&b" at all."""
    key, _, value = text.partition("=")
    is_slurms_own = key in ("partition", "constraint", "exclude", "gres", "comment") and value[:1] not in "'\""
    return f"hydra.launcher.{key}='{value}'" if is_slurms_own and value != "null" else f"hydra.launcher.{text}"


def changed(arguments: argparse.Namespace, **changes: Any) -> argparse.Namespace:
    return argparse.Namespace(**vars(arguments) | changes)


@dataclass(frozen=True)
class Sharded:
    """`work` is the command, which reads `shard` through `chosen_programs`. `merge` gets the shards' outputs."""

    work: Handler
    merge: Callable[[argparse.Namespace, list[Path]], int | None]
    # Whether a shard's output is whole. Without it, a shard is always run again and sees to that itself.
    finished: Callable[[Path], bool] | None = None
    merge_is_costly: bool = False
    # A file whose contents must be the same for every shard and for the merge.
    depends_on: Callable[[argparse.Namespace], Path] | None = None

    def run(self, arguments: argparse.Namespace) -> int | None:
        if arguments.slurm and not arguments.array:
            raise InputError("--slurm goes with --array")
        if arguments.array:
            require_train_extra("--array")
        count = arguments.shard[1] if arguments.shard else arguments.merge or arguments.array
        if not count:
            return self.work(arguments)
        if not arguments.output:
            raise InputError("shards need an output: add -o")
        output = arguments.output.resolve()
        folder = output.with_name(f"{output.name}.shards")
        parts = [folder / f"{index}{output.suffix}" for index in range(count)]
        if arguments.merge and (missing := [index for index, part in enumerate(parts) if not self._is_there(part)]):
            raise InputError(f"{folder} lacks the shards {missing} of {count}")
        options = {key: as_text(value) for key, value in vars(arguments).items() if key not in _FREE}
        if self.depends_on:
            file = self.depends_on(arguments)
            options[f"contents of {file.name}"] = digest_of(file)
        _hold_to_one_command(folder, options | {"shards": str(count)})
        if arguments.array:
            return self._on_slurm(arguments, folder, count)
        if arguments.merge:
            return self.merge(arguments, parts)
        part = parts[arguments.shard[0]]
        return 0 if self.finished and self.finished(part) else self.work(changed(arguments, output=part))

    def _is_there(self, part: Path) -> bool:
        return self.finished(part) if self.finished else part.exists()

    def _on_slurm(self, arguments: argparse.Namespace, folder: Path, count: int) -> int | None:
        from rlcompopt.cli.launch import launch

        launcher = ["hydra/launcher=submitit_slurm", *map(_launcher_option, arguments.slurm)]
        plain = changed(arguments, array=None, slurm=[])
        shards = [partial(self.run, changed(plain, shard=(index, count))) for index in range(count)]
        merge = partial(self.run, changed(plain, merge=count))
        # A shard whose programs all failed has a result all the same, so it is the merge that judges.
        statuses = launch(shards, folder, launcher)
        try:
            if not self.merge_is_costly:
                return merge()
            if launch([merge], folder, launcher) != [0]:
                raise RlcompoptError("the merge failed")
        except RlcompoptError as error:
            raise RlcompoptError(
                f"{error}; the shards ended with {statuses}, and {folder}/.submitit has logs"
            ) from None
        print(arguments.output)
        return 0


def _hold_to_one_command(folder: Path, options: dict[str, str]) -> None:
    """Shards of different commands must never be merged, or taken for each other."""
    from filelock import FileLock

    from rlcompopt.search.records import Command
    from rlcompopt.storage import read_json, write_json

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not (folder / "command.json").exists():
            write_json(folder / "command.json", Command(options=options))
    found = read_json(folder / "command.json", Command).options
    if differing := sorted(key for key in found | options if found.get(key) != options.get(key)):
        raise InputError(f"{folder} is from a command with other {', '.join(differing)}; choose another output")
