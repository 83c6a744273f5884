"""The HTTP client under the providers' SDKs, which stops them from retrying or following a redirect."""

from contextvars import ContextVar
from typing import Any

import httpx2

from chargehand.contracts.http_limits import check_reply_size, read_error
from chargehand.contracts.limited_stream import limit_body
from chargehand.contracts.messages import ModelError
from chargehand.models.connection import ProgressMonitor, connection_error
from chargehand.models.errors import classify
from chargehand.models.network import CONNECT_SECONDS, KEEP_ALIVE_SECONDS, raise_socket_limit, ssl_context
from chargehand.models.providers import Endpoint

# Silence is timed by the monitor of each call.
TIMEOUT = httpx2.Timeout(None, connect=CONNECT_SECONDS)


class Exchange:
    """What became of one call's request. Each SDK wraps an exception in its own way, so the facts are kept here."""

    def __init__(self, monitor: ProgressMonitor) -> None:
        self.monitor = monitor
        self.response: httpx2.Response | None = None
        self.failure: ModelError | None = None
        self.whole: httpx2.Response | None = None
        """A reply in plain JSON to a request for a stream, kept for the SDK's other parser."""

    def check_size(self, size: int) -> None:
        try:
            check_reply_size(size)
        except ModelError as error:
            self.failure = error
            raise


EXCHANGE: ContextVar[Exchange] = ContextVar("exchange")


class InterceptingClient(httpx2.AsyncClient):
    """Allows one request a call, and sees each response before the SDK does."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(limits=limits(), timeout=TIMEOUT, verify=ssl_context())
        self._endpoint = endpoint

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = EXCHANGE.get()
        if exchange.whole is not None:
            return exchange.whole
        if exchange.response is not None:
            # Only the first request was reserved for.
            exchange.failure = exchange.failure or ModelError("unavailable", "The reply was left unfinished.")
            raise _Intercepted
        request.extensions["timeout"] = TIMEOUT.as_dict()
        try:
            # A redirect would carry a key in a provider's own header to another host.
            response = exchange.response = await super().send(request, stream=True, follow_redirects=False)
        except httpx2.TransportError as error:
            exchange.failure = connection_error(self._endpoint, error)
            raise
        exchange.monitor.accepted = response.is_success
        if not response.is_success:
            exchange.failure = classify(
                response.status_code, await read_error(response.aiter_bytes()), response.headers
            )
            raise _Intercepted
        limit_body(response, exchange.check_size)
        if "json" not in response.headers.get("content-type", ""):
            return response
        await response.aread()
        if _holds_error(response):
            exchange.failure = classify(response.status_code, response.text, response.headers)
        else:
            exchange.whole = response
        raise _Intercepted


class _Intercepted(Exception):
    """Stops the SDK from going on with a call. The `Exchange` has the reason."""


def _holds_error(response: httpx2.Response) -> bool:
    body = response.json()
    return not isinstance(body, dict) or bool(body.get("error"))


def limits() -> httpx2.Limits:
    """The scheduler bounds the calls in flight, so a call waits here only if it would find no file descriptor."""
    most = raise_socket_limit()
    return httpx2.Limits(max_connections=most, max_keepalive_connections=most, keepalive_expiry=KEEP_ALIVE_SECONDS)
