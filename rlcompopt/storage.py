"""Files that are whole or absent, and records that say what format they are in."""

import json
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, get_args

import msgspec

from rlcompopt.errors import InputError

MAX_TEXT_BYTES = 1 << 30
MAX_LINE_BYTES = 64 << 20


class Stored(msgspec.Struct, kw_only=True, tag_field="format"):
    """The head of every stored format. A subclass names its format with `tag=`, and may raise its version."""

    version: int = 1


class _Head(msgspec.Struct):
    format: str | None = None
    version: int = 1


@contextmanager
def _naming(path: Path | str) -> Iterator[None]:
    """A failed write names no file, or one that the user never asked for."""
    try:
        yield
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None


def stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def write_atomic(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    with _naming(path):
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def append_whole(file: BinaryIO, data: bytes) -> None:
    """Add all of `data` to an unbuffered file, or none. On a disk that fills up, one write can stop short."""
    end, written = file.seek(0, 2), 0
    with _naming(file.name):
        try:
            while written < len(data):
                written += file.write(data[written:])
        except OSError:
            file.truncate(end)
            raise


def encode_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError as error:
        raise InputError(f"cannot store {error.object}, which is not UTF-8; rename it") from None


def write_json(path: Path, value: object) -> None:
    write_atomic(path, msgspec.json.format(encode_json(value), indent=1) + b"\n")


def _decoded(data: bytes, origin: object) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"{origin} is damaged, or not text in UTF-8: {error}") from None


def _refuse_later_version(head: _Head, kind: Any, origin: object) -> None:
    for each in get_args(kind) or (kind,):
        if isinstance(each, type) and issubclass(each, Stored) and head.format in (None, each.__struct_config__.tag):
            latest = next(field.default for field in msgspec.structs.fields(each) if field.name == "version")
            if head.version > latest:
                raise InputError(f"{origin} has format version {head.version}; upgrade rlcompopt to read it")


def _with_line(message: str, text: str) -> str:
    """msgspec counts bytes, and whoever has edited or merged the file counts lines."""
    place = re.search(r"\(byte (\d+)\)$", message)
    line = text.encode()[: int(place[1])].count(b"\n") + 1 if place else 1
    return f"{message}, in line {line}" if line > 1 else message


def decode_json[T](data: bytes | str, kind: type[T], origin: object) -> T:
    text = data if isinstance(data, str) else _decoded(data, origin)
    try:
        value = msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        # A later version may well have other fields.
        with suppress(msgspec.DecodeError, RecursionError):
            _refuse_later_version(msgspec.json.decode(text, type=_Head), kind, origin)
        raise InputError(f"{origin} is damaged or of another kind: {_with_line(str(error), text)}") from None
    if isinstance(value, Stored):
        _refuse_later_version(_Head(version=value.version), type(value), origin)
    return value


def require_file(path: Path, max_bytes: int | None = None) -> None:
    if not path.is_file():
        found = "is a folder, not a file" if path.is_dir() else "is not a plain file" if path.exists() else ""
        raise InputError(f"{path}: {found or 'no such file'}")
    if max_bytes and path.stat().st_size > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MiB")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, or UTF-16 as Windows shells write it."""
    require_file(path, max_bytes)
    return _decoded(path.read_bytes(), path)


def read_json[T](path: Path, kind: type[T]) -> T:
    return decode_json(read_text(path), kind, path)


def _is_cut(line: bytes) -> bool:
    """By a kill. An editor may also drop the last newline, but then the JSON is whole."""
    if line.endswith(b"\n"):
        return False
    try:
        msgspec.json.decode(line.decode("utf-8-sig"), type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return True
    return False


def _lines(path: Path) -> Iterator[tuple[str, bytes, int]]:
    """Each whole line that is not blank: its name for messages, its bytes, and where it ends."""
    require_file(path)
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
            if len(line) > MAX_LINE_BYTES:
                raise InputError(f"{path}, line {number}, is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
            if line.strip() and not _is_cut(line):
                yield f"{path}, line {number},", line, file.tell()


def stream_lines[H: Stored, T](path: Path, header: type[H], record: type[T]) -> tuple[H, Iterator[T]]:
    """Read a journal, a record at a time."""
    lines = _lines(path)
    _, first, _ = next(lines, ("", b"", 0))
    return decode_json(first, header, path), (decode_json(line, record, origin) for origin, line, _ in lines)


@contextmanager
def holding(path: Path, wait: bool = False) -> Iterator[None]:
    """Be the only run that writes a file or folder. The kernel lets go when this process ends, however it ends."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.parent / f".{path.name}.lock", thread_local=False)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise InputError(f"another run is writing {path}") from None
        print(f"waiting for another run that is writing {path}", file=sys.stderr, flush=True)
        held = lock.acquire()
    with held:
        yield


class Journal[T]:
    """JSON lines under a header, appended as work finishes so that a killed job can go on."""

    def __init__(self, path: Path, header: Stored, record: type[T]) -> None:
        self._path, self._header, self._record = path, header, record
        with ExitStack() as stack:
            stack.enter_context(holding(path))
            if not path.exists():
                write_atomic(path, encode_json(header) + b"\n")
            self._check_header()
            self._file = stack.enter_context(path.open("ab", buffering=0))
            self._end_with_a_whole_line()
            self._stack = stack.pop_all()

    def _check_header(self) -> None:
        header, path = self._header, self._path
        found, _ = stream_lines(path, type(header), self._record)
        differing = [name for name in header.__struct_fields__ if getattr(found, name) != getattr(header, name)]
        if differing:
            raise InputError(f"{path} is from a run with other {', '.join(differing)}; choose another output")

    def _end_with_a_whole_line(self) -> None:
        end, is_open = max((end, not line.endswith(b"\n")) for _, line, end in _lines(self._path))
        self._file.truncate(end)
        append_whole(self._file, b"\n" * is_open)

    @property
    def records(self) -> Iterator[T]:
        """Read from the file each time, since they may not fit in memory."""
        return stream_lines(self._path, type(self._header), self._record)[1]

    def append(self, record: T) -> None:
        append_whole(self._file, encode_json(record) + b"\n")

    def close(self) -> None:
        self._stack.close()
