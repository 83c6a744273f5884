"""Serves the pages, the data that they ask for, and the actions that they send.

Lets in only the person who was shown the token, and only through a page that the viewer itself served.

The files of the front end: as they are served, and joined for a report.

Carries out what a person does on a page, and says what follows from it.
"""

import asyncio
import os
import posixpath
import re
import secrets
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath
from threading import Thread
from typing import Any, Literal

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.store.blobs import encode
from chargehand.store.database import StoreLocation
from chargehand.team.runs import Runs
from chargehand.viewer.api import ENDPOINTS, Query, entry
from chargehand.viewer.cache import RunCache
from chargehand.viewer.status import CommandFormatter

LARGEST_ACTION = 16 * 2**20
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
BASE_CSP = "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types"
"""With no trusted type allowed, the browser itself refuses to turn any string into markup."""
_HEADERS = {
    "Content-Security-Policy": f"{BASE_CSP}; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# The modules keep to these two forms, which is all that joining them has to understand.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|const|class) (\w+))", re.MULTILINE)
_SHEET = re.compile(r'<link rel="stylesheet" href="([^"]+)">')


@contextmanager
def serve_viewer(location: StoreLocation, *, port: int = 0, command: CommandFormatter) -> Iterator[str]:
    """Gives the link to open. The token is in its fragment, which a browser sends to no server and no log."""
    token = secrets.token_hex(24)  # A terminal would leave a final "-" out of the link.
    with (
        closing(RunCache(location, command)) as run_cache,
        _listen(port) as listener,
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


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ConfigError(f"Can't listen on port {port}: {cause}. Name another, or leave out --port.") from None


def _application(run_cache: RunCache, reader: Executor, token: str) -> web.Application:
    texts = assets()

    async def page(request: web.Request) -> web.Response:
        path = request.match_info["path"] or "index.html"
        if path not in texts:
            return error_response(404, "The viewer has no such page.")
        return web.Response(text=texts[path], content_type=_TYPES[PurePosixPath(path).suffix])

    async def question(request: web.Request) -> web.Response:
        if (answer := ENDPOINTS.get(request.match_info["name"])) is None:
            return error_response(404, "The viewer has no such data.")
        return await _reply(reader, partial(answer, run_cache, Query(request.query)))

    async def action(request: web.Request) -> web.Response:
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return error_response(
                413, f"An answer may take {LARGEST_ACTION >> 20} MB here. Use `chargehand approve --from`."
            )
        return await _reply(reader, partial(run_action, run_cache, body))

    app = web.Application(middlewares=[auth_middleware(token)], client_max_size=LARGEST_ACTION)
    app.on_response_prepare.append(add_headers)
    app.router.add_post("/api/act", action)
    app.router.add_get("/api/{name}", question)
    app.router.add_get("/{path:.*}", page, name="page")
    return app


async def _reply(reader: Executor, make: Callable[[], object]) -> web.Response:
    try:
        return web.json_response(text=await asyncio.wrap_future(reader.submit(lambda: encode(make()))))
    except ChargehandError as error:
        return error_response(400 if isinstance(error, ConfigError) else 503, str(error))


def auth_middleware(token: str) -> Middleware:
    expected = f"Bearer {token}".encode()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "").lower()
        name, _, port = host.rpartition(":")
        # Any port will do, since a tunnel may forward another one.
        if (name if port.isdecimal() else host) not in LOOPBACK:
            return error_response(403, "The viewer answers only at 127.0.0.1 and localhost.")
        if request.headers.get("Origin", f"http://{host}").lower() != f"http://{host}":
            return error_response(403, "The viewer answers only its own pages.")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if request.match_info.route.name != "page" and not secrets.compare_digest(given, expected):
            return error_response(401, "Open the link that `chargehand view` printed. It holds the token.")
        return await handler(request)

    return check


def error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def assets() -> dict[str, str]:
    """The text of each, by its path."""
    return _below(files("chargehand.viewer") / "static", "")


def bundle_css(texts: dict[str, str]) -> str:
    return "\n".join(texts[path] for path in _SHEET.findall(texts["index.html"]))


def bundle_js(texts: dict[str, str]) -> str:
    """A page opened from a file can't import, so each module becomes a function that returns its exports."""
    joined: dict[str, str] = {}

    def add(path: str) -> None:
        def imported(match: re.Match[str]) -> str:
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
            if other not in joined:
                add(other)
            return f'const {match[1]} = modules["{other}"];'

        text = _IMPORT.sub(imported, texts[path])
        body, names = _EXPORT.sub(r"\1", text), ", ".join(name for _, name in _EXPORT.findall(text))
        joined[path] = f'modules["{path}"] = (() => {{\n{body}\nreturn {{ {names} }};\n}})();'

    add("main.js")
    return "\n".join(["const modules = {};", *joined.values()])


def _below(folder: Traversable, prefix: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in folder.iterdir():
        if each.is_dir():
            found |= _below(each, f"{prefix}{each.name}/")
        elif each.name.endswith((".html", ".js", ".css", ".svg")):
            found[prefix + each.name] = each.read_text("utf-8")
    return found


class Action(msgspec.Struct, forbid_unknown_fields=True):
    run: str
    kind: Literal["approve", "deny", "answer", "retry", "cancel"]
    request: str = ""
    note: str = ""
    text: str | None = None
    json: str | None = None
    """Parsed here, as a browser would round a long number."""
    tasks: list[str] = []
    for_run: bool = False
    digest: str | None = None
    """That of the request as the page showed it."""


def run_action(run_cache: RunCache, body: bytes) -> dict[str, Any]:
    try:
        action = msgspec.json.decode(body, type=Action)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"That is not an action: {error}.") from None
    if action.digest is not None:
        shown = {each["id"]: each["digest"] for each in entry(run_cache, action.run)["requests"]}
        if shown.get(action.request) != action.digest:
            raise ConfigError(f"Request {action.request} is no longer open as it was shown, so nothing was sent.")
    done = _record(Runs(run_cache.store().location), action)
    now = entry(run_cache, action.run)
    if now["ended"] and action.kind == "cancel":
        text = "The run has ended, and nothing more will run. To print what it got done:"
        return {"done": "Cancelled.", "text": text, "command": run_cache.command("resume", action.run)}
    return {"done": done} | (now["next"] or {"text": "The live run acts on it."})


def _record(runs: Runs, action: Action) -> str:
    if action.kind == "cancel":
        runs.cancel(action.run)
        return "Asked to cancel."
    if action.kind == "retry":
        runs.retry(action.run, action.tasks)
        return "Asked for a retry."
    # A page that is out of date must not answer whichever request happens to be open now.
    if not action.request:
        raise ConfigError("Name the request to answer.")
    if action.kind == "approve" and action.for_run:
        runs.approve(action.run, action.request, note=action.note, for_run=True)
        return f"Approved {action.request}, and allowed its tool for the rest of the run."
    if action.kind == "approve":
        return f"Approved {runs.approve(action.run, action.request, note=action.note)}."
    if action.kind == "deny":
        return f"Denied {runs.deny(action.run, action.request, note=action.note)}."
    return f"Answered {runs.answer(action.run, action.request, value=_value(action), note=action.note)}."


def _value(action: Action) -> Any:
    if action.json is None:
        if not action.text:
            raise ConfigError("The answer is empty, so nothing was sent.")
        return action.text
    try:
        return msgspec.json.decode(action.json)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{error}. Nothing was sent.") from None
