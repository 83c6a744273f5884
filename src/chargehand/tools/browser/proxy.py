"""A SOCKS5 proxy through which all of a browser's connections go, so that it can reach only the allowed hosts.

Playwright's interception misses redirects, WebSockets and the browser's own requests. The proxy also looks up the
names, so a forbidden name never reaches a DNS server, and the address that was checked is the one that is used.
It is also the only place that sees what a web worker sends on a WebSocket.
"""

import asyncio
import ipaddress
import re
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import closing, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx2

from chargehand.contracts.tools import Scope, ToolError
from chargehand.tools.browser.tls import multiplexes_sockets, own_certificate
from chargehand.tools.web.access import WebAccess
from chargehand.tools.web.http import HostUnavailable, admitted, checked_ips

_NO_AUTHENTICATION = b"\x05\x00"
_CONNECTED = b"\x05\x00\x00\x01" + bytes(6)
_CONNECT, _IPV4, _NAME = 1, 1, 3
_TLS_HANDSHAKE, _TLS_DATA, _CLIENT_HELLO = 0x16, 0x17, 1
_ONLY_HTTP_1 = b"\x00\x10\x00\x0b\x00\x09\x08http/1.1"
"""The ALPN extension of Chromium's WebSockets. Its other connections also offer HTTP/2."""
_UPGRADE = re.compile(rb"\r\nupgrade: *websocket\r\n", re.IGNORECASE)
_CONTROL_FRAME, _CONTROL_RECORD_BYTES = 0x08, 40
_LONGEST_HEAD = 1 << 20
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_CHUNK = 65536


class Proxy:
    """Listens on the loopback interface. `refused` is told the reason for each connection that is not made.

    `passes` is asked before a WebSocket's first message, with its URL and whether that is surely a message. If it says
    no, the socket is closed.
    """

    def __init__(
        self, access: WebAccess, scope: Scope, refused: Callable[[str], None], passes: Callable[[str, bool], bool]
    ) -> None:
        self._access, self._scope, self._refused, self._passes = access, scope, refused, passes
        self._connections: set[asyncio.Task[Any]] = set()
        self._servers: list[asyncio.Server] = []
        self._relays: dict[str, asyncio.Task[int | None]] = {}
        """By origin, the port that its TLS connections go to in its place, if any."""

    async def start(self) -> str:
        """Returns the proxy's URL."""
        return f"socks5://127.0.0.1:{await self._listen(self._serve)}"

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for each in self._connections:
            each.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _listen(self, serve: Callable[[_Streams], Coroutine[Any, Any, None]], **options: Any) -> int:
        async def guarded(client: _Streams) -> None:
            with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
                try:
                    await serve(client)
                except (ToolError, HostUnavailable) as error:
                    self._refused(str(error))

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._connections.add(task := asyncio.create_task(guarded((reader, writer))))
            task.add_done_callback(self._connections.discard)
            task.add_done_callback(lambda _: writer.close())

        self._servers.append(
            server := await asyncio.start_server(accept, "127.0.0.1", 0, limit=_LONGEST_HEAD, **options)
        )
        return int(server.sockets[0].getsockname()[1])

    async def _serve(self, client: _Streams) -> None:
        host, port = await _handshake(*client)
        # SOCKS names no scheme, and a host may be allowed only with https.
        first = await _opening(client[0])
        scheme, usual = ("https", 443) if first[0] == _TLS_HANDSHAKE else ("http", 80)
        origin, relay = f"{scheme}://{host}" + f":{port}" * (port != usual), None
        if scheme == "https" and (_ONLY_HTTP_1 not in first or origin in self._relays):
            if origin not in self._relays:
                self._connections.add(self._relays.setdefault(origin, asyncio.create_task(self._relay_for(origin))))
            relay = await asyncio.shield(self._relays[origin])
        server = await (asyncio.open_connection("127.0.0.1", relay) if relay else self._connect(origin))
        await _join(client, server, first, _chunks(client[0]) if relay else self._outgoing(client[0], first, origin))

    async def _relay_for(self, origin: str) -> int | None:
        """Starts a relay that keeps a server to HTTP/1.1, unless its WebSockets are known to have own connections."""
        try:
            reader, writer = await self._connect(origin)
        except (ToolError, HostUnavailable):
            del self._relays[origin]
            raise
        with closing(writer), suppress(OSError, EOFError):
            async with asyncio.timeout(self._access.timeout / 4):
                if not await multiplexes_sockets(reader, writer, urlsplit(origin).hostname or ""):
                    return None
        return await self._listen(partial(self._relay, origin, httpx2.create_ssl_context()), ssl=own_certificate()[0])

    async def _relay(self, origin: str, trusted: ssl.SSLContext, client: _Streams) -> None:
        first, server = await _opening(client[0]), await self._connect(origin)
        with closing(server[1]):
            try:
                await server[1].start_tls(trusted, server_hostname=urlsplit(origin).hostname)
            except ssl.SSLCertVerificationError:
                raise HostUnavailable(f"{origin} can't be reached: its certificate is not trusted.") from None
            await _join(client, server, first, self._outgoing(client[0], first, origin))

    async def _outgoing(self, reader: asyncio.StreamReader, first: bytes, origin: str) -> AsyncIterator[bytes]:
        """What the browser sends after `first`, up to a WebSocket message that must not pass."""
        url = origin.replace("http", "ws", 1)
        if first[0] == _TLS_HANDSHAKE and _ONLY_HTTP_1 in first:
            # Two records precede the first frame: the handshake's Finished, and the request to upgrade.
            left = 2
            while (record := await _tls_record(reader))[0] != _TLS_DATA or left:
                # Before TLS 1.3, Finished is not disguised as data.
                is_old = record[0] == _TLS_HANDSHAKE and (record[5] != _CLIENT_HELLO or len(record) < 100)
                left = min(left, 1) if is_old else left - (record[0] == _TLS_DATA)
                yield record
            if not self._passes(url, len(record) - 5 > _CONTROL_RECORD_BYTES):
                return
            yield record
        elif first.startswith(b"GET ") and _UPGRADE.search(first):
            while (head := await reader.readexactly(2))[0] & _CONTROL_FRAME:
                yield head + await reader.readexactly(4 + (head[1] & 0x7F))
            if not self._passes(url + first.split(b" ")[1].decode("latin-1"), True):
                return
            yield head
        async for chunk in _chunks(reader):
            yield chunk

    async def _connect(self, origin: str) -> _Streams:
        address = admitted(self._access, origin, self._scope)
        ips = await checked_ips(self._access, address)
        for ip in ips:
            with suppress(OSError):
                async with asyncio.timeout(self._access.timeout / min(len(ips), 4)):
                    return await asyncio.open_connection(ip, address.port)
        raise HostUnavailable(f"{address.authority} can't be reached: no connection.")


