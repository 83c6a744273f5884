"""Gets one URL, checking every hop and connecting only to the addresses that were checked.

What a web tool may reach, with which credentials. No error here repeats a value, since it may be a secret.
"""

import asyncio
import ipaddress
import json
import re
import socket
from base64 import b64encode
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from html import escape
from http import HTTPStatus
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urljoin

import httpx2

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.contracts.tools import Scope, ToolError
from chargehand.workspace.access import (
    HostPattern,
    WebAddress,
    host_in_scope,
    out_of_scope,
    parse_address,
    parse_pattern,
)

Headers = dict[str, str]
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_OPEN_HEADER = re.compile(r"accept.*|user-agent|content-type|referer|origin|cache-control|.*version", re.IGNORECASE)
_OPEN_PARAMETERS = ("categories", "engines", "language", "safesearch", "time_range")
_USER = re.compile(r"(?<=://)([^/?#]*)@")
_SHORTEST_SECRET = 8
_MAX_RESULTS_BYTES = 5_000_000
MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "chargehand", "Accept": "*/*", "Accept-Encoding": "gzip"}
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Tunnels, and blocks that some versions of Python take for global.
_SPECIAL = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20")))


@dataclass(frozen=True)
class WebAccess:
    names: tuple[str, ...]
    hosts: tuple[HostPattern, ...]
    max_bytes: int
    timeout: float
    headers: tuple[tuple[HostPattern, Headers], ...] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def allows(self, address: WebAddress) -> bool:
        return any(pattern.matches(address) for pattern in self.hosts)

    def names_exactly(self, address: WebAddress) -> bool:
        return any(pattern.matches(address) and not pattern.wild for pattern in self.hosts)

    def headers_for(self, address: WebAddress, *, private: bool) -> Headers:
        """A model picks the scheme, so credentials cross the internet in the clear only if the user wrote `http://`."""
        return {
            name: value
            for pattern, headers in self.headers
            if pattern.matches(address) and (private or address.scheme == "https" or pattern.address.scheme == "http")
            for name, value in headers.items()
        }

    def scrub(self, text: str) -> str:
        """Servers repeat what they were sent, in error pages and in links."""
        for secret in self.secrets:
            text = text.replace(secret, "[redacted]")
        return text


def fetch_access(hosts: object, headers: object, max_bytes: int, timeout: float) -> WebAccess:
    names = (hosts,) if isinstance(hosts, str) else hosts
    if not isinstance(names, list | tuple) or not names:
        raise ConfigError('fetch needs hosts: a list such as ["example.com", "*.example.org"], or "*" for any.')
    patterns = tuple(map(_pattern, names))
    given = _mapping(headers)
    if given and not all(isinstance(each, Mapping) for each in given.values()):
        if len(names) > 1:
            raise ConfigError("With several hosts, headers must say which host gets them: {HOST: {NAME: VALUE}}.")
        given = {names[0]: given}
    if "*" in given:
        raise ConfigError('Headers for "*" would go to any server. Name the host: {HOST: {NAME: VALUE}}.')
    sent = tuple((_pattern(host), checked_headers(each)) for host, each in given.items())
    secrets = secret_encodings(secret for _, each in sent for secret in header_secrets(each))
    return WebAccess(tuple(names), patterns, max_bytes, timeout, sent, secrets)


def search_access(url: object, headers: object, timeout: float) -> tuple[WebAddress, WebAccess]:
    wanted = "web_search needs the URL of a SearXNG server, such as http://localhost:8888"
    if not isinstance(url, str):
        raise ConfigError(f"{wanted}.")
    try:
        address = parse_address(_USER.sub("", url.strip(), count=1))
    except ValueError as error:
        raise ConfigError(f"{wanted}, but {error}.") from None
    if address.scheme not in ("http", "https"):
        raise ConfigError(f"{wanted}, with http:// or https://.")
    sent, (path, _, query) = checked_headers(headers), address.target.partition("?")
    secrets = [value for name, value in parse_qsl(query) if name not in (*_OPEN_PARAMETERS, "q", "format")]
    if login := _USER.search(url):
        user, _, password = map(unquote, login[1].partition(":"))
        sent["Authorization"] = "Basic " + b64encode(f"{user}:{password}".encode()).decode()
        secrets.append(password or user)
    endpoint = replace(address, rest=f"{path.rstrip('/').removesuffix('/search')}/search?{query}")
    # A server may send http on to https, but its credentials never go the other way.
    servers = tuple(HostPattern(replace(address, scheme=each, rest=""), False) for each in {address.scheme, "https"})
    to_each = tuple((server, sent) for server in servers)
    hidden = secret_encodings([*secrets, *header_secrets(sent)])
    return endpoint, WebAccess((address.authority,), servers, _MAX_RESULTS_BYTES, timeout, to_each, hidden)


def _pattern(text: object) -> HostPattern:
    try:
        if not isinstance(text, str):
            raise ValueError("it is not text")
        return parse_pattern(text.strip())
    except ValueError as error:
        shown = f'"{text[:80]}"' if isinstance(text, str) and not re.search("[@?]", text) else "One of the hosts"
        raise ConfigError(f"{shown} is not a host such as example.com or *.example.com: {error}.") from None


def _mapping(headers: object) -> Mapping[object, object]:
    if headers is not None and not isinstance(headers, Mapping):
        raise ConfigError("headers must be a mapping of names and values.")
    return headers or {}


def checked_headers(headers: object) -> Headers:
    checked = {}
    for name, value in _mapping(headers).items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("A header's name must be one word, such as Authorization.")
        if not isinstance(value, str) or not (value.isascii() and value.strip().isprintable()):
            raise ConfigError(f'The header "{name}" must be one line of ASCII text.')
        checked[name] = value.strip()
    return checked


