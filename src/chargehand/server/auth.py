"""The server's bearer token, and the middleware that every HTTP request passes first."""

import asyncio
import hmac
import os
import re
from collections.abc import Collection
from hashlib import sha256

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chargehand.contracts.errors import ConfigError
from chargehand.server.bodies import MAX_BODY_BYTES, TOO_LARGE
from chargehand.store.redaction import Redactor, register_secrets

BODY_SECONDS = 30.0
TOKEN_VARIABLE = "CHARGEHAND_SERVE_TOKEN"
MIN_TOKEN_CHARS, MAX_TOKEN_CHARS = 16, 1000


def read_token(path: str | None) -> str | None:
    """The token in the UTF-8 file `path` or else in the environment, or None if there is neither.

    The variable is removed either way, so that no worker inherits it.
    """
    text, source = os.environ.pop(TOKEN_VARIABLE, None), TOKEN_VARIABLE
    if path is not None:
        try:
            with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
                text, source = file.read(8 * MAX_TOKEN_CHARS), path
        except UnicodeDecodeError:
            raise ConfigError(f"Can't read the token in {path}: it is not UTF-8 text. Save it as UTF-8.") from None
        except (OSError, ValueError) as error:
            raise ConfigError(f"Can't read the token in {path}: {getattr(error, 'strerror', error)}.") from None
    if text is None:
        return None
    advice = "Make one with `openssl rand -hex 32`."
    if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_CHARS},{MAX_TOKEN_CHARS}}}", token := text.strip()):
        size = f"{MIN_TOKEN_CHARS} to {MAX_TOKEN_CHARS}"
        raise ConfigError(f"The token in {source} must be {size} visible ASCII characters. {advice}")
    redact_token(token)
    if Redactor()(token) == token:
        raise ConfigError(f"The token in {source} looks like a number or a path, so it can't be redacted. {advice}")
    return token


def redact_token(token: str) -> str:
    """Keeps the token out of whatever this process records, and returns it."""
    register_secrets([token], "the server's token")
    return token


class AuthMiddleware:
    """Checks the bearer token, and then the size of the body and the time that it takes to arrive."""

    def __init__(self, app: ASGIApp, token: str, public: Collection[str]) -> None:
        self._app, self._public = app, public
        self._digest = sha256(token.encode()).digest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if scope["path"] in self._public and scope["method"] in ("GET", "HEAD"):
            return await self._app(scope, receive, send)
        if not self._is_authorized(headers.get("authorization", "")):
            refusal = "Send the server's token in a header: Authorization: Bearer TOKEN."
            return await error_response(401, refusal, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                first = None if int(headers.get("content-length", 0)) > MAX_BODY_BYTES else await _read_body(receive)
        except TimeoutError:
            late = f"The request's body took more than {BODY_SECONDS:g} s to arrive."
            return await error_response(408, late, {"Connection": "close"})(scope, receive, send)
        if first is None:
            return await error_response(413, TOO_LARGE)(scope, receive, send)
        unread = [first]

        async def replay_body() -> Message:
            return unread.pop() if unread else await receive()

        if first["type"] == "http.request":
            await self._app(scope, replay_body, send)
        return None

    def _is_authorized(self, authorization: str) -> bool:
        """Digests are compared, so that the time taken says nothing of the token's length either."""
        scheme, _, given = authorization.partition(" ")
        return hmac.compare_digest(sha256(given.strip().encode()).digest(), self._digest) and scheme.lower() == "bearer"


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


async def _read_body(receive: Receive) -> Message | None:
    """The whole body as one message, or the message of a disconnect. None as soon as the body is too large."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            return None
        if not message.get("more_body"):
            return {"type": "http.request", "body": bytes(body)}
    return message
