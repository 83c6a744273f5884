"""Serves the pages, the data that they ask for, and the actions that they send."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import PurePosixPath
from threading import Thread

from aiohttp import web

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.store.values import encode
from chargehand.team.session import Location
from chargehand.web.actions import act
from chargehand.web.assets import assets
from chargehand.web.guard import add_headers, guard, refusal
from chargehand.web.questions import QUESTIONS, Query
from chargehand.web.shelf import Shelf
from chargehand.web.standing import Command

LARGEST_ACTION = 16 * 2**20
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


@contextmanager
def serving(location: Location, *, port: int = 0, command: Command) -> Iterator[str]:
    """Gives the link to open. The token is in its fragment, which a browser sends to no server and no log."""
    token = secrets.token_hex(24)  # A terminal would leave a final "-" out of the link.
    with (
        closing(Shelf(location, command)) as shelf,
        _listen(port) as listener,
        closing(asyncio.new_event_loop()) as loop,
    ):
        # One thread reads, so no answer is made from a run that is being advanced.
        reader = ThreadPoolExecutor(1)
        runner = web.AppRunner(_application(shelf, reader, token), access_log=None, shutdown_timeout=1)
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


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ConfigError(f"Can't listen on port {port}: {cause}. Name another, or leave out --port.") from None


def _application(shelf: Shelf, reader: Executor, token: str) -> web.Application:
    texts = assets()

    async def page(request: web.Request) -> web.Response:
        path = request.match_info["path"] or "index.html"
        if path not in texts:
            return refusal(404, "The viewer has no such page.")
        return web.Response(text=texts[path], content_type=_TYPES[PurePosixPath(path).suffix])

    async def question(request: web.Request) -> web.Response:
        if (answer := QUESTIONS.get(request.match_info["name"])) is None:
            return refusal(404, "The viewer has no such data.")
        return await _reply(reader, partial(answer, shelf, Query(request.query)))

    async def action(request: web.Request) -> web.Response:
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return refusal(413, f"An answer may take {LARGEST_ACTION >> 20} MB here. Use `chargehand approve --from`.")
        return await _reply(reader, partial(act, shelf, body))

    app = web.Application(middlewares=[guard(token)], client_max_size=LARGEST_ACTION)
    app.on_response_prepare.append(add_headers)
    app.router.add_post("/api/act", action)
    app.router.add_get("/api/{name}", question)
    app.router.add_get("/{path:.*}", page, name="page")
    return app


async def _reply(reader: Executor, make: Callable[[], object]) -> web.Response:
    try:
        return web.json_response(text=await asyncio.wrap_future(reader.submit(lambda: encode(make()))))
    except ChargehandError as error:
        return refusal(400 if isinstance(error, ConfigError) else 503, str(error))
