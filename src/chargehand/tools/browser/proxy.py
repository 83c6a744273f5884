"""A SOCKS5 proxy through which all of a browser's connections go, so that it can reach only the allowed hosts.

Playwright's interception misses redirects and the browser's own requests. The proxy also looks up the names, so a
forbidden name never reaches a DNS server, and the address that was checked is the one that is used.
"""

import asyncio
import ipaddress
from collections.abc import Callable
from contextlib import closing, suppress
from secrets import token_hex

from playwright.async_api import ProxySettings

from chargehand.contracts.tools import Scope, ToolError
from chargehand.tools.web.access import WebAccess
from chargehand.tools.web.http import HostUnavailable, admitted, checked_ips

_HOST = f"{token_hex(16)}.invalid"
RESOLVER_RULES = f"MAP {_HOST} 127.0.0.1, MAP * ~NOTFOUND"
"""Chromium finds no name or address but the proxies', which no page can guess. So what bypasses a proxy fails."""
_BYPASS = "<-loopback>,ws://*,wss://*"
"""Loopback addresses go through the proxy too. WebSockets don't, since it could not tell what they send."""
_NO_AUTHENTICATION = b"\x05\x00"
_CONNECTED = b"\x05\x00\x00\x01" + bytes(6)
_CONNECT, _IPV4, _NAME = 1, 1, 3
_TLS_HANDSHAKE = b"\x16"
_CHUNK = 65536


class Proxy:
    """Listens on the loopback interface. `refused` is told the reason for each connection that is not made."""

    def __init__(self, access: WebAccess, scope: Scope, refused: Callable[[str], None]) -> None:
        self._access, self._scope, self._refused = access, scope, refused
        self._connections: set[asyncio.Task[None]] = set()
        self._server: asyncio.Server | None = None

    async def start(self) -> ProxySettings:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return {"server": f"socks5://{_HOST}:{self._server.sockets[0].getsockname()[1]}", "bypass": _BYPASS}

    async def close(self) -> None:
        if self._server is not None:
            self._server.close()
        for each in self._connections:
            each.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            host, port = await _handshake(reader, writer)
            # SOCKS names no scheme, and a host may be allowed only with https.
            first = await reader.readexactly(1)
            scheme, usual = ("https", 443) if first == _TLS_HANDSHAKE else ("http", 80)
            authority = host if port == usual else f"{host}:{port}"
            from_server, to_server = await self._connect(f"{scheme}://{authority}")
        except (ToolError, HostUnavailable) as error:
            self._refused(str(error))
            return
        except (OSError, EOFError, ValueError):
            return
        with closing(to_server):
            to_server.write(first)
            await asyncio.gather(_copy(reader, to_server), _copy(from_server, writer))

    async def _connect(self, origin: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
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


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(_CHUNK):
            writer.write(chunk)
            await writer.drain()
    writer.close()
