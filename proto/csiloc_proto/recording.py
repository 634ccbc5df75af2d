"""Recordings: bus messages in an MCAP file, in the order that they arrived."""

import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC, Writer
from zstandard import ZstdError

from csiloc_proto.errors import CsilocError
from csiloc_proto.limits import MAX_MESSAGE_BYTES
from csiloc_proto.messages import Csi, End, Message, Origin
from csiloc_proto.topics import topic_of
from csiloc_proto.wire import WireError, decode, encode

RECORDING_VERSION = 1
MAX_CHANNELS = 60_000  # MCAP numbers them in 16 bits
_METADATA = "csiloc"
_MAX_CHUNK_BYTES = 4 * MAX_MESSAGE_BYTES
# What the mcap package and its decompressors raise on bytes that are not what they expect.
_DAMAGE = (McapError, struct.error, ValueError, ZstdError, RuntimeError, OverflowError, MemoryError)


class RecordingWriter:
    """Writes to an open file. What was added before the last `flush` survives the death of the process."""

    def __init__(self, file: BinaryIO) -> None:
        self._writer = Writer(file, chunk_size=_MAX_CHUNK_BYTES // 2)
        self._writer.start()
        self._writer.add_metadata(_METADATA, {"version": str(RECORDING_VERSION)})
        self.channels: dict[bytes, int] = {}

    def add(self, log_time_ns: int, message: Message) -> int:
        """Returns the message's size before compression."""
        topic, body = topic_of(message), encode(message)
        if topic not in self.channels:
            self.channels[topic] = self._writer.register_channel(topic.decode(), "msgpack", schema_id=0)
        self._writer.add_message(self.channels[topic], log_time_ns, body, log_time_ns, message.number % 2**32)
        return len(body)

    def flush(self) -> None:
        self._writer.flush()  # type: ignore[no-untyped-call]

    def finish(self) -> None:
        """Add the index, which other programs want and csiloc does without."""
        self._writer.finish()  # type: ignore[no-untyped-call]


def is_recording(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MCAP0_MAGIC)) == MCAP0_MAGIC


def read_recording(path: Path, skipped: Counter[str]) -> Iterator[tuple[int, Message]]:
    """Every whole message with its log time, even from a torn or damaged file, which `skipped` counts.

    A replay that ran beside live traffic leaves two accounts of one transmitter. They cannot be one
    track, so only the CSI of the one that began first is given, until it ends.
    """
    origins: dict[str, Origin] = {}
    for record in _message_records(path, skipped):
        try:
            message = decode(record.data)
        except WireError:
            skipped["malformed message"] += 1
            continue
        if isinstance(message, Csi):
            if origins.setdefault(message.transmitter, message.origin) != message.origin:
                skipped["second origin for one transmitter"] += len(message.streams)
                continue
        elif isinstance(message, End):
            ended = [name for name in message.transmitters or origins if origins.get(name) == message.origin]
            if not ended:
                continue
            message.transmitters = tuple(ended)
            origins = {name: origin for name, origin in origins.items() if name not in ended}
        yield record.log_time, message


def _message_records(path: Path, skipped: Counter[str]) -> Iterator[records.Message]:
    for record in _records(path, skipped):
        if isinstance(record, records.Metadata) and record.name == _METADATA:
            if record.metadata.get("version") != str(RECORDING_VERSION):
                raise CsilocError(f"{path} is in a newer recording format than this csiloc; upgrade csiloc")
        elif isinstance(record, records.Message):
            yield record
        elif isinstance(record, records.Chunk):
            try:
                if record.uncompressed_size > _MAX_CHUNK_BYTES:
                    raise ValueError("no recorder writes a chunk this large")
                inside = breakup_chunk(record, validate_crc=True)
            except _DAMAGE:
                skipped["damaged chunk"] += 1
            else:
                yield from (message for message in inside if isinstance(message, records.Message))


def _records(path: Path, skipped: Counter[str]) -> Iterator[records.McapRecord]:
    with path.open("rb") as file:
        size = path.stat().st_size
        try:
            yield from StreamReader(file, emit_chunks=True, record_size_limit=_MAX_CHUNK_BYTES).records
        except _DAMAGE:
            skipped["torn end" if file.tell() >= size else "damaged, and unreadable from there on"] += 1
