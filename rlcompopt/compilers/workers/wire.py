"""Messages between a caller and its workers: MessagePack over a private socket pair.

A message holds only the type and shape of an array. Its values follow the message, so a large one goes from the
sender's array to the receiver's with no copy in between.
"""

import socket
import struct
from array import array
from functools import partial
from typing import Any

import msgspec
import numpy as np

_LENGTH = struct.Struct("Q")
_SMALLEST_BUFFER = 1 << 16
_ROOM_FOR_FILES = socket.CMSG_SPACE(2 * array("i").itemsize)
_TYPES = tuple(map(np.dtype, (np.int32, np.int64, np.float32, np.float64)))
_CODES = {kind: code for code, kind in enumerate(_TYPES)}


def _describe(outgoing: list[memoryview], values: np.ndarray) -> msgspec.msgpack.Ext:
    if values.dtype not in _CODES:
        raise TypeError(f"a worker cannot send an array of {values.dtype}")
    outgoing.append(np.ascontiguousarray(values).data)
    return msgspec.msgpack.Ext(_CODES[values.dtype], array("q", values.shape))


def _allocate(incoming: list[memoryview], code: int, shape: memoryview) -> np.ndarray:
    values = np.empty(shape.cast("q").tolist(), _TYPES[code])
    if values.size:
        incoming.append(values.data.cast("B"))
    return values


class Wire:
    """One end of a socket pair. It keeps its buffer, since fresh pages cost more than copying into them."""

    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self._buffer = np.empty(_SMALLEST_BUFFER, np.uint8).data
        # The arrays of the message at hand.
        self._arrays: list[memoryview] = []
        self._encode = msgspec.msgpack.Encoder(enc_hook=partial(_describe, self._arrays)).encode_into
        self._decode = msgspec.msgpack.Decoder(ext_hook=partial(_allocate, self._arrays)).decode

    def send(self, message: Any, files: tuple[int, ...] = ()) -> None:
        data = bytearray(_LENGTH.size)
        self._encode(message, data, -1)
        _LENGTH.pack_into(data, 0, len(data))
        for values in self._arrays:
            if values.nbytes < _SMALLEST_BUFFER:
                data += values
            else:
                self.channel.sendall(data)
                self.channel.sendall(values)
                data.clear()
        self._arrays.clear()
        if files:
            socket.send_fds(self.channel, [data], files)
        elif data:
            self.channel.sendall(data)

    def receive(self) -> tuple[Any, list[int]]:
        """A message, and the files that came with it. The ends take turns, so a read never holds the next message."""
        received, extras, _, _ = self.channel.recvmsg_into([self._buffer], _ROOM_FOR_FILES)
        if received < _LENGTH.size:
            raise EOFError
        (length,) = _LENGTH.unpack_from(self._buffer)
        if length > len(self._buffer):
            start, self._buffer = self._buffer[:received], np.empty(length, np.uint8).data
            self._buffer[:received] = start
        if received < length:
            self._fill(self._buffer[received:length])
        message = self._decode(self._buffer[_LENGTH.size : length])
        if self._arrays:
            self._fill_arrays(self._buffer[length:received])
        return message, array("i", extras[0][2]).tolist() if extras else []

    def _fill_arrays(self, early: memoryview) -> None:
        """`early` came with the message."""
        for values in self._arrays:
            start, early = early[: len(values)], early[len(values) :]
            values[: len(start)] = start
            self._fill(values[len(start) :])
        self._arrays.clear()

    def _fill(self, room: memoryview) -> None:
        while room:
            if not (count := self.channel.recv_into(room)):
                raise EOFError
            room = room[count:]
