"""How to reach an MCP server, what it offers, and the ways in which a request to it ends without a result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.messages import Schema
from chargehand.process.errors import ProcessCrashed

Transport = Literal["stdio", "http", "sse"]

MAX_MESSAGE_BYTES = 32_000_000
"""In one message from a server."""


@dataclass(frozen=True, kw_only=True, repr=False)
class ServerConfig:
    """How to start or reach a server. Equal configurations share a process or a connection."""

    name: str
    transport: Transport
    command: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    cwd: str = ""
    url: str = ""
    headers: tuple[tuple[str, str], ...] = ()
    start_timeout: float = field(compare=False)
    restarts: int = field(compare=False)
    where: str = field(compare=False)
    """The place that configures the server, as `file:line`."""
    redact: Callable[[str], str] = field(compare=False)

    def __str__(self) -> str:
        return f'MCP server "{self.name}"'


class ToolListing(NamedTuple):
    """A tool as its server describes it."""

    name: str
    description: str
    schema: Schema
    read_only: bool
    open_world: bool
    """Whether the server says that the tool reaches other parties, as one that fetches any URL does."""
    result_schema: Schema | None = None


class ServerUnavailable(ChargehandError):
    """The server could not be started, reached or asked. It has done nothing."""


class SessionExpired(ChargehandError):
    """The server has forgotten this connection, and has done nothing."""


class CallInterrupted(ProcessCrashed):
    """The server was stopped during this call, because another one hung."""