def header_secrets(headers: Headers) -> list[str]:
    """Each value, and its parts: the token after `Bearer`, or each cookie."""
    values = [value for name, value in headers.items() if not _OPEN_HEADER.fullmatch(name)]
    parts = [part.split(" ")[-1] for value in values for part in value.split(";")]
    return [*values, *parts, *(part.partition("=")[2] for part in parts)]


def secret_encodings(secrets: Iterable[str]) -> tuple[str, ...]:
    long = [each for each in secrets if len(each) >= _SHORTEST_SECRET]
    forms = {
        form
        for each in long
        for form in (each, quote(each), quote(each, safe=""), quote_plus(each), escape(each), json.dumps(each)[1:-1])
    }
    return tuple(sorted(forms, key=len, reverse=True))


class HostUnavailable(ChargehandError):
    """The server is out of order. Unlike a ToolError, it counts towards the tool's breaker."""


@dataclass(frozen=True)
class HttpResponse:
    address: WebAddress
    status: int
    location: str = ""
    media_type: str = ""
    charset: str | None = None
    body: bytes = b""

    def check(self) -> None:
        """The server's own words are left out, since an error is not treated as untrusted content."""
        if not 200 <= self.status < 300:
            phrase = next((f" {each.phrase}" for each in HTTPStatus if each == self.status), "")
            kind = HostUnavailable if self.status >= 500 or self.status == 429 else ToolError
            raise kind(f"{self.address.authority} answered {self.status}{phrase}.")


def download(access: WebAccess, url: str, scope: Scope) -> HttpResponse:
    """Raises ToolError or Unavailable, with no credential in the message."""
    try:
        return asyncio.run(_follow(access, url, scope))
    except (ToolError, HostUnavailable) as error:
        failure = type(error)(access.scrub(str(error)))
    raise failure


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if address in _NAT64:
        # On a network with only IPv6, this is how every IPv4 server is reached.
        address = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _SPECIAL)


async def _follow(access: WebAccess, url: str, scope: Scope) -> HttpResponse:
    address = _admitted(access, url, scope)
    try:
        async with asyncio.timeout(access.timeout):
            for _ in range(MAX_REDIRECTS + 1):
                reply = await _get(access, address)
                if reply.status not in _REDIRECTS or not reply.location:
                    return reply
                try:
                    address = _admitted(access, urljoin(str(address), reply.location), scope)
                except (ToolError, ValueError) as error:
                    why = error if isinstance(error, ToolError) else "It is not a URL."
                    raise ToolError(f"A redirect from {address.authority} was not followed. {why}") from None
    except TimeoutError:
        raise HostUnavailable(f"{address.authority} took over {access.timeout:g} seconds.") from None
    raise ToolError(f"{address.authority} redirects more than {MAX_REDIRECTS} times.")


def _admitted(access: WebAccess, url: str, scope: Scope) -> WebAddress:
    try:
        address = parse_address(url.strip())
    except ValueError as error:
        raise ToolError(f"That URL can't be used: {error}.") from None
    address = replace(address, scheme=address.scheme or "https", rest=address.rest.partition("#")[0])
    if address.scheme not in ("http", "https"):
        raise ToolError("Only http and https URLs can be read.")
    if not access.allows(address):
        raise ToolError(f'"{address.scheme}://{address.authority}" is not allowed. Allowed: {", ".join(access.names)}.')
    if not host_in_scope(address, scope):
        raise out_of_scope(address.authority, scope)
    return address


async def _resolve(access: WebAccess, address: WebAddress) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise HostUnavailable(f"The host {address.host} can't be found.") from None
    numbers = list(dict.fromkeys(str(each[4][0]) for each in found))
    if not access.names_exactly(address) and not all(map(is_public, numbers)):
        raise ToolError(f"{address.host} has a private address, and is not named exactly among the allowed hosts.")
    return numbers


async def _get(access: WebAccess, address: WebAddress) -> HttpResponse:
    numbers, cause = await _resolve(access, address), "it has no address"
    # A bare transport knows nothing of proxies, .netrc, cookies or redirects, and logs no URL.
    async with httpx2.AsyncHTTPTransport() as transport:
        for number in numbers:
            try:
                request = _request(access, address, number, access.timeout / min(len(numbers), 4))
                async with aclosing(await transport.handle_async_request(request)) as response:
                    return await _read(response, address, access.max_bytes)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                cause = "its certificate is not trusted" if "CERTIFICATE" in str(error).upper() else "no connection"
            except httpx2.InvalidURL:
                raise ToolError("That URL can't be used: it is malformed.") from None
            except (httpx2.HTTPError, OSError):
                raise HostUnavailable(f"{address.authority} sent a broken or incomplete response.") from None
    raise HostUnavailable(f"{address.authority} can't be reached: {cause}.")


def _request(access: WebAccess, address: WebAddress, number: str, patience: float) -> httpx2.Request:
    """It names the address, so that a second look-up can't give another. The certificate must still be the host's."""
    headers = httpx2.Headers(_HEADERS)
    headers.update(access.headers_for(address, private=not is_public(number)))
    headers["Host"] = address.authority
    extensions = {"sni_hostname": address.host, "timeout": {"connect": patience}}
    return httpx2.Request("GET", str(replace(address, host=number)), headers=headers, extensions=extensions)


async def _read(response: httpx2.Response, address: WebAddress, limit: int) -> HttpResponse:
    if not response.is_success:
        return HttpResponse(address, response.status_code, response.headers.get("Location", ""))
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            raise ToolError(f"The response from {address.authority} is over the limit of {limit:,} bytes.")
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    return HttpResponse(address, response.status_code, "", media_type, response.charset_encoding, bytes(body))
