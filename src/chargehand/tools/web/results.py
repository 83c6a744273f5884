"""Which results of a web search a worker may see, whoever made the search."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from chargehand.contracts.tools import Scope, ToolError
from chargehand.workspace.hosts import HostPattern, host_in_scope, parse_address, parse_pattern

MAX_TITLE = 150
_MAX_QUERY = 500
_DOMAIN = re.compile(r"[a-z0-9_.-]*[a-z][a-z0-9-]*")


def check_query(query: str) -> None:
    if not 0 < len(query.strip()) <= _MAX_QUERY:
        raise ToolError(f"Give a query of 1 to {_MAX_QUERY} characters.")


@dataclass(frozen=True)
class ResultFilter:
    """Admits the URLs that match one of `hosts`, if there are any, and are in the task's scope."""

    hosts: Sequence[HostPattern]
    scope: Scope

    def admits(self, url: str) -> bool:
        try:
            address = parse_address(url)
        except ValueError:
            return False
        allowed = not self.hosts or any(pattern.matches(address) for pattern in self.hosts)
        return allowed and address.scheme in ("http", "https") and host_in_scope(address, self.scope)

    def domains(self) -> list[str] | None:
        """Domains that hold all that is admitted, counting their subdomains. None if any host is admitted."""
        groups = ([self.hosts] if self.hosts else []) + [_host_patterns(group) for group in self.scope]
        groups = [group for group in groups if all(pattern.address.host for pattern in group)]
        if not groups:
            return None
        common = (
            pattern
            for group in groups
            for pattern in group
            if all(any(_covers(wider, pattern) for wider in other) for other in groups)
        )
        return sorted({each.address.host for each in common if _is_domain(each)})


def _host_patterns(texts: Sequence[str]) -> list[HostPattern]:
    """The entries of a scope that can be hosts. It holds paths too, such as `*.md`."""
    patterns = []
    for text in texts:
        with suppress(ValueError):
            if "." in (pattern := parse_pattern(text)).address.host or text == "*":
                patterns.append(pattern)
    return patterns


def _covers(wider: HostPattern, pattern: HostPattern) -> bool:
    host, own = pattern.address.host, wider.address.host
    return (host == own and wider.wild == pattern.wild) or (wider.wild and host.endswith(f".{own}"))


def _is_domain(pattern: HostPattern) -> bool:
    """Whether a search engine can know it, which rules out addresses and names such as localhost."""
    return bool(_DOMAIN.fullmatch(pattern.address.host)) and (pattern.wild or "." in pattern.address.host)
