"""rlcompopt validate."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlcompopt.cli.common import add_command, add_jobs, at_least, open_compiler
from rlcompopt.errors import InputError

if TYPE_CHECKING:
    from rlcompopt.compilers.base import Compiler
    from rlcompopt.validation.bench import Settings
    from rlcompopt.validation.subjects import Subject

_MOST_CASES, _MOST_SECONDS = 1_000_000, 86_400
# The options that a replay repeats, with their defaults.
_REPEATED = {
    "compiler": None,
    "command": "{}",
    "link_flags": "",
    "run_seconds": None,
    "time_limit": 120,
    "policy": "default",
    "budget": 8,
    "level": "Oz",
}


def _settings(compiler: Compiler, arguments: argparse.Namespace) -> Settings:
    from rlcompopt.compilers.llvm.frontend import check_flags
    from rlcompopt.validation.bench import EXECUTABLE, Settings

    if arguments.command != EXECUTABLE and not arguments.files:
        raise InputError("--run is for your own program; name its files")
    if EXECUTABLE not in arguments.command:
        raise InputError(f"--run must hold {EXECUTABLE}, which stands for the program that was built")
    if arguments.run_seconds is not None and not 0 < arguments.run_seconds <= _MOST_SECONDS:
        raise InputError(f"--run-seconds must be above 0 and at most {_MOST_SECONDS}")
    check_flags(arguments.flags)
    has_level_or_target = any(flag.startswith(("-O", "-target", "--target")) for flag in arguments.flags)
    if compiler.name != "llvm" and (has_level_or_target or arguments.level != "Oz"):
        raise InputError(f"on {compiler.name}, validate takes neither -O, --level nor a target")
    try:
        link_flags = shlex.split(arguments.link_flags)
    except ValueError as error:
        raise InputError(f"--link-flags: {error}") from None
    level = f"-{arguments.level}"
    return Settings(tuple(arguments.flags), tuple(link_flags), arguments.command, arguments.run_seconds, level)


def _subjects(arguments: argparse.Namespace) -> list[Subject]:
    from rlcompopt.validation.hazards import select_hazards
    from rlcompopt.validation.subjects import csmith_programs, users_program

    subjects = [users_program(arguments.files)] if arguments.files else []
    if arguments.hazards is not None or not (subjects or arguments.csmith):
        names = (arguments.hazards or "").replace(",", " ").split()
        subjects += select_hazards(names, include_guarantees=not (arguments.random or arguments.passes))
    if (len(subjects) + arguments.csmith) * (arguments.random or 1) > _MOST_CASES:
        raise InputError(f"a run takes at most {_MOST_CASES:,} cases; split it by --seed")
    return subjects + csmith_programs(arguments.seed, arguments.csmith)


def _builds(compiler: Compiler, subject: Subject, arguments: argparse.Namespace) -> list[tuple[str, ...]]:
    from rlcompopt.validation.methods import parse_build, random_sequences, spell_build
    from rlcompopt.validation.records import OPTIMISER

    if arguments.random:
        return [
            (",".join(each),) for each in random_sequences(compiler, subject.name, arguments.random, arguments.seed)
        ]
    if arguments.passes:
        return [spell_build(parse_build(compiler, arguments.passes, subject.source_count))]
    return [(OPTIMISER,)]


def _replay(subject: Subject, passes: Sequence[str], arguments: argparse.Namespace) -> str:
    from rlcompopt.validation.records import OPTIMISER

    changed = {name: getattr(arguments, name) for name in _REPEATED if getattr(arguments, name) != _REPEATED[name]}
    if subject.is_ours:
        changed.pop("command", None)
    words = [f"--{name.replace('command', 'run').replace('_', '-')}={value}" for name, value in changed.items()]
    words += ["--unsafe-passes"] if arguments.unsafe_passes else []
    words += [f"--passes={text}" for text in passes if text != OPTIMISER]
    words += ["--", *arguments.flags] if arguments.flags else []
    return shlex.join(["rlcompopt", "validate", *subject.words, *words])


def validate(arguments: argparse.Namespace) -> int:
    """Build programs with clang -Oz and our way, run both, and compare."""
    import msgspec

    from rlcompopt.validation.campaign import Campaign
    from rlcompopt.validation.methods import Optimiser
    from rlcompopt.validation.report import Report

    with open_compiler(arguments) as compiler:
        settings, subjects = _settings(compiler, arguments), {each.name: each for each in _subjects(arguments)}
        asked = {subject: _builds(compiler, subject, arguments) for subject in subjects.values()}
        is_given = arguments.random or arguments.passes
        optimiser = None if is_given else Optimiser(compiler, arguments.policy, arguments.budget)
        cases = Campaign(compiler, settings, optimiser).run(asked, arguments.journal, arguments.jobs)
    report = Report.of(cases, lambda program, passes: _replay(subjects[program], passes, arguments))
    print(msgspec.json.encode(report).decode() if arguments.json else "\n".join(report.lines()))
    return 0 if report.passed else 1


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "validate", validate)
    parser.epilog = "Arguments after -- are flags for clang: main.c util.c --run '{} input.txt' -- -Iinclude"
    programs = parser.add_argument_group("programs (default: --hazards)")
    programs.add_argument("files", nargs="*", type=Path, metavar="FILE", help="one program's sources, .o, .a and .so")
    programs.add_argument("--hazards", nargs="?", const="", metavar="NAMES", help="the shipped hazard programs")
    programs.add_argument("--csmith", type=at_least(0), default=0, metavar="N", help="generate this many programs")
    programs.add_argument("--run", dest="command", help="a shell command, in which {} is your program (default: {})")
    programs.add_argument("--link-flags", metavar="FLAGS", help="for linking only: --link-flags='-Llib -lz'")
    programs.add_argument(
        "--run-seconds", type=float, metavar="S", help="for the baseline (default: 60, and 2 for csmith programs)"
    )
    programs.add_argument("--level", choices=("Oz", "Os"), help="the optimization level of both builds (default: Oz)")
    ours = parser.add_argument_group("our build (default: what `optimize` writes)")
    method = ours.add_mutually_exclusive_group()
    method.add_argument("--passes", action="append", help="names with commas, or a plan; once, or once for each source")
    method.add_argument("--random", type=at_least(1), metavar="N", help="this many random sequences for each program")
    ours.add_argument("--policy", help="a run or checkpoint (default: the shipped one)")
    ours.add_argument("--budget", type=at_least(1), help="candidates to compile (default: 8)")
    ours.add_argument("--compiler", help="llvm (default) or compilergym")
    ours.add_argument("--unsafe-passes", action="store_true", help="allow passes that can change behaviour")
    ours.add_argument("--time-limit", type=at_least(1), help="processor seconds for one sequence (default: 120)")
    parser.add_argument("--seed", type=at_least(0), default=0, help="of the sequences, and the first csmith program")
    parser.add_argument("--journal", type=Path, help="keep each verdict in this file, and go on from what it holds")
    parser.add_argument("--json", action="store_true")
    add_jobs(parser)
    parser.set_defaults(**_REPEATED)
