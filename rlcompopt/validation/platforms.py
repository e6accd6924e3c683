"""How a program is linked and started: on Linux, natively or under qemu-user, or on an emulated Arm board."""

import platform
import shutil
from typing import NamedTuple

from rlcompopt.compilers.base import Compiler
from rlcompopt.errors import ToolchainError


class NoBaseline(Exception):
    """There is nothing to compare with."""


class Board(NamedTuple):
    """A machine of qemu-system-arm."""

    machine: str
    cpu: str
    triple: str

    @property
    def compile_flags(self) -> tuple[str, ...]:
        return f"--target={self.triple}", "-mfloat-abi=soft", "-ffreestanding"


class Platform(NamedTuple):
    link_flags: tuple[str, ...] = ()
    # The words of the command that precede the executable's path.
    emulator: tuple[str, ...] = ()


def _require_emulator(name: str, triple: str, package: str) -> str:
    if not shutil.which(name):
        raise NoBaseline(f"programs for {triple} run under {name}, which is not on PATH; install {package}")
    return name


def get_linux_platform(triple: str) -> Platform:
    if triple and "linux" not in triple:
        raise ToolchainError(f"only programs for Linux can be run, and the target is {triple}")
    machine = triple.partition("-")[0] or platform.machine()
    if machine == platform.machine():
        return Platform()
    # With a static link, the emulator needs none of the target's libraries.
    return Platform(("-static",), (_require_emulator(f"qemu-{machine}", triple, "qemu-user"),))


def get_board_platform(compiler: Compiler, board: Board) -> Platform:
    if compiler.name != "llvm":
        raise NoBaseline(f"the compiler {compiler.name} does not build programs for {board.triple}")
    emulator = _require_emulator("qemu-system-arm", board.triple, "qemu-system-arm")
    try:
        linker = compiler.tool("ld.lld")
    except ToolchainError as error:
        raise NoBaseline(str(error)) from None
    options = ("-nodefaults", "-display", "none", "-nic", "none", "-semihosting", "-kernel")
    return Platform(("-nostdlib", f"--ld-path={linker}"), (emulator, "-M", board.machine, "-cpu", board.cpu, *options))
