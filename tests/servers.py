"""A stand-in for a Chat Completions server, on loopback.

with ChatServer(lambda body: "Paris") as server:
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ...
    assert server.requests[0]["model"] == "stand-in"
"""

import json
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Reply:
    """What to answer. Left alone, the usage is a token for every four characters."""

    text: str = ""
    tool_calls: Sequence[tuple[str, Any]] = ()
    """Pairs of a name and its arguments, as data or as JSON text."""
    finish: str | None = None
    usage: tuple[int, int] | bool = True
    """Input and output tokens, or False to report none."""
    status: int = 200
    """With any other status, `text` is the error's message."""
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0.0
    body: str | bytes | dict | list | None = None
    """Sent as it is, in place of a completion. A list is sent piece by piece, and a number in it is a pause."""
    drop: bool = False
    """Breaks the connection after `body`, or with no answer if there is none."""


class ChatServer:
    """Answers each request with `respond(body)`: a Reply, the reply's text, or data to write as JSON text.

    `requests`, `paths` and `headers` hold what came in, in order. `peak` is the most requests open at once.
    """

    def __init__(self, respond: Callable[[dict], Reply | str | dict | list], tls: ssl.SSLContext | None = None) -> None:
        self.respond = respond
        self.requests: list[dict] = []
        self.paths: list[str] = []
        self.headers: list[dict[str, str]] = []
        self.peak = 0
        self._open = 0
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._sockets: list[socket.socket] = []
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self) -> "ChatServer":
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def sse(*events: dict | str) -> str:
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)


class _Listener(ThreadingHTTPServer):
    request_queue_size = 2048
    owner: ChatServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.owner._sockets.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        """Keeps stderr for the code under test."""

    def do_POST(self) -> None:
        owner = self.server.owner
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = json.loads(raw) if raw.startswith(b"{") else {}
        with owner._lock:
            owner.requests.append(request)
            owner.paths.append(self.path)
            owner.headers.append({name.lower(): value for name, value in self.headers.items()})
            number = len(owner.requests)
            owner._open += 1
            owner.peak = max(owner.peak, owner._open)
        try:
            reply = owner.respond(request)
            if not isinstance(reply, Reply):
                reply = Reply(reply if isinstance(reply, str) else json.dumps(reply))
            owner._stopping.wait(reply.delay)
        finally:
            with owner._lock:
                owner._open -= 1
        self.close_connection = reply.drop
        if reply.body is not None:
            self._send(reply, reply.body)
        elif reply.status != 200:
            self._send(reply, {"error": {"message": reply.text or "The stand-in was told to fail."}})
        elif not reply.drop:
            self._send(reply, _completion(reply, request, number))

    def _send(self, reply: Reply, body: str | bytes | dict | list) -> None:
        pieces = body if isinstance(body, list) else [json.dumps(body) if isinstance(body, dict) else body]
        streamed = any(isinstance(piece, str) and piece.startswith(("data:", "event:", ":")) for piece in pieces)
        self.send_response(reply.status)
        kind = "text/event-stream" if streamed else "application/json"
        for name, value in {"content-type": kind, "transfer-encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            if isinstance(piece, int | float):
                self.server.owner._stopping.wait(piece)
            elif data := piece.encode() if isinstance(piece, str) else piece:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if not reply.drop:
            self.wfile.write(b"0\r\n\r\n")


def _completion(reply: Reply, request: dict, number: int) -> dict | str:
    calls = [
        {
            "index": index,
            "id": f"call_{number}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for index, (name, given) in enumerate(reply.tool_calls)
    ]
    finish = reply.finish or ("tool_calls" if calls else "stop")
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": request.get("model", "")}
    usage = {}
    if reply.usage:
        written = len(reply.text) + sum(len(call["function"]["arguments"]) for call in calls)
        counted = len(json.dumps(request.get("messages", []))) // 4, written // 4 + 1
        read, wrote = counted if reply.usage is True else reply.usage
        usage = {"usage": {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}}
    if not request.get("stream"):
        message = {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return head | {"object": "chat.completion", "choices": [choice]} | usage
    head["object"] = "chat.completion.chunk"
    half = len(reply.text) // 2
    deltas = [{"role": "assistant", "content": reply.text[:half]}, {"content": reply.text[half:]}]
    deltas += [{"tool_calls": [call]} for call in calls]
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if usage:
        chunks.append(head | {"choices": []} | usage)
    return sse(*chunks, "[DONE]")
