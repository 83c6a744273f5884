"""Gives servers' tools names that every provider takes, and that no other tool of the worker has."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.values import digest
from chargehand.tools.definition import Tool, tool
from chargehand.tools.mcp.server import Server

_LONGEST = 64


class Offer(NamedTuple):
    tool: Tool
    server: Server
    own_name: str
    """What its server calls it."""
    renamed: bool
    """The user chose its name."""


def safe_name(name: str, *, marked: bool = False) -> str:
    """A name that is too long, or is to be `marked`, ends in a hash of the original."""
    safe = re.sub(r"^(?![A-Za-z_])", "_", re.sub(r"[^A-Za-z0-9_-]", "_", name))
    if len(safe) <= _LONGEST and not marked:
        return safe
    return f"{safe[: _LONGEST - 7]}_{digest(name.encode(errors='backslashreplace').decode())[:6]}"


def named(offers: Sequence[Offer], taken: Collection[str]) -> list[Tool]:
    """All that would share a name get their server's before it, so that the order of the servers does not matter."""
    for (server, name), times in Counter((each.server, each.own_name) for each in offers if not each.renamed).items():
        if times > 1:
            raise ConfigError(f'Tool "{safe_name(name)}" of {server} is given twice. Narrow one entry with `tools`.')
    names = [each.tool.name for each in offers]
    for marked in (False, True):
        uses = Counter([*names, *taken])
        names = [
            name if uses[name] == 1 or each.renamed else safe_name(f"{each.server.name}_{each.own_name}", marked=marked)
            for name, each in zip(names, offers, strict=True)
        ]
    return [tool(each.tool, name=name) for name, each in zip(names, offers, strict=True)]
