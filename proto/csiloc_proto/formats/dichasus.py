"""DICHASUS channel-sounder recordings, reduced to a few delay taps as they are read."""

import logging
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from csiloc_proto.errors import CsilocError
from csiloc_proto.formats.dichasus_spec import Offsets, Spec, offsets_path, read_side_file, spec_path
from csiloc_proto.formats.dichasus_taps import TAPS, Reducer, is_reducible, is_sound
from csiloc_proto.formats.tfrecord import ExampleReader, read_records, record_length
from csiloc_proto.frames import NO_SEQUENCE, Frames, RadioSetup
from csiloc_proto.limits import MAX_RX, MAX_TONES

RADIO = "dichasus"
UNCALIBRATED_RADIO = "dichasus without offsets"  # another name, so that a model never mixes the two

_POSITION_KEYS = (b"pos-tachy", b"pos-lidar")  # the better first
_KEYS = frozenset({b"csi", b"time", *_POSITION_KEYS})
_MAX_TIME_S = 2**32
_BATCH_BYTES = 2**22  # with less, the two threads spend their time handing the interpreter back and forth
_SHUFFLED_SHARE = 0.2  # of steps that go back in time; a random order has 0.5

log = logging.getLogger(__name__)


class _Record(NamedTuple):
    csi: NDArray[np.float32]  # [antenna, tone, 2] in FFT order; good until the next record is read
    time_s: float
    position_m: tuple[float, float]


def is_dichasus(head: bytes) -> bool:
    """Whether a file's first 12 bytes or more open a TFRecord stream."""
    return record_length(head) is not None


def read_dichasus(path: Path, skipped: Counter[str]) -> list[Frames]:
    """The file as one batch in time order, `[n, antenna, 1, tap]`, with the antennas array by array."""
    # The products are small, so BLAS's own threads would only wait for each other.
    with path.open("rb") as file, threadpool_limits(1, "blas"):
        records = _parse(read_records(file, skipped), skipped)
        if (first := next(records, None)) is None:
            return []
        channels, tones, _ = first.csi.shape
        offsets = _read_offsets(path, channels)
        setup = _setup(path, channels, calibrated=offsets is not None)
        # Sized for a file of whole records: joining parts afterwards would double the peak memory.
        most = path.stat().st_size // first.csi.nbytes
        taps = np.empty((most, len(setup.antennas), 1, len(TAPS)), np.complex64)
        spread = np.empty(taps.shape[:2], np.float32)
        reducer = Reducer(channels, tones, offsets, setup.antennas)
        stamps = _reduce(first, records, reducer, taps[:, :, 0], spread)
    sound = np.flatnonzero(is_sound(spread[: len(stamps)]))
    skipped.update(["corrupt CSI"] * (len(stamps) - len(sound)))
    if not len(sound):
        return []
    table = np.array(stamps)[sound]
    order, time_s, epoch = _timeline(table[:, 0])
    position_m, n = table[order, 1:], len(order)
    frames = Frames(
        setup=setup,
        receiver="",
        transmitter="",
        csi=taps[sound[order]],
        streams=np.ones(n, np.uint8),
        rssi_dbm=np.full((n, len(setup.antennas)), np.nan, np.float32),
        time_ns=np.round(time_s * 1e9).astype(np.int64),
        epoch=epoch,
        sequence=np.full(n, NO_SEQUENCE, np.int16),
        utc_ns=np.zeros(n, np.int64),
        position_m=position_m if np.isfinite(position_m).any() else None,
    )
    return [frames]


