"""The settings that both adapters give their HTTP clients."""

from functools import cache
from ssl import SSLContext
from typing import Any

import httpx2

from chargehand.models.providers import Endpoint, setting

# The scheduler bounds the calls in flight. With None here, the aiohttp transport would fall back to 100.
LIMITS = httpx2.Limits(max_connections=100_000, max_keepalive_connections=100_000, keepalive_expiry=4.0)
# Silence is timed by the watch on each call.
TIMEOUT = httpx2.Timeout(None, connect=20.0)


@cache
def trust() -> SSLContext:
    """Shared, since loading the certificates takes 50 ms and each client would do it again."""
    return httpx2.create_ssl_context()


def openai_options(endpoint: Endpoint) -> dict[str, Any]:
    """For an `openai` client that never retries, and sends each server only its own credentials."""
    from openai import omit

    headers: dict[str, Any] = {}
    if endpoint.provider.url_variable != "OPENAI_BASE_URL":
        # The SDK adds these from OPENAI_ variables, whichever server it is pointed at.
        custom = [line.partition(":")[0].strip() for line in setting("OPENAI_CUSTOM_HEADERS").splitlines()]
        names = [name for name in custom if name and name.lower() != "authorization"]
        headers = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *names], omit)
        headers["Authorization"] = f"Bearer {endpoint.key}" if endpoint.key else omit
    return {
        # Given no key, the SDK would refuse to start, or take OpenAI's from the environment.
        "api_key": endpoint.key or "none",
        "admin_api_key": "",
        "default_headers": headers,
        "max_retries": 0,
        "timeout": TIMEOUT,
    }
