"""A page's request that changes something: how it is shown to a person, edited, and sent.

It is sent from here and never by Chromium, which repeats a request by itself when a kept-alive connection breaks.
"""

import asyncio
import json
import re
from contextlib import aclosing, suppress
from dataclasses import replace as replace_fields
from email.parser import HeaderParser
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl, urlencode

import httpx2
from msgspec import Struct
from msgspec.structs import replace

from chargehand.contracts.tools import OutcomeUnknown, Scope, ToolError
from chargehand.tools.browser.access import HIDDEN, Scrubber, origin_of
from chargehand.tools.web.access import WebAccess
from chargehand.tools.web.http import HostUnavailable, admitted, checked_ips

# A token differs each time that a page is loaded, and would keep a repeated request from being recognized.
_HIDDEN_NAME = re.compile(
    r".*([cx]srf|passw(or)?d).*|authenticity_token|_token|_wpnonce|__RequestVerificationToken|__VIEWSTATE.*"
    r"|__EVENTVALIDATION",
    re.IGNORECASE | re.DOTALL,
)
_TRANSFER_HEADERS = ("content-length", "content-encoding", "transfer-encoding", "connection", "keep-alive", "host")
_FORM = "application/x-www-form-urlencoded"
_BODY = "(body)"


class Request(Struct, frozen=True):
    """All that a page wanted to send, with the cookies that the browser would have sent."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes
    navigates: bool
    """True if the response is to be the tab's next page."""

    @property
    def target(self) -> str:
        return f"{self.method} {self.url.partition('?')[0]}"


class Response(Struct, frozen=True):
    status: int
    headers: dict[str, str]
    body: bytes
    whole: bool = True


def describe(request: Request, scrub: Scrubber) -> dict[str, Any]:
    """The arguments of `browser_submit`: the request as a person is shown it, and as a repeat of it is recognized."""
    try:
        fields = _hide(_fields(request), scrub)
    except RecursionError:
        fields = {_BODY: _summary(request.body)}
    # The journal stores arguments in this spelling.
    return {"method": request.method, "url": scrub(request.url), "fields": json.loads(json.dumps(fields))}


def as_approved(request: Request, approved: dict[str, Any], scrub: Scrubber) -> Request:
    """The request with the fields that a person or a guardrail has changed. Raises ToolError for any other change."""
    if (shown := describe(request, scrub)) == approved:
        return request
    if (shown["method"], shown["url"]) == (approved["method"], approved["url"]):
        fields = _merge(approved["fields"], shown["fields"], exact := _fields(request))
        if _BODY not in exact and (body := _encode(request, fields, exact)) is not None:
            return replace(request, body=body)
    raise ToolError("Nothing was sent: only the text fields of a form or of a JSON object can be changed.")


async def send(request: Request, access: WebAccess, scope: Scope) -> Response | OutcomeUnknown:
    """Sends the request at most once, on a new connection. Raises ToolError only if none of it was sent."""
    address, cause = admitted(access, origin_of(request.url), scope), "no connection"
    try:
        ips = await checked_ips(access, address)
    except HostUnavailable as error:
        raise ToolError(f"Nothing was sent. {error}") from None
    headers = {name: value for name, value in request.headers.items() if name not in _TRANSFER_HEADERS}
    headers |= {"host": address.authority, "accept-encoding": "gzip"}
    encoded = [(name.encode(), value.encode(errors="replace")) for name, value in headers.items()]
    extensions = {
        "sni_hostname": address.host,
        # As the browser wrote it, since another spelling would break a signed URL.
        "target": request.url.removeprefix(origin_of(request.url)).encode(),
        "timeout": dict.fromkeys(("connect", "write", "read"), access.timeout),
    }
    async with httpx2.AsyncHTTPTransport() as transport:
        for ip in ips:
            url = str(replace_fields(address, host=ip))
            message = httpx2.Request(request.method, url, headers=encoded, content=request.body, extensions=extensions)
            try:
                async with aclosing(await transport.handle_async_request(message)) as response:
                    return await _read(response, access)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                cause = "its certificate is not trusted" if "CERTIFICATE" in str(error).upper() else cause
            except (httpx2.HTTPError, OSError):
                return OutcomeUnknown(f"The request was sent, and {address.authority} did not answer.")
    raise ToolError(f"Nothing was sent. {address.authority} can't be reached: {cause}.")


