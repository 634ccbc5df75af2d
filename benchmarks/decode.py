"""Logs to arrays: `csiloc.read` beside csiread, which is told each log's shape and size in advance."""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import csiread
import numpy as np

from benchmarks.table import Row, show
from csiloc.reading import read
from csiloc_proto.formats.registry import new_decoder
from tests.support import logs

SIZES = (500, 2000, 20_000)
KINDS = 200  # distinct records, which the logs repeat in random order
PAYLOAD = b"\x88\x01" + b"\x02" * 22 + b"\xaa" * 1016  # as long as sendData's
REPEATS = 9


def _atheros(rx: int, tx: int, path: Path, count: int) -> None:
    csiread.Atheros(str(path), rx, tx, if_report=False, bufsize=count).read(endian="big")


def _intel(path: Path, count: int) -> None:
    csiread.Intel(str(path), 3, 2, if_report=False, bufsize=count).read()


def _nexmon(chip: str, path: Path, count: int) -> None:
    csiread.Nexmon(str(path), chip, 80, if_report=False, bufsize=count).read()


def _esp32(path: Path, count: int) -> None:
    csiread.ESP32(str(path), if_report=False).read()


def _cases() -> Iterator[tuple[str, bytes, list[bytes], Callable[[Path, int], None]]]:
    """Name, file header, records and the peer."""
    seeds, rng = range(KINDS), np.random.default_rng(0)
    full = [logs.atheros(logs.random_csi((3, 3, 56), 511, seed), payload=PAYLOAD) for seed in seeds]
    narrow, empty = logs.atheros(logs.random_csi((3, 2, 56), 511), payload=PAYLOAD), logs.atheros()
    yield "Atheros 3×3×56", b"", full, partial(_atheros, 3, 3)
    mixed = [narrow] * 6 + [empty] * 8 + full[14:]
    yield "Atheros 3×3×56, 3% 3×2 and 4% empty", b"", mixed, partial(_atheros, 3, 3)
    sparse = full[:8] + [logs.atheros(payload=bytes(20 + 7 * seed)) for seed in seeds[8:]]
    yield "Atheros 3×3×56, 96% empty", b"", sparse, partial(_atheros, 3, 3)
    orders = [(0, 1, 2), (1, 0, 2), (1, 2, 0)]
    cards = [logs.intel(logs.random_csi((3, 2, 30), seed=seed), 0, orders[seed % 3]) for seed in seeds]
    yield "Intel 5300 3×2×30", b"", cards, _intel
    whole = [logs.pcap_packet(logs.nexmon(logs.random_csi(256, 2000, seed))) for seed in seeds]
    yield "Nexmon 43455c0, 80 MHz", logs.pcap([]), whole, partial(_nexmon, "43455c0")
    floats = [
        logs.pcap_packet(logs.nexmon(rng.integers(2**24, size=256) << 6 | 50, chip=0x6A)) for _ in seeds
    ]
    yield "Nexmon 4366c0, 80 MHz", logs.pcap([]), floats, partial(_nexmon, "4366c0")
    yield "ESP32, 128 values", b"", [logs.esp32(logs.random_csi(64, 30, seed)) for seed in seeds], _esp32


def _median_s(*jobs: Callable[[], object]) -> list[float]:
    """The jobs take turns, so that a change in the machine's load meets them all."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(REPEATS):
        for job, spent in zip(jobs, times, strict=True):
            start = time.process_time()
            job()
            spent.append(time.process_time() - start)
    return [statistics.median(spent) for spent in times]


def _live_row(name: str, record: bytes, chunk_bytes: int) -> Row:
    decoder, stream = new_decoder("atheros"), record * 2000
    chunks = [stream[start : start + chunk_bytes] for start in range(0, len(stream), chunk_bytes)]
    [spent_s] = _median_s(lambda: sum(len(decoder.feed(chunk)) for chunk in chunks))
    return Row(f"Atheros 3×3×56 stream, {name}", f"{spent_s / 2000 * 1e6:.1f} µs a record", "", "", None)


def measure() -> list[Row]:
    rows, rng = [], np.random.default_rng(0)
    logging.getLogger("csiloc_proto.capture").setLevel(logging.ERROR)  # it warns of the nearly empty log
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log"
        for name, header, records, peer in _cases():
            for count in SIZES:
                path.write_bytes(header + b"".join(records[i] for i in rng.integers(KINDS, size=count)))
                ours_s, theirs_s = _median_s(partial(read, path), partial(peer, path, count))
                measured = f"{ours_s / count * 1e6:.2f} µs a record, {theirs_s / ours_s:.1f}x"
                theirs = f"csiread: {theirs_s / count * 1e6:.2f} µs"
                rows.append(
                    Row(f"{name}, {count:,} records", measured, theirs, "≥ 2x", theirs_s >= 2 * ours_s)
                )
    record = logs.atheros(logs.random_csi((3, 3, 56), 511), payload=PAYLOAD)
    return [
        *rows,
        _live_row("a record at a time", record, len(record)),
        _live_row("64 kB at a time", record, 2**16),
    ]


if __name__ == "__main__":
    show(measure())
