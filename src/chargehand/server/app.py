"""Puts the HTTP API and the A2A agent on one port, behind the gate.

What every HTTP request passes first: the bearer token, then the limits on its body.

Finds the bearer token that callers must send.
"""

import asyncio
import hmac
import os
import re
import socket
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from hashlib import sha256
from importlib.metadata import version

import uvicorn
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.server import http
from chargehand.server.a2a import a2a_routes
from chargehand.server.bodies import MAX_BODY_BYTES, TOO_LARGE, explain_validation_errors
from chargehand.server.errors import QueueFull, RequestTooLarge, RunNotFound, ServiceUnavailable, StateConflict
from chargehand.server.http import health_routes, run_routes
from chargehand.server.service import Service
from chargehand.store.redaction import Redactor, register_secrets

PUBLIC = ("/health/live", "/health/ready", "/openapi.json", AGENT_CARD_WELL_KNOWN_PATH)
RETRY_SECONDS = 2
FAREWELL_SECONDS = 2
KEEP_ALIVE_SECONDS = 75
"""Longer than clients and load balancers keep an idle connection, so that none is closed as it is being reused."""
_STATUSES: dict[type, int] = {
    RunNotFound: 404,
    StateConflict: 409,
    RequestTooLarge: 413,
    QueueFull: 429,
    ServiceUnavailable: 503,
}
BODY_SECONDS = 30.0
TOKEN_VARIABLE = "CHARGEHAND_SERVE_TOKEN"
SHORTEST, LONGEST = 16, 1000


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ConfigError(f"--port must be from 0 to 65535, not {port}.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise ConfigError(f"Can't listen on {host}:{port}: {cause}. Choose another --host or --port.") from None
    # Connections inherit it. Without it, a reply's body waits for the caller to acknowledge its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serve_http(service: Service, listener: socket.socket, token: str) -> AsyncIterator["asyncio.Task[None]"]:
    config = uvicorn.Config(
        AuthMiddleware(_app(service), token, PUBLIC),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=FAREWELL_SECONDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield serving
    finally:
        server.should_exit = True
        await serving


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the command's, which drains the runs while the port still answers."""
        yield


def _app(service: Service) -> FastAPI:
    app = FastAPI(
        title=service.team.name,
        description=service.team.description,
        version=version("chargehand"),
        docs_url=None,  # These two pages would load their scripts from other sites.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((ChargehandError, RequestValidationError, HTTPException), _refuse),
    )
    app.include_router(run_routes(service))
    app.include_router(health_routes(service))
    app.router.routes.extend(a2a_routes(service))
    http.complete_openapi(document := app.openapi())
    vars(app).update(openapi=lambda: document)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(
            error.status_code, f"{error.detail}. /openapi.json describes the API.", dict(error.headers or {})
        )
    if isinstance(error, RequestValidationError):
        return error_response(422, explain_validation_errors(error.errors()))
    status = _STATUSES.get(type(error), 422)
    return error_response(status, str(error), {"Retry-After": str(RETRY_SECONDS)} if status in (429, 503) else None)


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, token: str, public: Collection[str]) -> None:
        self._app, self._public = app, public
        self._digest = sha256(token.encode()).digest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if scope["path"] in self._public and scope["method"] in ("GET", "HEAD"):
            return await self._app(scope, receive, send)
        if not self._admits(headers.get("authorization", "")):
            refusal = "Send the server's token in a header: Authorization: Bearer TOKEN."
            return await error_response(401, refusal, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                first = None if int(headers.get("content-length", 0)) > MAX_BODY_BYTES else await _whole(receive)
        except TimeoutError:
            late = f"The request's body took more than {BODY_SECONDS:g} s to arrive."
            return await error_response(408, late, {"Connection": "close"})(scope, receive, send)
        if first is None:
            return await error_response(413, TOO_LARGE)(scope, receive, send)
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
        if len(body) > MAX_BODY_BYTES:
            return None
        if not message.get("more_body"):
            return {"type": "http.request", "body": bytes(body)}
    return message


def read_token(path: str | None) -> str | None:
    """The file's or else the variable's, which is then removed, so that no worker inherits it."""
    text, source = os.environ.pop(TOKEN_VARIABLE, None), TOKEN_VARIABLE
    if path is not None:
        try:
            with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
                text, source = file.read(8 * LONGEST), path
        except UnicodeDecodeError:
            raise ConfigError(f"Can't read the token in {path}: it is not UTF-8 text. Save it as UTF-8.") from None
        except (OSError, ValueError) as error:
            raise ConfigError(f"Can't read the token in {path}: {getattr(error, 'strerror', error)}.") from None
    if text is None:
        return None
    advice = "Make one with `openssl rand -hex 32`."
    if not re.fullmatch(rf"[!-~]{{{SHORTEST},{LONGEST}}}", token := text.strip()):
        raise ConfigError(f"The token in {source} must be {SHORTEST} to {LONGEST} visible ASCII characters. {advice}")
    redact_token(token)
    if Redactor()(token) == token:
        raise ConfigError(f"The token in {source} looks like a number or a path, so it can't be redacted. {advice}")
    return token


def redact_token(token: str) -> str:
    """Keeps it out of whatever this process records."""
    register_secrets([token], "the server's token")
    return token
