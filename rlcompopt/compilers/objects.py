"""Sizes and symbols of an object file, whichever its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from rlcompopt.compilers import elf, wasm
from rlcompopt.errors import InputError


@contextmanager
def _format(data: bytes) -> Iterator[ModuleType]:
    if not is_measurable(data):
        raise InputError("only ELF and WebAssembly targets can be measured in bytes")
    try:
        yield elf if data.startswith(elf.MAGIC) else wasm
    except (ValueError, IndexError, OverflowError) as error:
        raise InputError(f"an object is cut short or damaged: {error}") from None


def is_measurable(data: bytes) -> bool:
    return data.startswith((elf.MAGIC, wasm.MAGIC))


def object_size(data: bytes) -> int:
    with _format(data) as reader:
        return reader.object_size(data)


def symbols(data: bytes) -> elf.Symbols:
    with _format(data) as reader:
        return reader.symbols(data)


def are_equivalent(first: bytes, second: bytes) -> bool:
    """Whether two objects are the same, apart from the numeric suffixes of local ELF symbols."""
    is_elf = first.startswith(elf.MAGIC) and second.startswith(elf.MAGIC)
    return first == second or (is_elf and elf.get_canonical_form(first) == elf.get_canonical_form(second))


def function_sizes(data: bytes, count: int) -> list[int]:
    """For an object of `count` functions that `llvm.staging.group_functions` has prepared."""
    with _format(data) as reader:
        return reader.function_sizes(data, count)
