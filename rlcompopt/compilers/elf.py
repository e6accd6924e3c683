"""The little that is needed of an ELF object: its size, its symbols, and what each function takes."""

import re
from typing import NamedTuple

import numpy as np

MAGIC = b"\x7fELF"
# The name of the group that holds function number N, in an object made for measuring.
GROUP_PREFIX = "rlcompopt."

_WRITE, _ALLOCATE, _EXECUTE, _MERGE, _STRINGS, _IN_A_GROUP = 1, 2, 4, 16, 32, 512
_SYMBOL_TABLE, _RELOCATIONS_WITH_ADDENDS, _NO_BITS, _RELOCATIONS, _GROUP = 2, 4, 8, 9, 17
_STRING_TABLE, _EXTENDED_INDICES = 3, 18
# SHN_LORESERVE and SHN_XINDEX. An absolute or common symbol is defined, but in no section.
_RESERVED_INDICES, _EXTENDED_INDEX, _NO_SECTION = 0xFF00, 0xFFFF, -1
_LOCAL, _GLOBAL, _WEAK = 0, 1, 2
_SHORTEST_UNWIND_WORDS = 5


class Symbols(NamedTuple):
    strong: frozenset[str]
    undefined: frozenset[str]


def _layout(data: bytes, fields: str) -> np.dtype:
    """A record type from "name:bytes" words, where "word" is the file's address size."""
    order, word = "<" if data[5] == 1 else ">", "4" if data[4] == 1 else "8"
    pairs = (field.split(":") for field in fields.split())
    return np.dtype([(name, f"{order}u{size.replace('word', word)}") for name, size in pairs])


def _read_header(data: bytes) -> np.void:
    fields = "kind:4 version:4 entry:word segments:word table:word flags:4 sizes:4 other:4 count:2"
    return np.frombuffer(data, _layout(data, fields), 1, 16)[0]


def _sections(data: bytes) -> np.ndarray:
    header = _read_header(data)
    section = _layout(data, "name:4 type:4 flags:word at:word offset:word size:word link:4 info:4 a:word entry:word")
    # A count too large for the header is kept in the first section.
    count = header["count"] or np.frombuffer(data, section, 1, header["table"])[0]["size"]
    return np.frombuffer(data, section, count, header["table"])


def _loaded_sizes(sections: np.ndarray) -> np.ndarray:
    flags = sections["flags"]
    is_bss = (sections["type"] == _NO_BITS) & (flags & (_WRITE | _EXECUTE) == _WRITE)
    return np.where((flags & _ALLOCATE != 0) & ~is_bss, sections["size"], 0).astype(np.int64)


