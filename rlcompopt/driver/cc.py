"""rlcompopt-cc and rlcompopt-c++: clang, with smaller objects in size builds.

Every compile pays for the imports here, so what only size builds need is in cc_compile.py.
"""

import os
import signal
import sys
from contextlib import ExitStack

from rlcompopt.compilers.llvm.definition import tool
from rlcompopt.compilers.response_files import expand_arguments, fit_command_line
from rlcompopt.driver.cc_linker import choose_linker_flags
from rlcompopt.errors import RlcompoptError

_DRIVER_NAMES = {"cc": "clang", "c++": "clang++"}


def _read_caller_environment() -> dict[bytes, bytes]:
    """The environment at exec. In the C locale, Python has since set LC_CTYPE in `os.environ`."""
    with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
        return dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)


def _exec_tool(command: list[str], environment: dict[bytes, bytes]) -> int:
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execve(command[0], command, environment)


def _run_driver(clang: str, arguments: list[str], environment: dict[bytes, bytes], stack: ExitStack) -> int:
    flags, drained_pipe = expand_arguments(arguments)
    if drained_pipe:
        arguments, descriptors = fit_command_line(flags, stack)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
    if flags == ["--rlcompopt-fingerprint"]:
        from rlcompopt.driver.cc_identity import compute_fingerprint

        print(compute_fingerprint(clang))
        return 0
    if flags and flags[0].startswith("-cc1"):
        return _exec_tool([clang, *arguments], environment)
    if "--version" in flags:
        from rlcompopt.driver.cc_identity import print_version

        return print_version([clang, *arguments], environment)
    command = [clang, *choose_linker_flags(clang, flags, environment), *arguments]
    # A configuration file may hold the level.
    if "-###" not in flags and any(flag in ("-Oz", "-Os") or flag.startswith("--config") for flag in flags):
        from rlcompopt.driver.cc_compile import SizeBuild

        if (status := SizeBuild(command, flags, environment).run()) is not None:
            return status
    return _exec_tool(command, environment)


def main(command: str, arguments: list[str]) -> int:
    """Run rlcompopt-`command`. The launcher in bin/ calls this, in isolated mode."""
    # As clang would have them, in place of Python's.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The server, its workers and the installer inherit `os.environ`. clang gets the caller's environment.
    for variable in [variable for variable in os.environ if variable.startswith("PYTHON")]:
        del os.environ[variable]
    os.environ["PYTHONNOUSERSITE"] = "1"
    try:
        environment = _read_caller_environment()
        if command not in _DRIVER_NAMES:
            return _exec_tool([str(tool(command)), *arguments], environment)
        with ExitStack() as stack:
            return _run_driver(str(tool(_DRIVER_NAMES[command])), arguments, environment, stack)
    except (RlcompoptError, OSError) as error:
        print(f"rlcompopt-{command}: error: {error}", file=sys.stderr)
        return 1
