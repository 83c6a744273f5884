"""Lets in only the person who was shown the token, and only through a page that the viewer itself served."""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

LOOPBACK = ("127.0.0.1", "localhost", "[::1]")

SEALED = "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types"
"""With no trusted type allowed, the browser itself refuses to turn any string into markup."""

_HEADERS = {
    "Content-Security-Policy": f"{SEALED}; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def guard(token: str) -> Middleware:
    expected = f"Bearer {token}".encode()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "").lower()
        name, _, port = host.rpartition(":")
        # Any port will do, since a tunnel may forward another one.
        if (name if port.isdecimal() else host) not in LOOPBACK:
            return refusal(403, "The viewer answers only at 127.0.0.1 and localhost.")
        if request.headers.get("Origin", f"http://{host}").lower() != f"http://{host}":
            return refusal(403, "The viewer answers only its own pages.")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if request.match_info.route.name != "page" and not secrets.compare_digest(given, expected):
            return refusal(401, "Open the link that `chargehand view` printed. It holds the token.")
        return await handler(request)

    return check


def refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
