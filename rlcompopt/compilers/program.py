"""A program as compilers take it: bitcode, and how to generate code for it."""

import codecs
from pathlib import Path

import msgspec
import xxhash

from rlcompopt.errors import InputError
from rlcompopt.storage import require_file

C_SUFFIXES = (".c", ".i")
CXX_SUFFIXES = (".cc", ".cp", ".cpp", ".cxx", ".c++", ".ii")
IR_SUFFIXES = (".ll", ".bc")
MAX_INPUT_BYTES = 256 << 20

Passes = tuple[str, ...]


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    """The code generator's settings that the IR does not carry."""

    triple: str = ""
    cpu: str = ""
    features: str = ""
    abi: str = ""
    pic: bool = True
    code_model: str = ""
    # Set where the flags hold more than the C API can be told, such as -fdata-sections: clang then measures.
    needs_clang: bool = False
    # Set by -fomit-frame-pointer, which leaves no trace in the IR where it is the default.
    omit_frame_pointer: bool = False


class Program(msgspec.Struct, frozen=True):
    name: str
    bitcode: bytes
    target: Target = Target()
    flags: tuple[str, ...] = ()
    # What clang was told, and what the program is set against.
    level: str = "-Oz"
    # Where relative paths in the flags start.
    directory: Path | None = None

    @property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.bitcode)

    def __repr__(self) -> str:
        return f"Program({self.name!r})"


class Function(msgspec.Struct, frozen=True):
    """A function with a body."""

    name: str
    instructions: int
    # Of its instructions and their operands' kinds: the same for a copy under other names.
    fingerprint: int


def language_of(path: Path) -> str | None:
    """ "c", "c++" or "ir" by the file's suffix, and None for any other file."""
    suffix = path.suffix.lower()
    if path.suffix == ".C" or suffix in CXX_SUFFIXES:
        return "c++"
    return "c" if suffix in C_SUFFIXES else "ir" if suffix in IR_SUFFIXES else None


def check_input(path: Path) -> str:
    """Return the language of a file that can be a program."""
    require_file(path, MAX_INPUT_BYTES)
    language = language_of(path)
    if language is None:
        raise InputError(f"{path}: not a C, C++, .ll or .bc file, to judge by its suffix")
    try:
        with path.open("rb") as file:
            start = next(filter(bytes.strip, iter(lambda: file.read(1 << 16), b"")), None)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if start is None:
        raise InputError(f"{path}: the file is empty")
    if language == "ir" and start.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path}: LLVM reads no IR that starts with a byte order mark; save it as plain UTF-8")
    return language
