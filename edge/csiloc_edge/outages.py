"""Estimating the packets that a radio heard while nothing took them, which nothing else can count."""

from collections import Counter

from csiloc_proto.limits import MAX_RECEIVERS, MAX_TRANSMITTERS
from csiloc_proto.messages import Csi, End

DISCONNECTED = "missed while disconnected (estimated)"
AGENT_DOWN = "missed while the agent was down (estimated)"
_RATE_NEEDS_S = 0.1


class Outages:
    """One stream's gaps, at the rate that it had before each."""

    def __init__(self, skipped: Counter[str], cause: str) -> None:
        self._skipped, self._cause = skipped, cause
        self._broken = True
        self._frames, self._first_s, self._last_s = 0, 0.0, 0.0

    def begin(self) -> None:
        self._broken = True

    def heard(self, frames: int, measured_s: float) -> None:
        if self._broken:
            if self._last_s - self._first_s > _RATE_NEEDS_S and measured_s > self._last_s:
                rate_hz = self._frames / (self._last_s - self._first_s)
                self._skipped[self._cause] += max(round(rate_hz * (measured_s - self._last_s)) - frames, 0)
            self._broken, self._frames, self._first_s = False, 0, measured_s
        else:
            self._frames += frames
        self._last_s = measured_s


class AgentRestarts:
    """An agent cannot count its own absence. Its reader can: the stream comes back from a new publisher."""

    def __init__(self, skipped: Counter[str]) -> None:
        self._skipped = skipped
        self._streams: dict[tuple[str, str], tuple[str, Outages]] = {}

    def heard(self, message: Csi, measured_s: float) -> None:
        stream = message.transmitter, message.receiver
        if stream not in self._streams and len(self._streams) >= MAX_TRANSMITTERS * MAX_RECEIVERS:
            return
        publisher, outages = self._streams.get(stream) or ("", Outages(self._skipped, AGENT_DOWN))
        if publisher != message.publisher:
            outages.begin()
        outages.heard(len(message.streams), measured_s)
        self._streams[stream] = message.publisher, outages

    def ended(self, message: End) -> None:
        """Nothing is missed after a capture has ended."""
        for transmitter in message.transmitters:
            self._streams.pop((transmitter, message.capture), None)
