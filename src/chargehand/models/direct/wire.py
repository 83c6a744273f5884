"""The HTTP client under the SDKs, which holds them to one request a call and sees each answer first."""

from contextvars import ContextVar
from typing import Any

import httpx2

from chargehand.contracts.bodies import check_reply_size, read_error
from chargehand.contracts.limited_stream import limit_body
from chargehand.contracts.messages import ModelError
from chargehand.models.connection import Watch, unreachable
from chargehand.models.direct.clients import TIMEOUT, limits
from chargehand.models.failures import classify
from chargehand.models.network import trust
from chargehand.models.providers import Endpoint


class Exchange:
    """What became of one call's request. Each SDK wraps an exception in its own way, so the facts are kept here."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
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


class _Intercepted(Exception):
    """Ends the SDK's part in a call. The exchange says why."""


class Wire(httpx2.AsyncClient):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(limits=limits(), timeout=TIMEOUT, verify=trust())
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
            exchange.failure = unreachable(self._endpoint, error)
            raise
        exchange.watch.accepted = response.is_success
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


def _holds_error(response: httpx2.Response) -> bool:
    body = response.json()
    return not isinstance(body, dict) or bool(body.get("error"))
