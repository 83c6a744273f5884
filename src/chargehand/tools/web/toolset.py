"""`fetch` and `web_search` as a model sees them."""

from collections.abc import Mapping, Sequence

from chargehand.contracts.limits import count, seconds
from chargehand.contracts.tools import ToolContext, ToolOutput
from chargehand.tools.definition import Builtin, Tool

_TIME_TO_PARSE = 60
_MAX_NAMED = 10


def fetch(
    hosts: str | Sequence[str],
    *,
    headers: Mapping[str, str] | Mapping[str, Mapping[str, str]] | None = None,
    max_bytes: int = 10_000_000,
    timeout: float | str = 30,
) -> Tool:
    """Lets a worker read web pages and PDFs as text.

    Args:
        hosts: Such as `example.com`, `*.example.com` or `*`. A private address needs its host named exactly.
        headers: For each host that needs any, its headers. With one host, just the headers.
        max_bytes: For one response, after decompression.
        timeout: For one download with its redirects: seconds, or text such as `30s`.
    """
    from chargehand.tools.web.access import fetch_access

    access = fetch_access(hosts, headers, count("max_bytes", max_bytes), seconds("timeout", timeout))

    def read(context: ToolContext, url: str, page: int = 1) -> ToolOutput:
        from chargehand.tools.web.fetch import read_page

        return read_page(access, url, page, context)

    named = "" if "*" in access.names or len(access.names) > _MAX_NAMED else f" Hosts: {', '.join(access.names)}."
    description = f"Read a web page or a PDF as text, a page at a time.{named}"
    return Builtin(read, name="fetch", description=description, effect="read", timeout=access.timeout + _TIME_TO_PARSE)


def web_search(url: str, *, headers: Mapping[str, str] | None = None, timeout: float | str = 30) -> Tool:
    """Lets a worker search the web through the SearXNG server at `url`.

    Args:
        url: It may hold a user name and a password, and a query that is sent with every search.
        headers: Sent to the server.
        timeout: For one search: seconds, or text such as `30s`.
    """
    from chargehand.tools.web.access import search_access

    endpoint, access = search_access(url, headers, seconds("timeout", timeout))

    def search(context: ToolContext, query: str, page: int = 1) -> ToolOutput:
        """Search the web."""
        from chargehand.tools.web.searxng import results_page

        return results_page(access, endpoint, query, page, context)

    return Builtin(search, name="web_search", effect="read", timeout=access.timeout + _TIME_TO_PARSE)
