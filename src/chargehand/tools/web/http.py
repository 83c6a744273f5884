"""Downloads one URL, checking every redirect and connecting only to the addresses that were checked."""

import asyncio
import ipaddress
import socket
from contextlib import aclosing
from dataclasses import dataclass, replace
from http import HTTPStatus
from urllib.parse import urljoin

import httpx2

from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.tools import Scope, ToolError
from chargehand.tools.web.access import WebAccess
from chargehand.workspace.access import out_of_scope
from chargehand.workspace.hosts import WebAddress, host_in_scope, parse_address

MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "chargehand", "Accept": "*/*", "Accept-Encoding": "gzip"}
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Tunnels, and blocks that some versions of Python take for global.
_SPECIAL = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20")))


class HostUnavailable(ChargehandError):
    """The server is down or broken. Unlike a ToolError, this counts towards the tool's breaker."""


@dataclass(frozen=True)
class HttpResponse:
    address: WebAddress
    status: int
    location: str = ""
    media_type: str = ""
    charset: str | None = None
    body: bytes = b""

    def check(self) -> None:
        """Raises for an error status. The server's own text is left out, since an error is not treated as untrusted."""
        if not 200 <= self.status < 300:
            phrase = next((f" {each.phrase}" for each in HTTPStatus if each == self.status), "")
            kind = HostUnavailable if self.status >= 500 or self.status == 429 else ToolError
            raise kind(f"{self.address.authority} answered {self.status}{phrase}.")


def download(access: WebAccess, url: str, scope: Scope) -> HttpResponse:
    """Gets a URL, following redirects. Raises ToolError or HostUnavailable, with no credential in the message."""
    try:
        return asyncio.run(_follow(access, url, scope))
    except (ToolError, HostUnavailable) as error:
        failure = type(error)(access.scrub(str(error)))
    raise failure


def is_public(text: str) -> bool:
    """Whether an IP address is on the public internet."""
    address = ipaddress.ip_address(text)
    if address in _NAT64:
        # On a network with only IPv6, this is how every IPv4 server is reached.
        address = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _SPECIAL)


async def _follow(access: WebAccess, url: str, scope: Scope) -> HttpResponse:
    address = admitted(access, url, scope)
    try:
        async with asyncio.timeout(access.timeout):
            for _ in range(MAX_REDIRECTS + 1):
                reply = await _get(access, address)
                if reply.status not in _REDIRECTS or not reply.location:
                    return reply
                try:
                    address = admitted(access, urljoin(str(address), reply.location), scope)
                except (ToolError, ValueError) as error:
                    why = error if isinstance(error, ToolError) else "It is not a URL."
                    raise ToolError(f"A redirect from {address.authority} was not followed. {why}") from None
    except TimeoutError:
        raise HostUnavailable(f"{address.authority} took over {access.timeout:g} seconds.") from None
    raise ToolError(f"{address.authority} redirects more than {MAX_REDIRECTS} times.")


def admitted(access: WebAccess, url: str, scope: Scope) -> WebAddress:
    """The address of a URL. Raises ToolError unless its host is allowed and in scope."""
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


async def checked_ips(access: WebAccess, address: WebAddress) -> list[str]:
    """The host's IP addresses. Raises ToolError for a private one, unless the host is named exactly."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise HostUnavailable(f"The host {address.host} can't be found.") from None
    ips = list(dict.fromkeys(str(each[4][0]) for each in found))
    if not access.names_exactly(address) and not all(map(is_public, ips)):
        raise ToolError(f"{address.host} has a private address, and is not named exactly among the allowed hosts.")
    return ips


async def _get(access: WebAccess, address: WebAddress) -> HttpResponse:
    ips, cause = await checked_ips(access, address), "it has no address"
    # A bare transport knows nothing of proxies, .netrc, cookies or redirects, and logs no URL.
    async with httpx2.AsyncHTTPTransport() as transport:
        for ip in ips:
            try:
                request = _request(access, address, ip, access.timeout / min(len(ips), 4))
                async with aclosing(await transport.handle_async_request(request)) as response:
                    return await _read(response, address, access.max_bytes)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                cause = "its certificate is not trusted" if "CERTIFICATE" in str(error).upper() else "no connection"
            except httpx2.InvalidURL:
                raise ToolError("That URL can't be used: it is malformed.") from None
            except (httpx2.HTTPError, OSError):
                raise HostUnavailable(f"{address.authority} sent a broken or incomplete response.") from None
    raise HostUnavailable(f"{address.authority} can't be reached: {cause}.")


def _request(access: WebAccess, address: WebAddress, ip: str, connect_timeout: float) -> httpx2.Request:
    """A request to the checked IP address, so that a second look-up can't give another. TLS still checks the host."""
    headers = httpx2.Headers(_HEADERS)
    headers.update(access.headers_for(address, private=not is_public(ip)))
    headers["Host"] = address.authority
    extensions = {"sni_hostname": address.host, "timeout": {"connect": connect_timeout}}
    return httpx2.Request("GET", str(replace(address, host=ip)), headers=headers, extensions=extensions)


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
