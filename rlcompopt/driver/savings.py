"""What rlcompopt-cc saved, kept in the cache under each object's digest: builds move and rename their objects."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import xxhash

from rlcompopt.compilers.objects import object_size
from rlcompopt.errors import InputError, as_text
from rlcompopt.paths import cache
from rlcompopt.storage import Stored, read_json, write_json

_OBJECT_SUFFIXES = (".o", ".obj")
_ARCHIVE_SUFFIXES = (".a", ".lib")
_ARCHIVE_MAGIC, _THIN_ARCHIVE_MAGIC = b"!<arch>\n", b"!<thin>\n"
_MEMBER_HEADER_BYTES = 60


class Saving(Stored, kw_only=True, tag="rlcompopt.saving"):
    bytes: int
    baseline_bytes: int
    replayed: bool
    # Why no search ran. The sizes are then 0.
    skip_reason: str = ""


def _get_record_path(contents: bytes) -> Path:
    return cache("savings", f"{xxhash.xxh3_128_hexdigest(contents)}.json")


def _write_record(contents: bytes, saving: Saving) -> None:
    # A cache that is full or read-only is no reason to fail a build.
    with suppress(OSError):
        write_json(_get_record_path(contents), saving)


def note_saving(contents: bytes, saved: int, replayed: bool) -> None:
    size = object_size(contents)
    _write_record(contents, Saving(bytes=size, baseline_bytes=size + saved, replayed=replayed))


def note_skipped(contents: bytes, reason: str) -> None:
    _write_record(contents, Saving(bytes=0, baseline_bytes=0, replayed=False, skip_reason=as_text(reason)))


def _read_members(archive: Path, data: bytes) -> Iterator[tuple[str, bytes]]:
    """The name and contents of each file in a GNU, BSD or thin archive."""
    offset, long_names = len(_ARCHIVE_MAGIC), b""
    while offset < len(data):
        header = data[offset : offset + _MEMBER_HEADER_BYTES]
        name, size_field = header[:16].rstrip(), header[48:58].strip()
        # A thin archive holds only its tables.
        is_table = name in (b"/", b"//", b"/SYM64/")
        is_external = data.startswith(_THIN_ARCHIVE_MAGIC) and not is_table
        size = int(size_field) if size_field.isdigit() and not is_external else 0
        start = offset + _MEMBER_HEADER_BYTES
        if header[58:] != b"`\n" or not size_field.isdigit() or start + size > len(data):
            raise InputError(f"{archive}: the archive is truncated or corrupt at offset {offset}")
        contents, offset = data[start : start + size], start + size + size % 2
        if name == b"//":
            long_names = contents
        elif name[:1] == b"/" and name[1:].isdigit():
            name = long_names[int(name[1:]) :].partition(b"\n")[0]
        elif name[:3] == b"#1/" and name[3:].isdigit():
            name, contents = contents[: int(name[3:])].rstrip(b"\0"), contents[int(name[3:]) :]
        if not is_table and not name.startswith(b"__.SYMDEF"):
            member = os.fsdecode(name.removesuffix(b"/"))
            yield member, (archive.parent / member).read_bytes() if is_external else contents


def _is_build_output(file: Path) -> bool:
    if not file.is_file():
        return False
    if file.suffix.lower() in _OBJECT_SUFFIXES + _ARCHIVE_SUFFIXES:
        return True
    # A program or library counts only if the command that linked it compiled too.
    return os.access(file, os.R_OK | os.X_OK) and _get_record_path(file.read_bytes()).exists()


def savings(paths: Iterable[Path]) -> dict[Path, Saving | None]:
    """For each object in or below `paths`, with a member as ARCHIVE(NAME). None for one that has no record."""
    files: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
        files.update(map(Path.resolve, filter(_is_build_output, path.rglob("*")) if path.is_dir() else [path]))
    records: dict[Path, Path] = {}
    archives: list[list[tuple[str, Path]]] = []
    for file in sorted(files):
        data = file.read_bytes()
        if data.startswith((_ARCHIVE_MAGIC, _THIN_ARCHIVE_MAGIC)):
            archives.append([(f"{file}({name})", _get_record_path(each)) for name, each in _read_members(file, data)])
        else:
            records[file] = _get_record_path(data)
    for members in archives:
        # A build directory has most objects twice: as a file, and in an archive.
        counted = set(records.values())
        for index, (name, record) in enumerate(members):
            if record not in counted:
                records[Path(f"{name}#{index}" if Path(name) in records else name)] = record
    return {file: read_json(record, Saving) if record.exists() else None for file, record in records.items()}
