"""Logs of the Linux 802.11n CSI Tool, for the Intel 5300.

A record is a length, a code and a body. The CSI in a body is a stream of bits: for each of 30 tones, three
to skip and then a signed byte each for the real and imaginary part of every antenna and stream.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from csiloc_proto.formats.causes import NO_CSI
from csiloc_proto.formats.clock import Clock
from csiloc_proto.formats.columns import blocks, fields, gather, groups, pick, some_rows, sorted_rows, tally
from csiloc_proto.formats.decoder import Bytes
from csiloc_proto.formats.records import Framing, RecordDecoder
from csiloc_proto.frames import NO_SEQUENCE, Frames, RadioSetup

CSI_CODE = 0xBB
FRAME_CODE = 0xC1
TONE_COUNT = 30
TONES = {20: (*range(-28, 0, 2), -1, *range(1, 28, 2), 28), 40: (*range(-58, 0, 4), *range(2, 59, 4))}
WIDE_FLAG = 0x800
RSSI_OFFSET_DB = 44
MAX_RECORD_BYTES = 4096

_HEADER = fields(
    23,
    length=(0, ">u2"),
    code=(2, "u1"),
    time_us=(3, "<u4"),
    rx=(11, "u1"),
    tx=(12, "u1"),
    shape=(11, ">u2"),
    rssi=(13, "3u1"),
    agc=(17, "u1"),
    order=(18, "u1"),
    csi_bytes=(19, "<u2"),
    rate=(21, "<u2"),
)
_BEFORE_CSI = _HEADER.itemsize - 2  # what the length counts besides the CSI
_ANCHOR = re.compile(rb"\xbb(?=.{8}[\x01-\x03]{2}.{10})", re.DOTALL)
_FRAME = re.compile(bytes([FRAME_CODE]))
_SIZES = struct.Struct("<2B9x2B6xH")
_RSSI_DBM = np.arange(256, dtype=np.float32) - RSSI_OFFSET_DB
_RSSI_DBM[0] = np.nan
# [rx, tx], or flat by `shape` -> bytes of CSI, or -1 for a shape that cannot be, as the last entry is.
_CSI_BYTES = np.full((4, 256), -1, np.int32)
_CSI_BYTES[1:, 1:4] = 60 * np.outer([1, 2, 3], [1, 2, 3]) + 12


class _Framing(Framing):
    def faulty(self, heads: NDArray[np.void]) -> NDArray[np.bool_]:
        length, csi_bytes = heads["length"].astype(np.int32), _CSI_BYTES.take(heads["shape"], mode="clip")
        misfit = (csi_bytes != heads["csi_bytes"]) | (length - _BEFORE_CSI != csi_bytes)
        faulty: NDArray[np.bool_] = np.where(
            heads["code"] == CSI_CODE, misfit, (heads["code"] != FRAME_CODE) | (length > MAX_RECORD_BYTES)
        )
        return faulty


_FRAMING = _Framing(_HEADER, 2)


def find_record(data: Bytes, start: int = 0) -> tuple[int, Framing] | None:
    for match in _ANCHOR.finditer(data, start + 2):
        high, low, rx, tx, csi_bytes = _SIZES.unpack_from(data, match.start() - 2)
        if high * 256 + low - _BEFORE_CSI == csi_bytes == _CSI_BYTES[rx, tx]:
            return match.start() - 2, _FRAMING
    return None


class IntelDecoder(RecordDecoder[Framing]):
    def __init__(self) -> None:
        super().__init__()
        self._clock = Clock()

    def _restart(self) -> None:
        super()._restart()
        self._framing = _FRAMING  # a log may begin with a record of another code, which a search would miss

    def _find(self, data: Bytes, start: int) -> tuple[int, Framing] | None:
        return find_record(data, start)

    def _log_start(self, data: Bytes, place: int) -> int:
        """In monitor mode, the packet itself is logged before its CSI."""
        for code in _FRAME.finditer(data, self._search + 2, place):
            if code.start() + int.from_bytes(data[code.start() - 2 : code.start()]) == place:
                return code.start() - 2
        return place

    def _resume(self, data: Bytes) -> Framing | None:
        """Step over a record of a rare code, without trusting it: noise often looks like one."""
        head = data[self._due : self._due + 3] if self._due >= 0 else b""
        if len(head) < 3 or head[2] == CSI_CODE or not 0 < int.from_bytes(head[:2]) <= MAX_RECORD_BYTES:
            return super()._resume(data)
        self.skipped[NO_CSI] += 1
        self._search = max(self._search, self._due - MAX_RECORD_BYTES)
        self._framing, self._due = _FRAMING, self._due + 2 + int.from_bytes(head[:2])
        return self._framing

    def _read(
        self, data: Bytes, starts: NDArray[np.intp], heads: NDArray[np.void], framing: Framing
    ) -> Iterator[Frames]:
        if tally(self.skipped, NO_CSI, others := heads["code"] != CSI_CODE):
            wanted = (~others).nonzero()[0]
            starts, heads = starts[wanted], pick(heads, wanted)
        if not len(starts):
            return
        time_ns, epoch = self._clock.unwrap(heads["time_us"].astype(np.int64) * 1000)
        rssi_dbm = _RSSI_DBM.take(heads["rssi"]) - heads["agc"][:, None]
        for kind, rows in groups(heads["rate"] & WIDE_FLAG | _chains()[heads["rx"], heads["order"]]):
            rows = rows if self.in_order else sorted_rows(rows, heads["tx"])
            setup, streams = _setup(kind), heads["tx"][rows].copy()
            csi = _csi(data, starts[rows] + _HEADER.itemsize, streams, heads["order"][rows], setup)
            rssi, n = rssi_dbm[rows].take(setup.antennas, axis=1), len(csi)
            sequence, utc_ns = np.full(n, NO_SEQUENCE, np.int16), np.zeros(n, np.int64)
            yield Frames(setup, "", "", csi, streams, rssi, time_ns[rows], epoch[rows], sequence, utc_ns)


def _antennas(rx: int, order: int) -> list[int]:
    """The antenna behind each stored row. The card sorts them by strength, packet by packet."""
    stated = [order >> 2 * row & 3 for row in range(rx)]
    return stated if len(set(stated) - {3}) == rx else list(range(rx))


@cache
def _chains() -> NDArray[np.uint8]:
    """[rx, order] -> the antennas in use, as bits. Only the low six bits of the order count."""
    table = [
        [sum(1 << antenna for antenna in _antennas(rx, order)) for order in range(64)] for rx in range(4)
    ]
    return np.tile(np.array(table, np.uint8), 4)


@cache
def _setup(kind: int) -> RadioSetup:
    antennas = tuple(antenna for antenna in range(3) if kind >> antenna & 1)
    rows, width_mhz = tuple(range(len(antennas))), 40 if kind & WIDE_FLAG else 20
    return RadioSetup("intel5300", 0.0, float(width_mhz), antennas, (rows,), "tones", TONES[width_mhz])


@cache
def _layout(rx: int, tx: int, order: int) -> tuple[NDArray[np.uint32], NDArray[np.intp]]:
    """How to get at values that straddle 16-bit words, given the block twice, once from a word earlier.

    Each value is then whole in some 32-bit word. This gives the shift that brings it to the lower half of
    that word, and for each `[rx, tx, tone]` the number of that half.
    """
    tone, stored = np.arange(TONE_COUNT), np.arange(rx * tx).reshape(rx, tx, 1)
    halves, bits = np.divmod(3 * (tone + 1) + 16 * (tone * rx * tx + stored), 16)
    count = _CSI_BYTES[rx, tx] // 4
    words = np.where(halves % 2, count + (halves + 1) // 2, halves // 2)
    shifts = np.zeros(2 * count, np.uint32)
    shifts[words] = bits
    return shifts, 2 * words[np.argsort(_antennas(rx, order))]


def _csi(
    data: Bytes,
    starts: NDArray[np.intp],
    streams: NDArray[np.uint8],
    orders: NDArray[np.uint8],
    setup: RadioSetup,
) -> NDArray[np.complex64]:
    """`[n, rx, tx, tone]`, with the rows in the order of the antennas."""
    parts, rx = list(groups(streams << 6 | orders & 63)), len(setup.antennas)
    pairs = np.zeros((len(starts), rx, parts[-1][0] >> 6, TONE_COUNT), "<u2")
    for key, rows in parts:
        tx, places = key >> 6, starts[rows, None] - (0, 2)
        shifts, halves = _layout(rx, tx, key & 63)
        for block in blocks(len(places), 2 * len(shifts)):
            words = gather(data, places[block], 2 * len(shifts)).view("<u4")
            words >>= shifts
            aligned = words.view("<u2").take(halves, axis=1, mode="wrap")  # the quickest mode
            pairs[some_rows(rows, block), :, :tx] = aligned
    return pairs.view(np.int8).astype(np.float32).view(np.complex64)
