"""The viewer's web server: the pages, the endpoints, and the check of each request's host, origin and token."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from threading import Thread
from zlib import crc32

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.store.blobs import encode
from chargehand.store.database import StoreLocation
from chargehand.viewer.actions import run_action
from chargehand.viewer.api import ENDPOINTS, Query
from chargehand.viewer.assets import BASE_CSP, bundle_css, bundle_js, static_text
from chargehand.viewer.cache import RunCache
from chargehand.viewer.status import CommandFormatter

LARGEST_ACTION = 16 * 2**20
_USUAL_PORTS = range(20_000, 32_000)
"""Below the ports that systems hand out, and above those that browsers refuse."""
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": f"{BASE_CSP}; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@contextmanager
def serve_viewer(location: StoreLocation, *, port: int | None = None, command: CommandFormatter) -> Iterator[str]:
    """Serves the store, and yields the link to open. The token is in the fragment, which reaches no server or log."""
    token = secrets.token_hex(24)  # A terminal would leave a final "-" out of the link.
    with (
        closing(RunCache(location, command)) as run_cache,
        _listen(port, run_cache.store().name) as listener,
        closing(asyncio.new_event_loop()) as loop,
    ):
        # One thread reads, so no answer is made from a run that is being advanced.
        reader = ThreadPoolExecutor(1)
        runner = web.AppRunner(_application(run_cache, reader, token), access_log=None, shutdown_timeout=1)
        thread = Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(_start(runner, listener), loop).result()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/#/?token={token}"
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            reader.shutdown(cancel_futures=True)


async def _start(runner: web.AppRunner, listener: socket.socket) -> None:
    await runner.setup()
    await web.SockSite(runner, listener).start()


def _listen(port: int | None, store: str) -> socket.socket:
    """A store has a usual port, since a browser keeps the person's place and drafts for one port only."""
    if port is None:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", _USUAL_PORTS[crc32(os.fsencode(store)) % len(_USUAL_PORTS)]))
    try:
        return socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ConfigError(f"Can't listen on port {port}: {cause}. Name another, or leave out --port.") from None


def _application(run_cache: RunCache, reader: Executor, token: str) -> web.Application:
    pages = {
        "": (static_text("index.html"), "text/html"),
        "icon.svg": (static_text("icon.svg"), "image/svg+xml"),
        "viewer.js": (bundle_js(), "text/javascript"),
        "viewer.css": (bundle_css(), "text/css"),
    }

    async def page(request: web.Request) -> web.Response:
        if (found := pages.get(request.match_info["path"])) is None:
            return _error_response(404, "The viewer has no such page.")
        return web.Response(text=found[0], content_type=found[1])

    async def query(request: web.Request) -> web.Response:
        if (answer := ENDPOINTS.get(request.match_info["name"])) is None:
            return _error_response(404, "The viewer has no such data.")
        return await _reply(reader, partial(answer, run_cache, Query(request.query)))

    async def action(request: web.Request) -> web.Response:
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _error_response(
                413, f"An answer may take {LARGEST_ACTION >> 20} MB here. Use `chargehand approve --from`."
            )
        return await _reply(reader, partial(run_action, run_cache, body))

    app = web.Application(middlewares=[_auth_middleware(token)], client_max_size=LARGEST_ACTION)
    app.on_response_prepare.append(_add_headers)
    app.router.add_post("/api/act", action)
    app.router.add_get("/api/{name}", query)
    app.router.add_get("/{path:.*}", page, name="page")
    return app


async def _reply(reader: Executor, make: Callable[[], object]) -> web.Response:
    try:
        return web.json_response(text=await asyncio.wrap_future(reader.submit(lambda: encode(make()))))
    except ChargehandError as error:
        return _error_response(400 if isinstance(error, ConfigError) else 503, str(error))


def _auth_middleware(token: str) -> Middleware:
    """Admits only the person who was shown the token, and only through a page that the viewer itself served."""
    expected = f"Bearer {token}".encode()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "").lower()
        name, _, port = host.rpartition(":")
        # Any port will do, since a tunnel may forward another one.
        if (name if port.isdecimal() else host) not in LOOPBACK:
            return _error_response(403, "The viewer answers only at 127.0.0.1 and localhost.")
        if request.headers.get("Origin", f"http://{host}").lower() != f"http://{host}":
            return _error_response(403, "The viewer answers only its own pages.")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if request.match_info.route.name != "page" and not secrets.compare_digest(given, expected):
            return _error_response(401, "Open the link that `chargehand view` printed. It holds the token.")
        return await handler(request)

    return check


def _error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
