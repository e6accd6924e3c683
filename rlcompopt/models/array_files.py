"""Named arrays under a typed header and a checksum, as safetensors. Needs no torch."""

from pathlib import Path

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from rlcompopt.errors import InputError
from rlcompopt.storage import Stored, decode_json, write_atomic

Arrays = dict[str, np.ndarray]


def _checksum(header: str, arrays: Arrays) -> str:
    return xxhash.xxh3_64_hexdigest(header.encode() + safetensors.numpy.save(arrays))


def write_arrays(path: Path, header: Stored, arrays: Arrays) -> None:
    # safetensors writes an array's memory as it lies, which scrambles a transposed one.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = msgspec.json.encode(header).decode()
    write_atomic(path, safetensors.numpy.save(arrays, {"header": text, "checksum": _checksum(text, arrays)}))


def read_arrays[H](path: Path, kind: type[H]) -> tuple[H, Arrays]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes, names = file.metadata() or {}, file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{path} is damaged, or not a checkpoint: {error}") from None
    if notes.get("checksum") != _checksum(notes.get("header", ""), arrays):
        raise InputError(f"{path} is damaged, or not a checkpoint of rlcompopt: its checksum does not match")
    return decode_json(notes["header"], kind, path), arrays
