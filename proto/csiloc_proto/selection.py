"""One regular block of frames out of a capture that may mix receivers, transmitters and shapes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from csiloc_proto.capture import choose_transmitter, listing, read_capture
from csiloc_proto.errors import CsilocError
from csiloc_proto.formats.causes import OTHER_RECEIVER, OTHER_SHAPE, OTHER_TRANSMITTER
from csiloc_proto.formats.columns import some_rows
from csiloc_proto.frames import Frames


def shapes(frames: Frames) -> dict[int, tuple[str, int]]:
    """For each number of streams in a batch: its shape as `RXxTXxTONES`, and how many frames have it."""
    _, rx, _, tones = frames.csi.shape
    counts = np.bincount(frames.streams).tolist()
    return {tx: (f"{rx}x{tx}x{tones}", count) for tx, count in enumerate(counts) if count}


def read_selection(
    path: Path,
    format: str | None,
    transmitter: str | None,
    receiver: str | None,
    shape: str | None,
    channel_mhz: float | None,
) -> tuple[Frames, str, Counter[str]]:
    """The frames asked for, the file's format, and the count of everything else by cause.

    What is not asked for defaults to the dominant transmitter, and to its commonest shape and channel.
    """
    capture = read_capture(path, format, in_order=False)
    frames, chosen = capture.batches[0], transmitter or receiver or shape or channel_mhz
    if len(capture.batches) == 1 and not chosen and frames.streams.min() == frames.csi.shape[2]:
        return frames, capture.format, capture.skipped  # choosing would be a tenth of a small log's time
    try:
        heard = _of_receiver(capture.batches, receiver)
        sender = choose_transmitter(heard, transmitter)
        sent = [batch for batch in heard if batch.transmitter == sender]
        frames = _of_shape(sent, shape, channel_mhz)
    except CsilocError as error:
        raise CsilocError(f"{path}: {error}") from error
    counts = [sum(map(len, part)) for part in (capture.batches, heard, sent, [frames])]
    for cause, (before, after) in zip(
        (OTHER_RECEIVER, OTHER_TRANSMITTER, OTHER_SHAPE), pairwise(counts), strict=True
    ):
        if before > after:
            capture.skipped[cause] += before - after
    return frames, capture.format, capture.skipped


def _of_shape(batches: Sequence[Frames], shape: str | None, channel_mhz: float | None) -> Frames:
    offers = [(count, tx, name, batch) for batch in batches for tx, (name, count) in shapes(batch).items()]
    fitting = [
        (count, tx, batch)
        for count, tx, name, batch in offers
        if name == (shape or name).lower().replace("×", "x")
        and channel_mhz in (None, batch.setup.channel_mhz)
    ]
    if not fitting:
        there = {
            name + f" at {batch.setup.channel_mhz:g} MHz" * bool(batch.setup.channel_mhz): count
            for count, _, name, batch in offers
        }
        raise CsilocError(f"no frame has that shape and channel; there are {listing(there)}")
    _, tx, frames = max(fitting, key=lambda offer: offer[:2])
    rows = some_rows((frames.streams == tx).nonzero()[0], slice(None))
    return replace(frames, csi=frames.csi[:, :, :tx])[rows]


def _of_receiver(batches: Sequence[Frames], wanted: str | None) -> Sequence[Frames]:
    counts: Counter[str] = Counter()
    for batch in batches:
        counts[batch.receiver] += len(batch)
    if wanted in counts:
        return [batch for batch in batches if batch.receiver == wanted]
    if wanted or len(counts) > 1:
        raise CsilocError(f"it holds the receivers {listing(counts)}; choose one of them with --receiver")
    return batches
