"""The peers' one shared HTTP client."""

import httpx2
from openai import DefaultAioHttpClient


def http_client() -> httpx2.AsyncClient:
    """The transport that the `openai` SDK's README advises for concurrency, with no cap on connections."""
    return DefaultAioHttpClient(limits=httpx2.Limits(max_connections=10_000, max_keepalive_connections=10_000))