def _rows(data: bytes, section: np.void, fields: str) -> np.ndarray:
    row = _layout(data, fields)
    return np.frombuffer(data, row, section["size"] // row.itemsize, section["offset"])


def _get_symbol_fields(data: bytes) -> str:
    numbers, kinds = "value:word size:word", "info:1 other:1 section:2"
    return f"name:4 {numbers} {kinds}" if data[4] == 1 else f"name:4 {kinds} {numbers}"


def _symbol_table(data: bytes, sections: np.ndarray) -> list[tuple[str, int, int]]:
    """The name, the binding and the section of every symbol."""
    found = []
    for table in sections[sections["type"] == _SYMBOL_TABLE]:
        names = int(sections[table["link"]]["offset"])
        rows = _rows(data, table, _get_symbol_fields(data))
        indices = np.where(rows["section"] < _RESERVED_INDICES, rows["section"].astype(np.int64), _NO_SECTION)
        # An index that does not fit in 16 bits is in a table of its own.
        for extension in sections[sections["type"] == _EXTENDED_INDICES]:
            indices = np.where(rows["section"] == _EXTENDED_INDEX, _rows(data, extension, "index:4")["index"], indices)
        for (start, info), section in zip(rows[["name", "info"]].tolist(), indices.tolist(), strict=True):
            name = data[names + start : data.index(b"\0", names + start)].decode(errors="replace")
            found.append((name, info >> 4, section))
    return found


def object_size(data: bytes) -> int:
    """text + data, as `size` counts them: all that is loaded, but for zero-filled variables."""
    return int(_loaded_sizes(_sections(data)).sum())


def symbols(data: bytes) -> Symbols:
    """The symbols that a linker sees."""
    table = _symbol_table(data, _sections(data))
    return Symbols(
        frozenset(name for name, binding, section in table if binding == _GLOBAL and section),
        frozenset(name for name, binding, section in table if binding != _LOCAL and not section),
    )


def get_canonical_form(data: bytes) -> list[object]:
    """Equal for objects that differ only in the numeric suffixes that LLVM gives local symbols to make them unique."""
    sections = _sections(data)
    names = int(sections[sections["type"] == _STRING_TABLE][0]["offset"])
    form: list[object] = [data[:20], int(_read_header(data)["flags"])]
    for name, binding, _ in _symbol_table(data, sections):
        form.append(re.sub(r"\.\d+$", "", name) if binding == _LOCAL else name)
    for section in sections[sections["type"] != _STRING_TABLE]:
        name_start, start = names + int(section["name"]), int(section["offset"])
        form.append(data[name_start : data.index(b"\0", name_start)])
        form.append(section[["type", "flags", "size", "link", "info", "a", "entry"]].tolist())
        if section["type"] == _SYMBOL_TABLE:
            form.append([row[1:] for row in _rows(data, section, _get_symbol_fields(data)).tolist()])
        elif section["type"] != _NO_BITS:
            form.append(data[start : start + int(section["size"])])
    return form


def exported(data: bytes) -> set[str]:
    """What other objects may count on. Inline functions are in groups, and each object brings those it needs."""
    sections = _sections(data)
    grouped = set(np.flatnonzero(sections["flags"] & _IN_A_GROUP).tolist())
    table = _symbol_table(data, sections)
    weak = {name for name, binding, section in table if binding == _WEAK and section and section not in grouped}
    return {*symbols(data).strong, *(f"{name} (weak)" for name in weak)}


def function_sizes(data: bytes, count: int) -> list[int]:
    """What each function adds: its code, jump and exception tables, unwind entry and pooled constants."""
    sections = _sections(data)
    table, loaded = _symbol_table(data, sections), _loaded_sizes(sections)
    # `count` stands for no function. The last element is for _NO_SECTION.
    owner, sizes = np.full(len(sections) + 1, count), np.zeros(count + 1, np.int64)
    for group in sections[sections["type"] == _GROUP]:
        name = table[group["info"]][0]
        if name.startswith(GROUP_PREFIX):
            owner[_rows(data, group, "member:4")["member"][1:]] = int(name.removeprefix(GROUP_PREFIX))
    np.add.at(sizes, owner[: len(sections)], loaded)
    homes = np.array([section for _, _, section in table])
    pooled = np.zeros_like(owner)
    pooled[: len(sections)] = np.where(sections["flags"] & (_MERGE | _STRINGS) == _MERGE, sections["entry"], 0)
    for relocations in sections[np.isin(sections["type"], (_RELOCATIONS, _RELOCATIONS_WITH_ADDENDS))]:
        addend = " addend:word" if relocations["type"] == _RELOCATIONS_WITH_ADDENDS else ""
        rows, patched = _rows(data, relocations, "at:word info:word" + addend), sections[relocations["info"]]
        targets = rows["info"] >> (8 if data[4] == 1 else 32)
        if owner[relocations["info"]] < count:
            sizes[owner[relocations["info"]]] += pooled[homes[np.unique(targets)]].sum()
        elif _is_unwind_table(data, sections, patched):
            words, start = _rows(data, patched, "word:4")["word"].tolist(), 0
            # An entry has its length, a link to its common part, and then the address of its function.
            owners = dict(zip(rows["at"].tolist(), owner[homes[targets]].tolist(), strict=True))
            while start < len(words):
                end = start + words[start] // 4 + 1
                # The last entry is padded to the table's alignment, which depends on all the others.
                padding = end == len(words) and end - start > _SHORTEST_UNWIND_WORDS and not words[-1]
                sizes[owners.get(4 * start + 8, count)] += 4 * (end - start - padding)
                start = end
    return sizes[:count].tolist()


def _is_unwind_table(data: bytes, sections: np.ndarray, section: np.void) -> bool:
    # LLVM writes one string table, for sections and symbols alike.
    names = sections[sections[sections["type"] == _SYMBOL_TABLE][0]["link"]]
    return data.startswith(b".eh_frame\0", int(names["offset"] + section["name"]))
