"""Serves the HTTP API and the A2A agent on one port, behind the auth middleware."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version

import uvicorn
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.server import http
from chargehand.server.a2a import a2a_routes
from chargehand.server.auth import AuthMiddleware, error_response
from chargehand.server.bodies import explain_validation_errors
from chargehand.server.errors import QueueFull, RequestTooLarge, RunNotFound, ServiceUnavailable, StateConflict
from chargehand.server.http import health_routes, run_routes
from chargehand.server.service import Service

PUBLIC_PATHS = ("/health/live", "/health/ready", "/openapi.json", AGENT_CARD_WELL_KNOWN_PATH)
RETRY_SECONDS = 2
SHUTDOWN_SECONDS = 2
KEEP_ALIVE_SECONDS = 75
"""Longer than clients and load balancers keep an idle connection, so that none is closed as it is being reused."""
_STATUSES: dict[type, int] = {
    RunNotFound: 404,
    StateConflict: 409,
    RequestTooLarge: 413,
    QueueFull: 429,
    ServiceUnavailable: 503,
}


def listen(host: str, port: int) -> socket.socket:
    """Binds the server's socket. Raises ConfigError if the address can't be used."""
    if not 0 <= port <= 65535:
        raise ConfigError(f"--port must be from 0 to 65535, not {port}.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise ConfigError(f"Can't listen on {host}:{port}: {cause}. Choose another --host or --port.") from None
    # Connections inherit this option. Without it, a reply's body waits for the caller to acknowledge the headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serve_http(service: Service, listener: socket.socket, token: str) -> AsyncIterator["asyncio.Task[None]"]:
    """Serves on `listener` for as long as the block lasts."""
    config = uvicorn.Config(
        AuthMiddleware(_app(service), token, PUBLIC_PATHS),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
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
        """Leaves signals to the command, which drains the runs while the port still answers."""
        yield


def _app(service: Service) -> FastAPI:
    app = FastAPI(
        title=service.team.name,
        description=service.team.description,
        version=version("chargehand"),
        docs_url=None,  # These two pages would load their scripts from other sites.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((ChargehandError, RequestValidationError, HTTPException), _handle_error),
    )
    app.include_router(run_routes(service))
    app.include_router(health_routes(service))
    app.router.routes.extend(a2a_routes(service))
    http.complete_openapi(document := app.openapi())
    vars(app).update(openapi=lambda: document)
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(
            error.status_code, f"{error.detail}. /openapi.json describes the API.", dict(error.headers or {})
        )
    if isinstance(error, RequestValidationError):
        return error_response(422, explain_validation_errors(error.errors()))
    status = _STATUSES.get(type(error), 422)
    return error_response(status, str(error), {"Retry-After": str(RETRY_SECONDS)} if status in (429, 503) else None)
