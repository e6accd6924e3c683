"""rlcompopt toolchain."""

import argparse

from rlcompopt.cli.common import add_command, add_compiler, open_compiler


def toolchain(arguments: argparse.Namespace) -> None:
    """Show what is installed, or print the path of a program such as clang, installing it if need be."""
    from rlcompopt.compilers import COMPILERS, get_compiler

    if arguments.program:
        print(open_compiler(arguments).tool(arguments.program))
        return
    for compiler in map(get_compiler, COMPILERS):
        print(f"{compiler.name}: {compiler.toolchain}, {compiler.location() or 'installs itself on first use'}")


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "toolchain", toolchain)
    parser.add_argument("program", nargs="?", help="clang, clang++, opt, llvm-size, ...")
    add_compiler(parser)