async def _read(response: httpx2.Response, access: WebAccess) -> Response:
    headers = {name: value for name, value in response.headers.items() if name not in _TRANSFER_HEADERS}
    if "set-cookie" in headers:
        headers["set-cookie"] = "\n".join(response.headers.get_list("set-cookie"))
    body, whole = bytearray(), False
    with suppress(httpx2.HTTPError, OSError):
        async with asyncio.timeout(access.timeout):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > access.max_bytes:
                    break
            else:
                whole = True
    return Response(response.status_code, headers, bytes(body), whole)


def _fields(request: Request) -> dict[str, Any]:
    """The body by field. One that fields can't show in full is shown as it is."""
    if not request.body:
        return {}
    with suppress(ValueError):
        if (parts := _parts(request)) is not None:
            return _grouped([(name, _part_value(file, content)) for name, file, _, content in parts])
        text = request.body.decode()
        with suppress(ValueError):
            data = json.loads(text, object_pairs_hook=_unique, parse_constant=int)
            return data if isinstance(data, dict) else {_BODY: data}
        if _is_form(request):
            with suppress(ValueError):
                return _grouped(parse_qsl(text, keep_blank_values=True, errors="strict"))
        return {_BODY: text}
    return {_BODY: _summary(request.body)}


def _encode(request: Request, fields: dict[str, Any], before: dict[str, Any]) -> bytes | None:
    """A body of the request's kind with these fields. None if it can't have them."""
    parts = _parts(request)
    if parts is None and request.body.lstrip().startswith(b"{"):
        return json.dumps(fields).encode()
    pairs = [(name, each) for name, value in fields.items() for each in (value if isinstance(value, list) else [value])]
    if not all(isinstance(value, str | int | float) for _, value in pairs):
        return None
    if parts is None:
        return urlencode(pairs).encode() if _is_form(request) else None
    files = {name for name, file, _, _ in parts if file is not None}
    if fields.keys() - before.keys() or any(fields.get(name) != before[name] for name in files):
        return None
    heads = {name: head for name, _, head, _ in parts}
    kept = [(head, content) for name, _, head, content in parts if name in files]
    kept = [*((heads[name], str(value).encode()) for name, value in pairs if name not in files), *kept]
    mark = _boundary(request)
    return (
        b"".join(mark + b"\r\n" + head + b"\r\n\r\n" + content + b"\r\n" for head, content in kept) + mark + b"--\r\n"
    )


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith(_FORM)


def _boundary(request: Request) -> bytes:
    found = re.match(r'multipart/form-data;.*?boundary="?([^";]+)', request.headers.get("content-type", ""), re.I)
    return b"--" + found[1].encode() if found else b""


def _parts(request: Request) -> list[tuple[str, str | None, bytes, bytes]] | None:
    """The name, file name, headers and content of each part of a multipart body. Raises ValueError if malformed."""
    if not (boundary := _boundary(request)):
        return None
    before, *pieces, after = (b"\r\n" + request.body).split(b"\r\n" + boundary)
    if before or after.strip() != b"--":
        raise ValueError("There is text outside the parts.")
    parts = []
    for piece in pieces:
        head, content = piece.removeprefix(b"\r\n").split(b"\r\n\r\n", 1)
        headers = HeaderParser().parsestr(head.decode())
        parts.append((str(headers.get_param("name", "", "content-disposition")), headers.get_filename(), head, content))
    return parts


def _part_value(file: str | None, content: bytes) -> str:
    if file is None:
        with suppress(UnicodeDecodeError):
            return content.decode()
    return f"{file or ''} {_summary(content)}".strip() if file or content else ""


def _summary(content: bytes) -> str:
    return f"({len(content):,} bytes, SHA-256 {sha256(content).hexdigest()[:16]})"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("A server might read the other value of a repeated key.")
    return found


def _grouped(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    groups: dict[str, list[str]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in groups.items()}


def _hide(value: Any, scrub: Scrubber, name: str = "") -> Any:
    if isinstance(value, dict):
        return {scrub(key): _hide(each, scrub, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_hide(each, scrub, name) for each in value]
    if isinstance(value, bool | None) or value == "":
        return value
    if (shown := scrub.value(str(value))) != str(value):
        return shown
    return HIDDEN if _HIDDEN_NAME.fullmatch(name) else value


def _merge(edited: Any, shown: Any, exact: Any) -> Any:
    """An edit of what was shown, with the hidden values back where it left them alone."""
    if edited == shown:
        return exact
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {key: _merge(each, shown[key], exact.get(key)) if key in shown else each for key, each in edited.items()}
    if isinstance(edited, list) and isinstance(shown, list) and len(edited) == len(shown):
        return list(map(_merge, edited, shown, exact))
    return edited
