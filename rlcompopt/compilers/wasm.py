"""The same as `elf` of a WebAssembly object, by the binary format and the tool conventions for linking."""

import io
from collections.abc import Iterator

from rlcompopt.compilers.elf import Symbols

MAGIC = b"\0asm"

_CUSTOM, _IMPORT, _CODE, _DATA = 0, 2, 10, 11
_SYMBOL_TABLE = 8
_FUNCTION_SYMBOL, _DATA_SYMBOL, _SECTION_SYMBOL = 0, 1, 3
_WEAK, _LOCAL, _UNDEFINED, _EXPLICIT_NAME = 1, 2, 16, 64
_FUNCTION, _TABLE, _MEMORY, _GLOBAL, _TAG = range(5)


class _Reader(io.BytesIO):
    def number(self) -> int:
        value, shift, byte = 0, 0, 128
        while byte & 128:
            byte = self.read(1)[0]
            value, shift = value | (byte & 127) << shift, shift + 7
        return value

    def blob(self) -> bytes:
        size = self.number()
        if len(contents := self.read(size)) < size:
            raise ValueError("a section runs past the end")
        return contents

    def text(self) -> str:
        return self.blob().decode(errors="replace")

    def sections(self) -> Iterator[tuple[int, bytes]]:
        while kind := self.read(1):
            yield kind[0], self.blob()


def _contents(data: bytes, kind: int) -> list[bytes]:
    return [contents for found, contents in _Reader(data[8:]).sections() if found == kind]


def object_size(data: bytes) -> int:
    """The code and data sections."""
    return sum(len(contents) for kind in (_CODE, _DATA) for contents in _contents(data, kind))


def function_sizes(data: bytes, count: int) -> list[int]:
    """Bodies lie in the module's order. Any that code generation added come last."""
    code = _Reader(b"".join(_contents(data, _CODE)) or b"\0")
    return [len(code.blob()) for _ in range(code.number())][:count]


def _imported_functions(data: bytes) -> Iterator[str]:
    for imports in map(_Reader, _contents(data, _IMPORT)):
        for _ in range(imports.number()):
            _, name, kind = imports.text(), imports.text(), imports.number()
            for _ in range({_MEMORY: 0, _GLOBAL: 2, _TAG: 2}.get(kind, 1)):
                imports.number()
            if kind in (_TABLE, _MEMORY):
                has_maximum = imports.number() & 1
                for _ in range(1 + has_maximum):
                    imports.number()
            elif kind == _FUNCTION:
                yield name


def _symbol_entries(table: _Reader, imported: list[str]) -> Iterator[tuple[str, int]]:
    """The name and the flags of each function and variable."""
    for _ in range(table.number()):
        kind, flags = table.number(), table.number()
        if kind == _DATA_SYMBOL:
            yield table.text(), flags
            for _ in range(0 if flags & _UNDEFINED else 3):
                table.number()
            continue
        index = table.number()
        is_named = kind != _SECTION_SYMBOL and (flags & _EXPLICIT_NAME or not flags & _UNDEFINED)
        name = table.text() if is_named else ""
        if kind == _FUNCTION_SYMBOL:
            yield name or imported[index], flags


def symbols(data: bytes) -> Symbols:
    entries: list[tuple[str, int]] = []
    for custom in map(_Reader, _contents(data, _CUSTOM)):
        if custom.text() == "linking":
            custom.number()  # its version
            table = dict(custom.sections()).get(_SYMBOL_TABLE, b"\0")
            entries += _symbol_entries(_Reader(table), list(_imported_functions(data)))
    return Symbols(
        frozenset(name for name, flags in entries if not flags & (_WEAK | _LOCAL | _UNDEFINED)),
        frozenset(name for name, flags in entries if flags & _UNDEFINED),
    )
