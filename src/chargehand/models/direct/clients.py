"""The settings of the SDKs' HTTP clients."""

from typing import Any

import httpx2

from chargehand.models.network import CONNECT_SECONDS, KEEP_ALIVE_SECONDS, allow_sockets
from chargehand.models.providers import Endpoint, setting

# Silence is timed by the watch on each call.
TIMEOUT = httpx2.Timeout(None, connect=CONNECT_SECONDS)


def limits() -> httpx2.Limits:
    """The scheduler bounds the calls in flight. Only one that would find no file descriptor waits here."""
    most = allow_sockets()
    return httpx2.Limits(max_connections=most, max_keepalive_connections=most, keepalive_expiry=KEEP_ALIVE_SECONDS)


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
