"""The errors a user can cause or meet. The command line prints these without a traceback."""

from collections.abc import Collection


def as_text(name: object) -> str:
    """A file's name is bytes. Those that are not UTF-8 are spelled out, or it could be neither printed nor stored."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def one_line(name: object) -> str:
    """For a terminal, where a newline or an escape in a name would pass for our own output."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in as_text(name))


class RlcompoptError(Exception):
    """Base of every error whose message is written for the user."""

    def __str__(self) -> str:
        return as_text(super().__str__())


class InputError(RlcompoptError, ValueError):
    """A file, name or option cannot be used."""


class ToolchainError(RlcompoptError):
    """A toolchain or download is missing and could not be installed."""


class MissingExtraError(RlcompoptError, ImportError):
    """A feature needs the `train` extra, which is not installed or cannot work in this environment."""


class CompilerFailure(RlcompoptError):
    """The compiler crashed, passed a limit or refused its own output. Its state is lost."""


def require_choice(what: str, value: str, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`; otherwise say what could have been meant."""
    if value in choices:
        return value
    import difflib

    hints = list(choices) if len(choices) <= 12 else difflib.get_close_matches(str(value), list(choices))
    raise InputError(f"unknown {what} {value!r}" + (f"; try {', '.join(hints)}" if hints else ""))


def require_positive(what: str, value: int) -> int:
    if value < 1:
        raise InputError(f"{what} must be at least 1, not {value}")
    return value
