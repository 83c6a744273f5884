"""A server at a URL."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from chargehand.contracts.limited_stream import limit_body
from chargehand.tools.mcp.server import MOST_BYTES, Server

_CONNECT_SECONDS = 30
_TURNED_AWAY = (401, 403, 429)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _BadResponse(httpx2.RequestError):
    """The SDK hands on an error of this kind, where it would lose the status."""

    def __init__(self, cause: str, *, turned_away: bool = False) -> None:
        super().__init__(cause)
        self.turned_away = turned_away


class Remote:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._status = 0

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        url = self._server.url
        if self._server.transport == "sse":
            async with sse_client(url, httpx_client_factory=self._client, max_sse_event_size=MOST_BYTES) as streams:
                yield streams
            return
        async with (
            self._client() as client,
            streamable_http_client(
                url, http_client=client, max_sse_event_size=MOST_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    async def stop(self, *, gently: bool) -> None:
        """Leaving `streams` has ended the session."""

    def cause(self, error: BaseException | None) -> str | None:
        """It never gives the URL, which may hold a secret."""
        network = _network_error(error)
        if isinstance(network, _BadResponse):
            return str(network)
        if network is not None:
            verb = "can't be reached" if never_arrived(error) else "broke off the connection"
            return f"{verb} ({str(network) or type(network).__name__})"
        return f"answered HTTP {self._status}. Check its url and type" if self._status >= 300 else None

    def last_words(self) -> str:
        return ""

    def _client(self, headers: object = None, timeout: object = None, auth: object = None) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=dict(self._server.headers),
            # The run's deadlines end a slow call, and its concurrency limits their number.
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None),
            trust_env=httpx2.URL(self._server.url).host not in _LOOPBACK or self._server.url.startswith("https"),
            event_hooks={"response": [self._screen]},
        )

    async def _screen(self, response: httpx2.Response) -> None:
        status, request = response.status_code, response.request
        # A stream of events lasts as long as its session, and the SDK limits each event.
        if not (response.is_success and "text/event-stream" in response.headers.get("content-type", "")):
            limit_body(response, _check_size)
        # An older server may answer the SDK's probe for the protocol's version in any way, and is then asked again.
        if request.headers.get("mcp-method") == "server/discover":
            return
        if request.method == "POST" or self._server.transport == "sse":
            self._status = 0 if response.is_success or status in (307, 308) else status
        if status in _TURNED_AWAY:
            advice = "" if status == 429 else ". Give it a valid token in its headers: there is no OAuth sign-in"
            raise _BadResponse(f"answered HTTP {status}{advice}", turned_away=True)
        if status > 500:  # A gateway can't tell how far the server got.
            raise _BadResponse(f"answered HTTP {status}")
        if response.is_success and (size := response.headers.get("content-length", "")).isdecimal():
            _check_size(int(size))


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise _BadResponse(f"sent a message of over {MOST_BYTES // 10**6} MB")


def never_arrived(error: BaseException | None) -> bool:
    """Whether the request that ended so can have had no effect."""
    network = _network_error(error)
    if isinstance(network, _BadResponse):
        return network.turned_away
    return isinstance(network, httpx2.ConnectError | httpx2.ConnectTimeout)


def _network_error(error: BaseException | None) -> httpx2.RequestError | None:
    return next((each for each in (error, error and error.__cause__) if isinstance(each, httpx2.RequestError)), None)
