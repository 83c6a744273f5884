"""A Chat Completions server on loopback that answers `item-N` with `answer-N` after a delay, and counts.

It shares the processor with the client under test, so it reads no more of HTTP or JSON than it must.
`GET /reset/DELAY` starts a new count, and `GET /counts` reports it.
"""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from typing import Any, cast

ITEM = re.compile(rb"item-(\d+)")
LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
STREAM = re.compile(rb'"stream": *true')
USAGE = {"prompt_tokens": 40, "completion_tokens": 4, "total_tokens": 44}
SAID = {"role": "assistant", "content": "answer-%b"}


def template(kind: str, **parts: object) -> bytes:
    return json.dumps({"id": "chatcmpl-1", "object": kind, "created": 1, "model": "stand-in", **parts}).encode()


def event(**parts: object) -> bytes:
    return b"data: %b\n\n" % template("chat.completion.chunk", **parts)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def whole(body: bytes, status: bytes = b"200 OK") -> bytes:
    return b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


PLAIN = template("chat.completion", choices=[{"index": 0, "message": SAID, "finish_reason": "stop"}], usage=USAGE)
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
STREAM_TEXT = event(choices=[{"index": 0, "delta": SAID, "finish_reason": None}])
STREAM_TAIL = (
    chunk(event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]))
    + chunk(event(choices=[], usage=USAGE))
    + chunk(b"data: [DONE]\n\n")
    + chunk(b"")
)


@dataclass
class Counts:
    delay: float = 0
    requests: int = 0
    streamed: int = 0
    in_flight: int = 0
    peak: int = 0
    cpu_at_start: float = field(default_factory=time.process_time)

    def report(self) -> dict[str, float]:
        used = time.process_time() - self.cpu_at_start
        return {"requests": self.requests, "streamed": self.streamed, "peak": self.peak, "server_cpu_seconds": used}


class Connection(asyncio.Protocol):
    counts = Counts()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.unread = cast(asyncio.Transport, transport), b""

    def data_received(self, data: bytes) -> None:
        self.unread += data
        while (start := self.unread.find(b"\r\n\r\n") + 4) >= 4:
            length = LENGTH.search(self.unread, 0, start)
            end = start + (int(length[1]) if length else 0)
            if len(self.unread) < end:
                return
            path, body, self.unread = self.unread.split(b" ", 2)[1], self.unread[start:end], self.unread[end:]
            self.handle(path, body)

    def handle(self, path: bytes, body: bytes) -> None:
        if path == b"/v1/chat/completions":
            self.complete(body)
        elif path == b"/counts":
            self.transport.write(whole(json.dumps(self.counts.report()).encode()))
        elif path.startswith(b"/reset/"):
            Connection.counts = Counts(delay=float(path.removeprefix(b"/reset/")))
            self.transport.write(whole(b"{}"))
        else:
            self.transport.write(whole(b'{"error": {"message": "No such path."}}', b"404 Not Found"))

    def complete(self, body: bytes) -> None:
        counts = self.counts
        counts.requests += 1
        if not (item := ITEM.search(body)):
            self.transport.write(whole(b'{"error": {"message": "The request names no item."}}', b"400 Bad Request"))
            return
        counts.in_flight += 1
        counts.peak = max(counts.peak, counts.in_flight)
        if STREAM.search(body):
            counts.streamed += 1
            reply = STREAM_HEAD + chunk(STREAM_TEXT % item[1]) + STREAM_TAIL
        else:
            reply = whole(PLAIN % item[1])
        asyncio.get_running_loop().call_later(counts.delay, self.answer, counts, reply)

    def answer(self, counts: Counts, reply: bytes) -> None:
        counts.in_flight -= 1
        if not self.transport.is_closing():
            self.transport.write(reply)


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    # The pipe closes however the benchmark ends, so the server is never left behind.
    await asyncio.to_thread(sys.stdin.read)


@dataclass(frozen=True)
class StandIn:
    """The benchmark's handle on the server's process."""

    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def get(self, path: str) -> dict[str, Any]:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path)
            return dict(json.load(connection.getresponse()))
        finally:
            connection.close()


@contextmanager
def started() -> Iterator[StandIn]:
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        yield StandIn(int(process.stdout.readline()))


if __name__ == "__main__":
    asyncio.run(serve())
