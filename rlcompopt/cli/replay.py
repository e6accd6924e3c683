"""rlcompopt replay."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from rlcompopt.cli.common import add_command, add_compiler, open_compiler
from rlcompopt.errors import InputError

if TYPE_CHECKING:
    from rlcompopt.compilers.session import Session


def _contents(session: Session, suffix: str) -> bytes:
    """The session's program as the contents of a .ll, .bc or .o file."""
    if suffix.lower() == ".ll":
        return session.observe("ir").encode()
    return session.observe("bitcode") if suffix.lower() == ".bc" else session.generate_code()


def replay(arguments: argparse.Namespace) -> None:
    """Apply passes to a program and print the size, as an episode or `optimize` reached it."""
    import json

    from rlcompopt.compilers.llvm.stages import carry_out, parse_pipeline
    from rlcompopt.corpus.selection import select
    from rlcompopt.driver.optimize import as_written, check_output
    from rlcompopt.storage import write_atomic

    if arguments.output:
        check_output(Path(arguments.directory or "", arguments.program), arguments.output)
    with open_compiler(arguments) as compiler:
        objective = compiler.check_objective(arguments.objective)
        pipeline = as_written(parse_pipeline(compiler, arguments.passes), arguments.output)
        if arguments.directory:
            program = compiler.read(Path(arguments.program), arguments.flags, arguments.directory)
        else:
            item, *others = select(compiler, arguments.program, arguments.corpus, arguments.flags)
            if others:
                raise InputError(f"{arguments.program} names {1 + len(others)} programs, and replay takes one")
            program = item.load()
        with compiler.loaded(program) as session:
            carry_out(session, pipeline)
            size = session.measure(objective)
            if arguments.output:
                write_atomic(arguments.output, _contents(session, arguments.output.suffix))
    print(json.dumps({"objective": objective, "size": size}) if arguments.json else f"{size} {objective}")


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "replay", replay)
    parser.add_argument("program", help="a file or a URI")
    parser.add_argument("--passes", default="", help="names with commas, or a plan as `optimize --json` gives it")
    parser.add_argument("--objective", help="bytes or instructions (default: the compiler's)")
    parser.add_argument("-o", "--output", type=Path, help="write the result: .o, .bc or .ll")
    parser.add_argument("--directory", type=Path, help="compile the file in this folder")
    parser.add_argument("--json", action="store_true")
    add_compiler(parser)
