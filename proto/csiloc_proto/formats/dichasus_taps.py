"""A DICHASUS record's tones, reduced to a few delay taps.

A record holds 1,024 tones for each antenna, but a hall's echoes fit in 16 taps, a 64th of the size. Each
record is calibrated, then shifted so that its mean delay is tap 0. All antennas shift together, which keeps
the differences in delay between them and makes both revisions of the data alike.
"""

import numpy as np
from numpy.typing import NDArray

from csiloc_proto.formats.dichasus_spec import Offsets

TAPS = tuple(range(-6, 10))

# The authors' test for a corrupt record: an RMS delay spread over these taps of 200 ns, at 20 ns a tap.
_SPREAD_TAPS = np.arange(-8, 40, dtype=np.float32)
_MAX_SPREAD_TAPS = 10.0
_MOMENTS = np.vander(_SPREAD_TAPS.repeat(2), 3, True).astype(np.float32)  # for real and imaginary parts
_KEPT = slice(TAPS[0] - int(_SPREAD_TAPS[0]), TAPS[-1] + 1 - int(_SPREAD_TAPS[0]))
_BANDS = 128  # a record is averaged down to this many, which still span ±64 taps


def is_reducible(tones: int) -> bool:
    return tones >= len(_SPREAD_TAPS) and tones % min(tones, _BANDS) == 0 and tones % 2 == 0


class Reducer:
    """Tones to taps. Averaging neighbouring tones first makes the transform seven times cheaper."""

    def __init__(self, channels: int, tones: int, offsets: Offsets | None, used: tuple[int, ...]) -> None:
        self._width, self._used = tones // min(tones, _BANDS), np.array(used)
        cpo, sto = np.array([offsets.cpo, offsets.sto]) if offsets else np.zeros((2, channels))
        turn = cpo[:, None] + 2 * np.pi * sto[:, None] * np.arange(tones) / tones
        self._calibration = np.exp(1j * turn).astype(np.complex64)
        self._within_band = -1j * np.arange(self._width, dtype=np.float32)[:, None]
        self._band_start = np.arange(-tones // 2, tones // 2, self._width, dtype=np.float32)
        # Dividing by what the averaging does to each tap leaves the plain inverse transform.
        per_tone = 2j * np.pi * _SPREAD_TAPS.astype(float) / tones
        droop = np.exp(-np.outer(np.arange(self._width), per_tone)).mean(axis=0)
        self._to_taps = (np.exp(np.outer(self._band_start, per_tone)) / droop / tones).astype(np.complex64)

    @np.errstate(all="ignore")  # values that are not finite come out as a spread that is not either
    def __call__(
        self, tones: NDArray[np.complex64], taps: NDArray[np.complex64], spread_taps: NDArray[np.float32]
    ) -> None:
        """Use up `[n, channel, tone]`, ascending, to fill `[n, antenna, tap]` and spreads `[n, antenna]`."""
        n, channels, _ = tones.shape
        tones *= self._calibration
        turns = np.vecdot(tones[..., :-1], tones[..., 1:]).take(self._used, 1).sum(1)
        slopes = np.angle(turns)[:, None, None]
        bands = tones.reshape(n, -1, self._width) @ np.exp(slopes * self._within_band)
        bands = bands.reshape(n, channels, -1)
        bands *= np.exp(-1j * slopes * self._band_start)
        wide = (bands.reshape(n * channels, -1) @ self._to_taps).reshape(n, channels, -1).take(self._used, 1)
        moments = np.square(wide.view(np.float32)).reshape(-1, len(_MOMENTS)) @ _MOMENTS
        total, first, second = moments.T.reshape(3, n, -1)
        variance = np.where(total == 0, np.inf, second / total - (first / total) ** 2)
        taps[:], spread_taps[:] = wide[..., _KEPT], np.sqrt(np.abs(variance))


def is_sound(spread_taps: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Per record. An antenna that fails in most records is dead or far away, and condemns none of them."""
    compact = spread_taps < _MAX_SPREAD_TAPS
    working = compact.mean(axis=0) >= 0.5
    finite = ~np.isnan(spread_taps).any(axis=1)
    return np.asarray(compact[:, working].all(axis=1) & compact.any(axis=1) & finite)
