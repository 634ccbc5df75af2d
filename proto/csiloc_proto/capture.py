"""A capture file of any format, as frames."""

import io
import logging
import mmap
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from csiloc_proto.errors import CsilocError
from csiloc_proto.formats.causes import is_ruined, why_no_capture, why_no_csi
from csiloc_proto.formats.columns import joined
from csiloc_proto.formats.registry import CONTAINERS, FORMATS, Recogniser, new_decoder
from csiloc_proto.frames import Frames

HEAD_BYTES = 512
CHUNK_BYTES = 2**20
SUBSTANTIAL_SHARE = 0.2  # of the busiest transmitter's frames; an address with fewer is a stray
LISTED = 5  # choices named in a message

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Capture:
    path: Path
    format: str
    batches: list[Frames]  # one for each receiver, transmitter and set-up
    skipped: Counter[str]


class CaptureReader:
    """One pass over a file. `format` and `skipped` are complete once `batches` has run out."""

    def __init__(self, path: Path, format: str | None = None) -> None:
        if format is not None and format not in FORMATS:
            raise CsilocError(f"there is no format `{format}`; choose one of {', '.join(FORMATS)}")
        self.path, self.format = path, format
        self.skipped: Counter[str] = Counter()
        self._head = b""

    def batches(self, at_once: bool, in_order: bool = True) -> Iterator[Frames]:
        """Decoding a log `at_once` saves joining parts; otherwise memory does not grow with the file."""
        with io.BufferedReader(io.FileIO(self.path), HEAD_BYTES) as file:
            self._head = file.peek()
            known = (name for name, container in CONTAINERS.items() if container.recognises(self._head))
            self.format = self.format or next(known, None)
            if self.format in CONTAINERS:
                yield from CONTAINERS[self.format].read(self.path, self.skipped)
                return
            decoder = new_decoder(self.format, in_order, looks_ahead=True)
            self.skipped = decoder.skipped
            if at_once and os.fstat(file.fileno()).st_size > CHUNK_BYTES:
                yield from decoder.feed(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
            else:
                while chunk := file.read(CHUNK_BYTES):
                    yield from decoder.feed(chunk)
        yield from decoder.finish()
        if isinstance(decoder, Recogniser):
            self.format = decoder.format

    def problem(self, frames: int) -> str | None:
        """The cause and its remedy, if the file gave none or hardly any of the frames that it should."""
        if self.format is None or not self._head:
            return why_no_capture(self._head)
        return why_no_csi(self.skipped, frames) or (None if frames else "it has no packets; capture again")


def read_capture(path: Path, format: str | None = None, in_order: bool = True) -> Capture:
    """Any log, array file, DICHASUS file or recording. Its format is recognised unless it is named.

    `in_order` is as in `new_decoder`.
    """
    reader = CaptureReader(path, format)
    batches = joined(reader.batches(at_once=True, in_order=in_order))
    frames = sum(map(len, batches))
    problem = reader.problem(frames)
    if not frames or reader.format is None or is_ruined(reader.skipped, frames):
        raise CsilocError(f"{path} has no usable CSI: {problem}")
    if problem:
        log.warning("%s has only %d frames with CSI: %s", path, frames, problem)
    return Capture(path, reader.format, batches, reader.skipped)


def choose_transmitter(batches: Iterable[Frames], wanted: str | None) -> str:
    """The transmitter to use: `wanted`, or else the dominant one."""
    counts: Counter[str] = Counter()
    for batch in batches:
        counts[batch.transmitter] += len(batch)
    if wanted:
        for spelling in (wanted, wanted.lower().replace("-", ":")):
            if spelling in counts:
                return spelling
        if set(counts) == {""}:  # a format without addresses has one transmitter, whatever it is called
            return ""
        raise CsilocError(f"no frame is from {wanted}; choose one of {listing(counts)}")
    (busiest, most), *others = counts.most_common(2)
    if others and others[0][1] >= max(2, SUBSTANTIAL_SHARE * most):
        raise CsilocError(
            f"several transmitters were heard: {listing(counts)};"
            " choose one with --transmitter, or in the survey table's `transmitter` column"
        )
    return busiest


def listing(counts: Mapping[str, int]) -> str:
    """The commonest few of some names, with their numbers of frames."""
    named = [f"{name or 'unnamed'} ({count})" for name, count in Counter(counts).most_common(LISTED)]
    return ", ".join(named) + (f" and {len(counts) - LISTED} more" if len(counts) > LISTED else "")
