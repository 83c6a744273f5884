"""Holds a tool's arguments to a packet's scope: paths, hosts and record ids.

Reads URLs and hosts strictly, and matches them against patterns such as `*.example.com`.
"""

import ipaddress
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from chargehand.contracts.tools import Scope, ToolContext, ToolError
from chargehand.workspace.scope import ScopeMatcher, is_hidden, printable

_MAX_PATH = 4096
_MAX_LISTED = 20
# No file has this name, so only a pattern that admits every name admits it.
_ANY_NAME = "\0" * 300
_PARTS = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://)?(?P<host>\[[^\]/]*\]|[^:/?#]+)(?::(?P<port>[0-9]{1,5}))?"
    r"(?P<rest>[/?#].*)?"
)
_USER = re.compile(r"(?:[^/?#]*//)?[^/?#]*@")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_LONGEST = 8192


def check_in_scope(name: str, kind: str, value: Any, context: ToolContext) -> Any:
    """The value to call the tool with. Raises ToolError if it is out of scope."""
    many = isinstance(value, list | tuple | set | frozenset)
    if value is None or (many and not value):
        # Many functions take "none" to mean "all".
        if context.scope:
            raise ToolError(f'"{name}" must be given, since this task has a scope. {describe_scope(context.scope)}')
        return value
    if many:
        items = [check_in_scope(name, kind, each, context) for each in value]
        return value if items == list(value) else type(value)(items)
    return _KINDS[kind](value, context)


def describe_scope(scope: Scope) -> str:
    if not scope:
        return "Give a path inside the folder, relative to it."
    groups = (", ".join(group[:_MAX_LISTED]) + (", ..." if len(group) > _MAX_LISTED else "") for group in scope[::-1])
    return f"In scope: {'; and only within: '.join(groups)}."


def out_of_scope(asked: object, scope: Scope, cause: str = "is outside this task's scope") -> ToolError:
    return ToolError(f'"{printable(str(asked)[:200])}" {cause}. {describe_scope(scope)}')


def relative_path(root: Path, asked: str, scope: Scope) -> str:
    """The path from `root`, with no `..`. Links are not looked at."""
    if len(asked) > _MAX_PATH or printable(asked) != asked:
        raise out_of_scope(asked, scope, "is not a valid path")
    for base in (os.path.realpath(root), os.path.abspath(root)):
        if (path := Path(os.path.normpath(os.path.join(base, asked)))).is_relative_to(base):
            return path.relative_to(base).as_posix()
    raise out_of_scope(asked, scope, "is outside the folder")


def path_refusal(asked: str, path: str, scope: Scope) -> ToolError:
    if path != "." and any(map(is_hidden, path.split("/"))):
        return out_of_scope(asked, scope, "is hidden")
    return out_of_scope(asked, scope)


def real_path(root: Path, asked: str, scope: Scope) -> Path:
    """Where `asked` leads, with no link left in it. Both the name and that place must be in scope."""
    base, bounds = Path(os.path.realpath(root)), ScopeMatcher(root.absolute(), scope)
    path = relative_path(root, asked, scope)
    real = Path(os.path.realpath(base / path))
    folder = os.path.isdir(real)
    if not _covers(bounds, path, folder=folder):
        raise path_refusal(asked, path, scope)
    # At a loop, realpath gives up and leaves the rest unresolved.
    inside = real.is_relative_to(base) and os.path.realpath(real) == str(real)
    if not inside or not _covers(bounds, printable(real.relative_to(base).as_posix()), folder=folder):
        raise out_of_scope(asked, scope, "links to something outside this task's scope")
    return real


def _covers(bounds: ScopeMatcher, path: str, *, folder: bool) -> bool:
    """A function that is given a folder may open anything in it."""
    if not folder:
        return bounds.admits(path)
    start = [] if path == "." else [path]
    return all(bounds.admits("/".join(start + [_ANY_NAME] * depth)) for depth in (1, 32))


def _path(value: Any, context: ToolContext) -> Any:
    if not isinstance(value, str | PurePath):
        raise out_of_scope(value, context.scope, "is not a path")
    # The function's working directory may be another, so it gets the very path that was checked.
    real = real_path(Path(context.folder or "."), _text(value), context.scope)
    return real if isinstance(value, PurePath) else str(real)


def _host(value: Any, context: ToolContext) -> Any:
    if not context.scope:
        return value
    try:
        address = parse_address(text := _text(value))
    except ValueError as error:
        raise out_of_scope(value, context.scope, f"can't be used: {error}") from None
    if not host_in_scope(address, context.scope):
        raise out_of_scope(address.authority, context.scope)
    # The two IDNA standards spell some names differently, and the function's client may follow the other.
    return str(address) if isinstance(value, str) and not text.isascii() else value


def _id(value: Any, context: ToolContext) -> Any:
    if not context.scope:
        return value
    if not isinstance(value, str | int | UUID | Enum):
        raise out_of_scope(value, context.scope, "is not an id")
    if not all(any(_id_matches(_text(value), pattern) for pattern in group) for group in context.scope):
        raise out_of_scope(_text(value), context.scope)
    return value


def _id_matches(text: str, pattern: str) -> bool:
    """Ids end up in URLs and file names, so `A-*` must not admit `A-1/../B-2`."""
    names, parts = text.split("/"), pattern.split("/")
    plain = text.isprintable() and ".." not in names and len(names) == len(parts)
    return text == pattern or (plain and all(map(fnmatchcase, names, parts)))


def _text(value: Any) -> str:
    return str(value.value if isinstance(value, Enum) else value)


_KINDS: dict[str, Callable[[Any, ToolContext], Any]] = {"path": _path, "host": _host, "id": _id}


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
    """Raises ValueError, with the reason, for anything that two URL parsers might read differently."""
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
    """It stands for the hosts below `address.host`, or for every host if that is empty."""

    def matches(self, asked: WebAddress) -> bool:
        own = self.address
        if own.scheme not in ("", asked.scheme) or own.written_port not in (None, asked.port):
            return False
        if own.target not in ("/", asked.target):
            return False
        return (not own.host or asked.host.endswith(f".{own.host}")) if self.wild else asked.host == own.host


def parse_pattern(text: str) -> HostPattern:
    """Raises ValueError, with the reason."""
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
