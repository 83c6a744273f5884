"""What every HTTP request passes first: the bearer token, then the limits on its body."""

import asyncio
import hmac
from collections.abc import Collection
from hashlib import sha256

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chargehand.interop.bodies import MOST_BYTES, TOO_LARGE

BODY_SECONDS = 30.0


def problem(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


class Gate:
    def __init__(self, app: ASGIApp, token: str, public: Collection[str]) -> None:
        self._app, self._public = app, public
        self._digest = sha256(token.encode()).digest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if scope["path"] in self._public and scope["method"] in ("GET", "HEAD"):
            return await self._app(scope, receive, send)
        if not self._admits(headers.get("authorization", "")):
            refusal = "Send the server's token in a header: Authorization: Bearer TOKEN."
            return await problem(401, refusal, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                first = None if int(headers.get("content-length", 0)) > MOST_BYTES else await _whole(receive)
        except TimeoutError:
            late = f"The request's body took more than {BODY_SECONDS:g} s to arrive."
            return await problem(408, late, {"Connection": "close"})(scope, receive, send)
        if first is None:
            return await problem(413, TOO_LARGE)(scope, receive, send)
        unread = [first]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        if first["type"] == "http.request":
            await self._app(scope, again, send)
        return None

    def _admits(self, authorization: str) -> bool:
        """Digests are compared, so that the time taken says nothing of the token's length either."""
        scheme, _, given = authorization.partition(" ")
        return hmac.compare_digest(sha256(given.strip().encode()).digest(), self._digest) and scheme.lower() == "bearer"


async def _whole(receive: Receive) -> Message | None:
    """The body as one message, or the caller's leaving. None as soon as it is too large."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MOST_BYTES:
            return None
        if not message.get("more_body"):
            return {"type": "http.request", "body": bytes(body)}
    return message
