"""Whether the bus works, and what is running on it."""

import time
from collections.abc import Iterator, Mapping

from csiloc_bus.broker import forwarding
from csiloc_bus.keys import BROKER
from csiloc_bus.publisher import Publisher
from csiloc_bus.settings import BusSettings
from csiloc_bus.status import STATUS_PERIOD_S
from csiloc_bus.subscriber import Subscriber
from csiloc_edge.doctor.finding import Finding
from csiloc_proto.errors import CsilocError
from csiloc_proto.messages import Status

_ANSWER_S = 3.0


def running_services(bus: BusSettings) -> dict[str, Status]:
    """Each service's latest report. There are none where no broker answers."""
    statuses: dict[str, Status] = {}
    with Subscriber(bus, [Status]) as subscriber:
        deadline_s = time.monotonic() + 2 * STATUS_PERIOD_S
        while not subscriber.problem and (left_s := deadline_s - time.monotonic()) > 0:
            statuses |= {
                each.service: each for each in subscriber.receive(left_s) if isinstance(each, Status)
            }
    return statuses


def check_bus(bus: BusSettings, running: Mapping[str, Status]) -> Iterator[Finding]:
    where = f"{bus.host}:{bus.publish_port} and {bus.subscribe_port}"
    with Publisher(bus) as publisher:
        problem = publisher.problem
    if not problem:
        yield Finding("ok", "bus", f"a broker is running at {where}")
    elif running or (bus.keys and not (bus.keys / f"{BROKER}.key_secret").exists()):
        yield Finding("FAIL", "bus", problem)  # a broker runs already, or this is not its host
    else:
        try:
            with forwarding(bus), Publisher(bus) as publisher:
                publisher.wait_connected(_ANSWER_S)
                problem = publisher.problem
        except CsilocError as error:
            problem = f"{problem} ({error})"
        yield (
            Finding("FAIL", "bus", problem)
            if problem
            else Finding("ok", "bus", f"a broker can run at {where}")
        )
    for name, status in sorted(running.items()):
        if status.state != "running":
            yield Finding(
                "FAIL" if status.state == "failing" else "warn", name, f"{status.state}: {status.detail}"
            )
