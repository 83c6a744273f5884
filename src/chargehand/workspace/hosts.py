"""Parses URLs and hosts strictly, and matches them against patterns such as `*.example.com`."""

import ipaddress
import re
from dataclasses import dataclass

from chargehand.contracts.tools import Scope

_PARTS = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://)?(?P<host>\[[^\]/]*\]|[^:/?#]+)(?::(?P<port>[0-9]{1,5}))?"
    r"(?P<rest>[/?#].*)?"
)
_USER = re.compile(r"(?:[^/?#]*//)?[^/?#]*@")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_LONGEST = 8192


@dataclass(frozen=True)
class WebAddress:
    """A URL or a bare host. `host` is lower-case ASCII, with no brackets and no final dot."""

    scheme: str
    host: str
    written_port: int | None
    rest: str

    @property
    def port(self) -> int | None:
        return self.written_port or _PORTS.get(self.scheme)

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.written_port}" if self.written_port else host

    @property
    def target(self) -> str:
        """The path and the query."""
        return "/" + self.rest.partition("#")[0].removeprefix("/")

    def __str__(self) -> str:
        return f"{self.scheme}{'://' if self.scheme else ''}{self.authority}{self.rest}"


def parse_address(text: str) -> WebAddress:
    """Parses a URL or a host.

    Raises ValueError, with the reason, for anything that two parsers might read differently.
    """
    if len(text) > _LONGEST:
        raise ValueError("it is too long")
    if not text.isprintable() or "\\" in text:
        raise ValueError("it has a backslash or a control character")
    if _USER.match(text):
        raise ValueError("it has a user name or a password before the host")
    parts = _PARTS.fullmatch(text)
    if parts is None or (scheme := (parts["scheme"] or "").lower()) == "file":
        raise ValueError("it is not a URL or a host")
    port = int(parts["port"]) if parts["port"] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError("its port is out of range")
    return WebAddress(scheme, _normal_host(parts["host"]), port, parts["rest"] or "")


def _normal_host(written: str) -> str:
    try:
        if written.startswith("[") and "%" not in written:
            return str(ipaddress.IPv6Address(written[1:-1]))
        if not written.isascii():
            import idna

            written = idna.encode(written, uts46=True).decode()
        name = written.lower().removesuffix(".")
        # Resolvers take 2130706433 and 0x7f.1 for addresses.
        if _NUMBER.fullmatch(name.rpartition(".")[2]):
            return str(ipaddress.IPv4Address(name))
        if _NAME.fullmatch(name):
            return name
    except ValueError:
        pass
    raise ValueError("its host is not a valid name or address")


@dataclass(frozen=True)
class HostPattern:
    address: WebAddress
    wild: bool
    """Whether the pattern stands for the hosts below `address.host`, or for every host if that is empty."""

    def matches(self, asked: WebAddress) -> bool:
        own = self.address
        if own.scheme not in ("", asked.scheme) or own.written_port not in (None, asked.port):
            return False
        if own.target not in ("/", asked.target):
            return False
        return (not own.host or asked.host.endswith(f".{own.host}")) if self.wild else asked.host == own.host


def parse_pattern(text: str) -> HostPattern:
    """Parses a host or URL that may begin with `*.`. Raises ValueError, with the reason."""
    if text == "*":
        return HostPattern(WebAddress("", "", None, ""), wild=True)
    plain, wild = re.subn(r"^((?:[A-Za-z]+://)?)\*\.", r"\1", text)
    address = parse_address(plain)
    if address.rest and not address.scheme:
        raise ValueError("it has a path but no scheme")
    return HostPattern(address, bool(wild))


def host_in_scope(asked: WebAddress, scope: Scope) -> bool:
    return all(any(_admits(text, asked) for text in group) for group in scope)


def _admits(text: str, asked: WebAddress) -> bool:
    try:
        pattern = parse_pattern(text)
    except ValueError:
        return False
    # The same list holds paths, and `*.md` or `*.py` must not open a whole country's domains.
    if text.startswith("*.") and "." not in pattern.address.host:
        return False
    return pattern.matches(asked)
