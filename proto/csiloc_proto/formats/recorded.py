"""The CSI in a recording, read like any other capture."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from csiloc_proto.formats.clock import Clock
from csiloc_proto.formats.columns import joined
from csiloc_proto.frames import Frames, RadioSetup

Stream = tuple[str, str, RadioSetup]
_BATCH_BYTES = 2**19


def recognises(head: bytes) -> bool:
    return head.startswith(b"\x89MCAP")


def read(path: Path, skipped: Counter[str]) -> Iterator[Frames]:
    # Radio time starts afresh when an agent does, and with each capture that was replayed.
    clocks: dict[Stream, Clock] = defaultdict(lambda: Clock(wrap_ns=None))
    ends: dict[Stream, tuple[np.uint32, int]] = {}
    for frames in _batches(path, skipped):
        stream = frames.receiver, frames.transmitter, frames.setup
        time_ns, steps = clocks[stream].unwrap(frames.time_ns)
        # An agent starts its epochs at random. Here they count the steps, as those of a log do.
        marks = frames.epoch + steps
        last_mark, last_epoch = ends.get(stream, (marks[0], 0))
        epoch = np.cumsum(marks != np.r_[last_mark, marks[:-1]], dtype=np.uint32) + last_epoch
        ends[stream] = marks[-1], epoch.item(-1)
        yield replace(frames, time_ns=time_ns, epoch=epoch)


def _batches(path: Path, skipped: Counter[str]) -> Iterator[Frames]:
    """A live message often holds one frame, which is too little to be worth any array step."""
    # Imported here because every other format, and so every agent, can do without MCAP.
    from csiloc_proto.messages import Csi
    from csiloc_proto.recording import read_recording
    from csiloc_proto.wire import to_frames

    parts, size = [], 0
    for _, message in read_recording(path, skipped):
        if isinstance(message, Csi):
            parts.append(to_frames(message))
            if (size := size + len(message.csi)) >= _BATCH_BYTES:
                yield from joined(parts)
                parts, size = [], 0
    yield from joined(parts)