def _reduce(
    first: _Record,
    others: Iterator[_Record],
    reducer: Reducer,
    taps: NDArray[np.complex64],
    spread: NDArray[np.float32],
) -> list[tuple[float, ...]]:
    """Fill `taps` and `spread`, and give each record's time, x and y.

    One batch is read while a thread reduces the last, which takes about as long.
    """
    channels, tones, _ = first.csi.shape
    size, half = max(1, _BATCH_BYTES // first.csi.nbytes), tones // 2
    records, stamps, reducing = chain([first], others), list[tuple[float, ...]](), None
    with ThreadPoolExecutor(1) as thread:
        for batch in cycle(np.empty((2, size, channels, tones), np.complex64)):
            start = len(stamps)
            for ascending, record in zip(batch, records, strict=False):
                measured = record.csi.view(np.complex64)[..., 0]
                ascending[:, :half], ascending[:, half:] = measured[:, half:], measured[:, :half]
                stamps.append((record.time_s, *record.position_m))
            if reducing:
                reducing.result()
            if (stop := len(stamps)) == start:
                break
            reducing = thread.submit(reducer, batch[: stop - start], taps[start:stop], spread[start:stop])
    return stamps


def _parse(payloads: Iterator[memoryview], skipped: Counter[str]) -> Iterator[_Record]:
    """The records that have a time, and CSI of the first one's shape."""
    shape, examples = None, ExampleReader(_KEYS)
    for payload in payloads:
        try:
            values = examples.read(payload)
            csi, time_s = values[b"csi"], float(values[b"time"].item())
            x, y = next((values[key] for key in _POSITION_KEYS if key in values), (np.nan, np.nan))[:2]
        except (ValueError, LookupError):
            skipped["not a DICHASUS record"] += 1
            continue
        if csi.shape != shape and (shape or not _is_csi(csi)):
            skipped["unsupported CSI shape"] += 1
        elif not abs(time_s) < _MAX_TIME_S:
            skipped["no time"] += 1
        else:
            shape = csi.shape
            yield _Record(csi, time_s, (float(x), float(y)))


def _is_csi(values: NDArray[Any]) -> bool:
    if values.dtype != np.float32 or values.ndim != 3:
        return False
    channels, tones, parts = values.shape
    return bool(parts == 2 and channels <= MAX_RX and tones <= MAX_TONES and is_reducible(tones))


def _read_offsets(path: Path, channels: int) -> Offsets | None:
    source = offsets_path(path)
    offsets = read_side_file(source, Offsets)
    if offsets is None:
        log.warning("%s is not beside %s, so its phases and delays stay uncalibrated", source.name, path)
    elif not len(offsets.cpo) == len(offsets.sto) == channels:
        raise CsilocError(f"{source} does not list the {channels} antennas of {path.name}; fetch its own")
    return offsets


def _setup(path: Path, channels: int, calibrated: bool) -> RadioSetup:
    source = spec_path(path)
    spec = read_side_file(source, Spec)
    if spec is None:
        log.warning("%s is not beside %s, so its antennas are taken as one array", source.name, path)
    groups = [array.channels for array in spec.arrays] if spec else [list(range(channels))]
    antennas = [channel for group in groups for channel in group]
    if not antennas or max(antennas) >= channels or len(set(antennas)) < len(antennas):
        raise CsilocError(f"{source} does not fit the {channels} antennas of {path.name}; use its own set's")
    return RadioSetup(
        radio=RADIO if calibrated else UNCALIBRATED_RADIO,
        channel_mhz=spec.frequency_hz / 1e6 if spec else 0.0,
        # Whole megahertz: the two revisions of one set state 50 and 50.056.
        bandwidth_mhz=float(round(spec.bandwidth_hz / 1e6)) if spec else 0.0,
        antennas=tuple(antennas),
        coherent=tuple(tuple(antennas.index(channel) for channel in group) for group in groups),
        axis="taps",
        indices=TAPS,
    )


def _timeline(time_s: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.uint32]]:
    """The records' true order, their times in that order, and their clock epochs.

    Time goes backwards where a file is out of order, and also where its clock restarted. Sorting mends the
    first, and leaves the usual step at the seams; after a restart it would leave gaps or interleave records.
    """
    steps, order = np.diff(time_s), np.argsort(time_s, kind="stable")
    back = steps < 0
    if back.any() and back.mean() < _SHUFFLED_SHARE and (steps > 0).any():
        run = np.r_[0, np.cumsum(back)]
        usual_s = np.median(steps[steps > 0])
        seams = np.diff(time_s[order])[np.diff(run[order]) != 0] / usual_s
        if np.mean((seams > 0.6) & (seams < 50)) < 0.75:
            carried_on = time_s[0] + np.r_[0, np.cumsum(np.where(back, usual_s, steps))]
            return np.arange(len(time_s)), carried_on, run.astype(np.uint32)
    return order, time_s[order], np.zeros(len(order), np.uint32)
