"""clang's response files (@FILE). Every run of rlcompopt-cc imports this, so it defers its own imports."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from contextlib import ExitStack

# Linux limits one argument to 128 KiB, and all of them with the environment to at least that.
_MAX_COMMAND_LINE_BYTES = 64 << 10


def split_arguments(text: str) -> list[str]:
    """Unlike a shell, clang honours a backslash between single quotes too, and drops an empty argument."""
    import re

    arguments, characters, quote = [], list[str](), ""
    for piece in re.findall(r"\\.|.", text, re.DOTALL):
        if piece == quote or (not quote and piece in ("'", '"')):
            quote = "" if quote else piece
        elif not quote and piece in (" ", "\t", "\r", "\n"):
            arguments.append("".join(characters))
            characters = []
        else:
            characters.append(piece[-1])
    return [argument for argument in (*arguments, "".join(characters)) if argument]


def expand_arguments(arguments: Sequence[str], parents: tuple[str, ...] = ()) -> tuple[list[str], bool]:
    """Return `arguments` with response files expanded, and whether that drained a pipe.

    A response file that is unreadable, or is among its own `parents`, stays for clang to report.
    """
    expanded, drained_pipe = [], False
    for argument in arguments:
        if argument[:1] != "@" or argument in parents:
            expanded.append(argument)
            continue
        try:
            with open(argument[1:], "rb") as file:  # noqa: PTH123
                text = os.fsdecode(file.read().removeprefix(b"\xef\xbb\xbf"))
                drained_pipe |= not file.seekable()
        except OSError:
            expanded.append(argument)
            continue
        nested, nested_drained_pipe = expand_arguments(split_arguments(text), (*parents, argument))
        expanded += nested
        drained_pipe |= nested_drained_pipe
    return expanded, drained_pipe


def fit_command_line(arguments: Sequence[str], stack: ExitStack) -> tuple[list[str], list[int]]:
    """Return equivalent arguments within the kernel's limits, and the descriptors that clang must inherit.

    The descriptors are of response files that have no name, and close with `stack`.
    """
    if sum(len(os.fsencode(argument)) + 1 for argument in arguments) <= _MAX_COMMAND_LINE_BYTES:
        return [*arguments], []
    import re
    import tempfile
    from itertools import groupby

    fitted, descriptors = list[str](), []
    for is_nonempty, group in groupby(arguments, bool):
        if not is_nonempty:  # a response file cannot hold an empty argument
            fitted += group
            continue
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.writelines(b'"%b"\n' % re.sub(rb'["\\]', rb"\\\g<0>", os.fsencode(argument)) for argument in group)
        file.flush()
        fitted.append(f"@/proc/self/fd/{file.fileno()}")
        descriptors.append(file.fileno())
    return fitted, descriptors
