"""What publishers, subscribers and the broker share: addresses, socket options and the state of a link."""

import ipaddress
import time
from pathlib import Path
from typing import Self

import zmq

from csiloc_bus.keys import BROKER, read_key
from csiloc_bus.settings import BusSettings
from csiloc_proto.errors import CsilocError

Socket = zmq.Socket[bytes]

QUEUE_MESSAGES = 4096  # at a publisher, and at the broker for each peer
_GREETING_S = 2.0
_LINGER_MS = 1000

_PROBLEMS = {
    zmq.EVENT_HANDSHAKE_SUCCEEDED: None,
    zmq.EVENT_CONNECT_RETRIED: "no broker answers at {}; start `csiloc broker`",
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "the broker at {} does not allow this key to {}; see `csiloc keys`",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "the broker at {} and this host must both use keys, or neither",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "the broker at {} hung up; check `keys` and `broker.key` here",
}


def address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def open_socket(context: zmq.Context[Socket], kind: int, host: str, keys: Path | None) -> Socket:
    """A socket that is ready to bind or connect to `host`, which may leave loopback only with keys."""
    if not keys and not is_loopback(host):
        raise CsilocError(
            f"a bus at {host} leaves this host, so it needs keys; make them with `csiloc keys FOLDER` "
            "and set `keys` under [bus]"
        )
    socket = context.socket(kind)
    socket.ipv6 = ":" in host
    socket.linger = 0
    socket.sndhwm = socket.rcvhwm = QUEUE_MESSAGES
    # libzmq's own heartbeats can abort a process whose queue is full, so TCP watches the link instead.
    socket.tcp_keepalive = socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = 1
    socket.tcp_keepalive_cnt = 2
    return socket


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Link:
    """One connection to the broker, which mends itself. It belongs to one thread at a time."""

    def __init__(self, settings: BusSettings, kind: int, port: int, options: dict[int, int]) -> None:
        self._address = address(settings.host, port)
        self._problem: str | None = f"the broker at {self._address} has not answered yet"
        self._purpose = "read" if kind == zmq.SUB else "publish"
        self._handshake_failed = False
        # A context of its own, because only ending a context waits for the last messages to leave.
        self._context: zmq.Context[Socket] = zmq.Context()
        try:
            self._socket = open_socket(self._context, kind, settings.host, settings.keys)
            self._connect(settings, options)
        except CsilocError:
            self._context.destroy()
            raise

    def _connect(self, settings: BusSettings, options: dict[int, int]) -> None:
        socket = self._socket
        for option, value in options.items():
            socket.set(option, value)
        # TCP's own retries slow down, and would be late after an outage: connect afresh instead.
        socket.connect_timeout, socket.tcp_maxrt = 1000, 2000
        if settings.keys:
            secret = read_key(settings.keys / f"{settings.key}.key_secret")
            socket.curve_serverkey = read_key(settings.keys / f"{BROKER}.key")
            socket.curve_secretkey = secret
            socket.curve_publickey = zmq.curve_public(secret)
        self._events = socket.get_monitor_socket(sum(_PROBLEMS))
        try:
            socket.connect(self._address)
        except zmq.ZMQError as error:
            raise CsilocError(
                f"{settings.host!r} is not a host name or address; check the bus's host"
            ) from error

    @property
    def problem(self) -> str | None:
        """Why there is no connection, as a line for the user, or None while there is one."""
        while self._events.poll(0):
            event = int.from_bytes(self._events.recv_multipart()[0][:2], "little")
            retry = event == zmq.EVENT_CONNECT_RETRIED
            if not (retry and self._handshake_failed):  # a retry follows each refusal, and says less
                text = _PROBLEMS[zmq.Event(event)]
                self._problem = text and text.format(self._address, self._purpose)
            self._handshake_failed = not retry and self._problem is not None
        return self._problem

    def wait_connected(self, timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while self.problem and (left_s := deadline - time.monotonic()) > 0:
            self._events.poll(round(left_s * 1000))
        self._socket.poll(0)  # after a reconnection, ZeroMQ renews subscriptions only when it is called
        return self.problem is None

    def close(self) -> None:
        if not self._context.closed:
            connected = self.problem is None
            self._socket.disable_monitor()
            self._events.close(0)
            self._socket.close(_LINGER_MS if connected else 0)
            self._context.term()

    def __enter__(self) -> Self:
        """Give a broker that is running the time to answer, so that the first messages are not lost."""
        self._events.poll(round(_GREETING_S * 1000))
        self.wait_connected(0)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
