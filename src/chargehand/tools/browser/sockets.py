"""The WebSockets of a session's pages. They are opened from here and never by Chromium, so each message is seen.

Playwright replaces a page's `WebSocket`, but not a web worker's. Chromium can't connect any socket, so that one fails.
"""

import asyncio
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import aiohttp
import httpx2
from playwright.async_api import BrowserContext, Error, WebSocket, WebSocketRoute
from yarl import URL

from chargehand.contracts.tools import Scope, ToolError
from chargehand.tools.browser.access import BrowserAccess, matches, origin_of
from chargehand.tools.browser.gate import Gate
from chargehand.tools.browser.state import SessionState
from chargehand.tools.web.http import HostUnavailable, admitted, checked_ips

_HEARTBEAT = re.compile(r"\d?|.{0,40}\b(ping|pong|heartbeat|keep-?alive)\b.{0,40}", re.IGNORECASE)
_ABNORMAL_CLOSE = 1006
# Playwright's route does not say which frame opened a socket, and a binding does.
_ANNOUNCE = """window.WebSocket = new Proxy(WebSocket, {construct(target, [url, ...rest], made) {
    chargehandSocket(new URL(url, document.baseURI).href.replace(/^http/, 'ws'), navigator.userAgent)
    return Reflect.construct(target, [url, ...rest], made)
}})"""


class Sockets:
    """A socket to an allowed host may listen. What it sends can't be held, so that needs `allow` or `reads`."""

    def __init__(self, access: BrowserAccess, scope: Scope, state: SessionState, gate: Gate) -> None:
        self._access, self._scope, self._state, self._gate = access, scope, state, gate
        self._openers = defaultdict[str, asyncio.Queue[tuple[str, str]]](asyncio.Queue)
        """By a socket's URL, the frame's URL and the user agent for each that a page has just made."""
        self._tasks: set[asyncio.Task[None]] = set()

    async def attach(self, context: BrowserContext) -> None:
        def announced(source: dict[str, Any], url: str, agent: str) -> None:
            self._openers[url].put_nowait((source["frame"].url, agent))

        async def route(page: WebSocketRoute) -> None:
            """The page's socket opens when this returns."""
            opened = asyncio.Event()
            self._tasks.add(task := asyncio.create_task(self._serve(context, page, opened)))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: opened.set())
            await opened.wait()

        context.on("page", lambda page: page.on("websocket", self._not_routed))
        await context.expose_binding("chargehandSocket", announced)
        await context.route_web_socket(lambda url: True, route)
        await context.add_init_script(_ANNOUNCE)

    async def close(self) -> None:
        for each in self._tasks:
            each.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _not_routed(self, socket: WebSocket) -> None:
        if refusal := self._gate.refusal(socket.url):
            self._state.block(refusal)
            return
        target, cause = f"a WebSocket handshake to {origin_of(socket.url)}", "A web worker can't open a socket."
        self._state.note(f"Not sent: {target}. {cause}")
        self._state.keep(self._state.doubts, target, cause)

    async def _serve(self, context: BrowserContext, page: WebSocketRoute, opened: asyncio.Event) -> None:
        outgoing = asyncio.Queue[str | bytes | None]()
        page.on_message(lambda message: outgoing.put_nowait(message) if self._passes(page.url, message) else None)
        page.on_close(lambda code, reason: outgoing.put_nowait(None))
        code = _ABNORMAL_CLOSE
        try:
            async with aiohttp.ClientSession(middlewares=[_no_redirects]) as client:
                async with asyncio.timeout(self._access.web.timeout):
                    server = await self._connect(client, context, page)
                opened.set()
                async with asyncio.TaskGroup() as group:
                    sending = group.create_task(_send(outgoing, server))
                    async for message in server:
                        if message.type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                            page.send(message.data)
                    outgoing.put_nowait(None)
                    await sending
                code = server.close_code or code
        except (ToolError, HostUnavailable) as error:
            self._state.block(str(error))
        except (aiohttp.ClientError, OSError, ValueError, Error):
            self._state.block(f"The WebSocket to {origin_of(page.url)} did not open.")
        await page.close(code=code)

    async def _connect(
        self, client: aiohttp.ClientSession, context: BrowserContext, page: WebSocketRoute
    ) -> aiohttp.ClientWebSocketResponse:
        frame, agent = await self._openers[page.url].get()
        if refusal := self._gate.refusal(page.url, agent, *page.protocols):
            raise ToolError(refusal)
        url, web = page.url.replace("ws", "http", 1), self._access.web
        address = admitted(web, origin_of(url), self._scope)
        headers = {"Host": address.authority, "User-Agent": agent}
        headers["Origin"] = origin_of(frame) if frame.startswith("http") else "null"
        is_own = _site(URL(frame).raw_host or "") == _site(address.host)
        if cookies := [each for each in await context.cookies(url) if is_own or each["sameSite"] == "None"]:
            headers["Cookie"] = "; ".join(f"{each['name']}={each['value']}" for each in cookies)
        is_secure = address.scheme == "https"
        cause = "no connection"
        for ip in await checked_ips(web, address):
            # The path is as the page wrote it, since another spelling would break a signed URL.
            target = origin_of(str(replace(address, host=ip))) + url.removeprefix(origin_of(url))
            try:
                return await client.ws_connect(
                    URL(target, encoded=True),
                    protocols=page.protocols,
                    headers=headers,
                    max_msg_size=web.max_bytes,
                    ssl=httpx2.create_ssl_context() if is_secure else True,
                    server_hostname=address.host if is_secure else None,
                )
            except aiohttp.ClientConnectorError as error:
                cause = "its certificate is not trusted" if "CERTIFICATE" in str(error).upper() else cause
        raise HostUnavailable(f"{address.authority} can't be reached: {cause}.")

    def _passes(self, url: str, message: str | bytes) -> bool:
        access, gate = self._access, self._gate
        text = message if isinstance(message, str) else message.decode(errors="replace")
        if refusal := gate.refusal(url, text):
            self._state.block(refusal)
            return False
        passes = matches(access.reads, url) or (matches(access.allow, url) and not gate.replaying)
        if not gate.replaying and not _HEARTBEAT.fullmatch(text):
            gate.note_submission()
            if not passes:
                cause = "It can't be held for approval, so its host must be in `allow` or `reads`."
                self._state.not_sent(f"a WebSocket message to {origin_of(url)}", cause)
        return passes


def _site(host: str) -> str:
    """Hosts of one site share their `SameSite` cookies. Under a suffix such as co.uk, a site has three labels."""
    labels = host.split(".")
    if labels[-1].isdigit():
        return host
    return ".".join(labels[-3 if len(labels) > 2 and len(labels[-1]) == 2 and len(labels[-2]) <= 3 else -2 :])


async def _send(outgoing: asyncio.Queue[str | bytes | None], server: aiohttp.ClientWebSocketResponse) -> None:
    """Sends messages until None. The close frame has no reason, which would be a message by another name."""
    with suppress(aiohttp.ClientError, OSError):
        while (message := await outgoing.get()) is not None:
            await (server.send_str(message) if isinstance(message, str) else server.send_bytes(message))
    await server.close()


async def _no_redirects(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would follow one to any host. A browser follows none for a socket."""
    if (response := await send(request)).status != 101:
        response.close()
        raise aiohttp.ClientError
    return response