async def _handshake(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    """The host, as a URL writes it, and the port that the client asks for."""
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(_NO_AUTHENTICATION)
    _, command, _, kind = await reader.readexactly(4)
    if command != _CONNECT:
        raise ValueError("Only TCP connections are made.")
    if kind == _NAME:
        host = (await reader.readexactly((await reader.readexactly(1))[0])).decode("ascii")
    else:
        host = str(ipaddress.ip_address(await reader.readexactly(4 if kind == _IPV4 else 16)))
    port = int.from_bytes(await reader.readexactly(2))
    writer.write(_CONNECTED)
    return f"[{host}]" if ":" in host else host, port


async def _opening(reader: asyncio.StreamReader) -> bytes:
    """The start of a connection: all of a TLS hello or of a GET's headers, and else one byte."""
    first = await reader.readexactly(1)
    if first[0] == _TLS_HANDSHAKE:
        return await _tls_record(reader, first)
    return first + await reader.readuntil(b"\r\n\r\n") if first == b"G" else first


async def _tls_record(reader: asyncio.StreamReader, start: bytes = b"") -> bytes:
    head = start + await reader.readexactly(5 - len(start))
    return head + await reader.readexactly(int.from_bytes(head[3:]))


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await reader.read(_CHUNK):
        yield chunk


async def _join(client: _Streams, server: _Streams, first: bytes, outgoing: AsyncIterator[bytes]) -> None:
    with closing(server[1]):
        server[1].write(first)
        await asyncio.gather(_copy(outgoing, server[1]), _copy(_chunks(server[0]), client[1]))


async def _copy(chunks: AsyncIterator[bytes], writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, EOFError):
        async for chunk in chunks:
            writer.write(chunk)
            await writer.drain()
    writer.close()
