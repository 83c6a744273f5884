"""The messages between the supervisor and the pool, and the blocking end of their sockets.

Lets running user code reach the `serve` function of its call.
"""

import socket
import struct
from contextvars import ContextVar
from enum import IntEnum
from typing import Any

from chargehand.contracts.tools import RequestHandler

Bytes = bytes | bytearray | memoryview
HEADER = struct.Struct("!BqQ")
"""A message's kind, a number whose meaning the kind gives, and the length of its body."""
UNCACHED = -1
context_channel: ContextVar[RequestHandler | None] = ContextVar("chargehand_line", default=None)
"""For calls that share the supervisor's process."""
process_channel: RequestHandler | None = None
"""For a pool process. It runs one call at a time, so all its threads belong to that call."""


class MessageKind(IntEnum):
    # To the zygote. The number is a worker's.
    SETUP = 1
    SPAWN = 2
    KILL = 3
    # From the zygote.
    LOADING = 4  # The number is a function's.
    READY = 5  # The number is 1 if what it loaded survives a fork.
    EXITED = 6  # The body says how.
    # To a worker. The number is a function's.
    DEFINE = 7
    CALL = 8
    GO = 9
    REPLY = 10
    # From a worker.
    ARMED = 11
    TELL = 12
    RETURNED = 13
    FAILED = 14
    # From either. The body says why.
    BAD_FUNCTION = 15
    BAD_ARGUMENTS = 16
    # To a worker, before a call.
    SETTINGS = 17
    UPDATES = 18
    # From a worker.
    BAD_SETTINGS = 19
    LOG = 20  # At any time.
    # To a worker, in place of a call. The reply's body says what went wrong.
    FINISH = 21


def send(sock: socket.socket, kind: MessageKind, number: int = 0, body: Bytes = b"") -> None:
    header = HEADER.pack(kind, number, len(body))
    if len(body) < 1 << 16:
        sock.sendall(header + body)
    else:
        sock.sendall(header)
        sock.sendall(body)


def receive(sock: socket.socket) -> tuple[int, int, bytearray]:
    kind, number, size = HEADER.unpack(read(sock, HEADER.size))
    return kind, number, read(sock, size)


def read(sock: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := sock.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data


def send_to_parent(kind: str, payload: Any) -> Any:
    """Sends a message to the running call's `serve`, and returns its reply. Outside a call it returns None."""
    line = context_channel.get() or process_channel
    return None if line is None else line(kind, payload)
