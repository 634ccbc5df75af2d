"""The two files beside a DICHASUS recording: `spec.json` and the reference transmitter's offsets."""

from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from csiloc_proto.errors import CsilocError

MISSING_ANTENNA = -1
MAX_SIDE_FILE_BYTES = 4 * 2**20

Vector = tuple[float, float, float]
Size = Annotated[float, msgspec.Meta(ge=0, lt=1e12)]
T = TypeVar("T")


class AntennaArray(msgspec.Struct, frozen=True):
    """A rectangular array. Outdoor sets place theirs by longitude and latitude, so have no `location`."""

    # [row][column] -> raw channel, top row first
    assignments: tuple[tuple[Annotated[int, msgspec.Meta(ge=MISSING_ANTENNA)], ...], ...]
    name: str = ""
    column_spacing_m: Size = msgspec.field(name="spacingX", default=0.0)
    location: Vector | None = None
    direction: Vector | None = None
    upvector: Vector | None = None
    rightvector: Vector | None = None

    @property
    def channels(self) -> list[int]:
        return [channel for row in self.assignments for channel in row if channel != MISSING_ANTENNA]


class Spec(msgspec.Struct, frozen=True):
    antennas: tuple[AntennaArray, ...]
    frequency_hz: Size = msgspec.field(name="frequency", default=0.0)
    bandwidth_hz: Size = msgspec.field(name="bandwidth", default=0.0)

    @property
    def arrays(self) -> list[AntennaArray]:
        """Those with an antenna, in the order of a frame's coherent groups."""
        return [array for array in self.antennas if array.channels]


class Offsets(msgspec.Struct, frozen=True):
    """Per raw channel: the carrier phase in radians, and the sampling time in samples."""

    cpo: tuple[float, ...]
    sto: tuple[float, ...]


def spec_path(recording: Path) -> Path:
    return recording.with_name("spec.json")


def offsets_path(recording: Path) -> Path:
    """The recording's own file. Some sets have one for all: `dichasus-015x` serves `dichasus-0152`."""
    own, shared = (
        recording.with_name(f"reftx-offsets-{name}.json")
        for name in (recording.stem, recording.stem[:-1] + "x")
    )
    return shared if shared.exists() and not own.exists() else own


def read_side_file(path: Path, kind: type[T]) -> T | None:
    """A `Spec` or `Offsets`, or None where there is no such file."""
    if not path.exists():
        return None
    if path.stat().st_size > MAX_SIDE_FILE_BYTES:
        raise CsilocError(f"{path} is past the {MAX_SIDE_FILE_BYTES >> 20} MB limit; download it again")
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)
    except UnicodeDecodeError as error:
        raise CsilocError(f"{path} is not UTF-8 text; save it as UTF-8 or download it again") from error
    except msgspec.DecodeError as error:
        raise CsilocError(f"{path} cannot be used ({error}); correct it or download it again") from error
