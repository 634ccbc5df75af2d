"""TFRecord files of `tf.train.Example`, read without TensorFlow.

A record is a length, its checksum, a payload and the payload's checksum. The payload is a protocol buffer.
Its fields are handed out as views: a generated parser would copy each quarter-megabyte tensor twice.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, BinaryIO

import crc32c
import numpy as np
from numpy.typing import NDArray

MAX_RECORD_BYTES = 16 * 2**20

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
_SEARCH_BYTES = 2**20
_VARINT, _DELIMITED = 0, 2
_BYTES_LIST, _LISTS = 1, {2: "<f4"}
_DTYPE, _SHAPE, _CONTENT = 1, 2, 4
_DTYPES = {1: "<f4", 2: "<f8"}


def _checksum(data: bytes | memoryview) -> int:
    crc = crc32c.crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def record_length(head: bytes) -> int | None:
    """The payload's length, if `head` starts with a sound record header."""
    if len(head) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack_from(head)
    return length if length <= MAX_RECORD_BYTES and checksum == _checksum(head[:8]) else None


def read_records(file: BinaryIO, skipped: Counter[str]) -> Iterator[memoryview]:
    """Each payload whose checksum holds. A view is good until the next is asked for."""
    body, sound_header = memoryview(bytearray()), b""
    while header := file.read(_HEADER.size):
        length = record_length(header)
        if length is None:
            skipped["damaged" if len(header) == _HEADER.size else "torn end"] += 1
            if not sound_header or len(header) < _HEADER.size:
                return
            _seek_to(file, sound_header)  # the records of a file are all of one length
            continue
        sound_header = header
        if len(body) != length + _CHECKSUM_BYTES:
            body = memoryview(bytearray(length + _CHECKSUM_BYTES))
        if file.readinto(body) < len(body):  # type: ignore[attr-defined]
            skipped["torn end"] += 1
        elif _checksum(body[:length]) == int.from_bytes(body[length:], "little"):
            yield body[:length]
        else:
            skipped["damaged"] += 1
            file.seek(-len(body), 1)  # bytes may be missing, so that the next record began inside this one
            _seek_to(file, sound_header)


def _seek_to(file: BinaryIO, pattern: bytes) -> None:
    """Move to the next place that holds `pattern`, or to the end."""
    while len(chunk := file.read(_SEARCH_BYTES)) >= len(pattern):
        if (found := chunk.find(pattern)) >= 0:
            file.seek(found - len(chunk), 1)
            return
        file.seek(1 - len(pattern), 1)


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a number has no end")


def _fields(message: memoryview) -> list[tuple[int, Any]]:
    """(field number, an integer or a view) for each field of a protocol buffer whose numbers are below 16."""
    fields: list[tuple[int, Any]] = []
    at, end = 0, len(message)
    while at < end:
        number, kind = divmod(message[at], 8)
        value = message[at + 1]
        value, at = (value, at + 2) if value < 0x80 else _varint(message, at + 1)
        if kind == _DELIMITED:
            fields.append((number, message[at : at + value]))
            at += value
        elif kind == _VARINT:
            fields.append((number, value))
        else:
            raise ValueError(f"wire type {kind} does not occur in examples")
    return fields


class ExampleReader:
    """Reads the payloads of `read_records`, which share a buffer and nearly always a layout.

    While the bytes that lead up to each value stay the same, the last payload's arrays show the new one.
    """

    def __init__(self, keys: frozenset[bytes]) -> None:
        self._keys = keys
        self._buffer: object = None
        self._leads: list[tuple[memoryview, bytes]] = []
        self._values: dict[bytes, NDArray[Any]] = {}

    def read(self, payload: memoryview) -> dict[bytes, NDArray[Any]]:
        """Those of the keys that the example has, each a float list or a serialised float tensor.

        Raises ValueError for anything else.
        """
        if payload.obj is not self._buffer or any(view != lead for view, lead in self._leads):
            try:
                self._parse(payload)
            except (LookupError, TypeError, AttributeError) as error:
                raise ValueError("not an example of float tensors") from error
        return self._values

    def _parse(self, payload: memoryview) -> None:
        values, leads = {}, []
        for _, entry in _fields(dict(_fields(payload))[1]):
            # Writers put the key first, so an entry that is not wanted needs no parsing.
            lead = entry[: 2 + entry[1]]
            if (key := bytes(lead[2:])) in self._keys:
                ((_, feature),) = _fields(entry[len(lead) :])
                ((kind, listed),) = _fields(feature)
                ((_, value),) = _fields(listed)
                values[key] = _tensor(value) if kind == _BYTES_LIST else np.frombuffer(value, _LISTS[kind])
                lead = entry[: len(entry) - values[key].nbytes]
            leads.append((lead, bytes(lead)))
        self._values, self._leads, self._buffer = values, leads, payload.obj if leads else None


def _tensor(serialised: memoryview) -> NDArray[Any]:
    fields = dict(_fields(serialised))
    return np.ndarray(_shape(fields[_SHAPE].tobytes()), _DTYPES[fields[_DTYPE]], fields[_CONTENT])


@lru_cache
def _shape(serialised: bytes) -> tuple[int, ...]:
    return tuple(dict(_fields(dimension))[1] for _, dimension in _fields(memoryview(serialised)))
