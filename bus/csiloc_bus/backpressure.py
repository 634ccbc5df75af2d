"""Sending faster than real time without loss.

The broker drops what a slow subscriber cannot take, so back-pressure has to go round it. The sender puts
a `Mark` into its stream every so often. Locators and recorders answer each with a `Receipt` once they have
dealt with all before it, and the sender stays a few marks ahead of the slowest of them. Other subscribers
answer nothing, and so hold nothing up.
"""

import time

from csiloc_bus.publisher import Publisher
from csiloc_bus.status import Reporter
from csiloc_bus.subscriber import Subscriber
from csiloc_proto.errors import CsilocError
from csiloc_proto.messages import Csi, Mark, Message, Receipt

# Together these keep what is in flight, and the positions that it gives, well inside the bus's queues.
_MARK_FRAMES = 512
_MARK_MESSAGES = 64
_MARKS_AHEAD = 4
_MARK_S = 0.1  # no reconnection is quicker, so every outage swallows a mark
_ASK_S = 0.05
_ASK_AGAIN_S = 1.0
_LATECOMERS_S = 0.3  # a reader that was running all along answers well within this of the first
PATIENCE_S = 30.0


def receipt_for(mark: Mark, service: str) -> Receipt:
    return Receipt(origin="replay", service=service, replay=mark.publisher, mark=mark.number)


class BackPressure:
    """Sends no faster than its readers work. `receipts` subscribes to `Receipt`.

    `interrupted` says that a mark went astray, as when the broker restarts, so frames may have too.
    """

    def __init__(self, publisher: Publisher, receipts: Subscriber, reporter: Reporter) -> None:
        self._publisher, self._receipts, self._reporter = publisher, receipts, reporter
        self._latest: dict[str, Receipt] = {}  # by reader
        self.interrupted = False
        self._mark, self._marked_at = -1, 0.0
        self._unmarked_frames = self._unmarked_messages = 0

    def gather(self, readers: int) -> None:
        """Wait for the broker and for at least this many readers, and learn of any others."""
        began = time.monotonic()
        while not self._publisher.wait_connected(_ASK_S) or len(self._latest) < readers:
            self._ask()
            if time.monotonic() - began > _LATECOMERS_S:
                some = f"for readers: {len(self._latest)} of {readers} locators and recorders have answered"
                none = "for a locator or a recorder; `--readers 0` plays without one"
                self._reporter.set("waiting", some if self._latest else none)
                self._reporter.tick()
        self._reporter.set("running")
        began = time.monotonic()
        while time.monotonic() - began < _LATECOMERS_S:
            self._ask()
        self.interrupted = False

    def send(self, message: Message) -> None:
        self._publisher.send(message)
        self._unmarked_messages += 1
        self._unmarked_frames += len(message.streams) if isinstance(message, Csi) else 0
        enough = self._unmarked_frames >= _MARK_FRAMES or self._unmarked_messages >= _MARK_MESSAGES
        if enough or time.monotonic() - self._marked_at >= _MARK_S:
            self.wait(_MARKS_AHEAD)

    def wait(self, marks_ahead: int = 0) -> None:
        """Wait until the readers have dealt with everything, or with all but the last few marks."""
        self._send_mark()
        self._listen(0)
        needed = self._mark - marks_ahead
        began = time.monotonic()
        while behind := [receipt.service for receipt in self._latest.values() if receipt.mark < needed]:
            if time.monotonic() - began > PATIENCE_S:
                raise CsilocError(f"the {behind[0]} stopped answering; restart it and replay again")
            if time.monotonic() - self._marked_at > _ASK_AGAIN_S:  # a mark may have gone down with a broker
                self._reporter.set("waiting", f"for the {behind[0]} to catch up")
                self._send_mark()
            self._listen(_ASK_S)
            self._reporter.tick()
        self._reporter.set("running")

    def _ask(self) -> None:
        self._send_mark()
        time.sleep(_ASK_S)
        self._listen(0)

    def _send_mark(self) -> None:
        mark = Mark(origin="replay")
        self._publisher.send(mark)
        self._mark, self._marked_at = mark.number, time.monotonic()
        self._unmarked_frames = self._unmarked_messages = 0

    def _listen(self, timeout_s: float) -> None:
        for receipt in self._receipts.receive(timeout_s):
            if isinstance(receipt, Receipt) and receipt.replay == self._publisher.name:
                self.interrupted |= receipt.mark > self._latest.get(receipt.publisher, receipt).mark + 1
                self._latest[receipt.publisher] = receipt
