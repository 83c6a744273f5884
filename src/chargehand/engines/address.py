"""Reads the setting that chooses an engine."""

import os
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from chargehand.contracts.errors import ConfigError

LOCAL = "local"
DEFAULT_PORT = 7233
_FORM = "local, or temporal://HOST:PORT/NAMESPACE"


class Address(NamedTuple):
    target: str
    namespace: str

    def __str__(self) -> str:
        return f"temporal://{self.target}/{self.namespace}"


def engine_of(given: object, recorded: str | None = None) -> Address | None:
    """None for the local engine. A run that was on Temporal stays there unless it is told otherwise."""
    if not isinstance(given, str | None):
        raise ConfigError(f"engine must be {_FORM}, not {type(given).__name__}.")
    text = (given or "").strip() or os.environ.get("CHARGEHAND_ENGINE", "").strip() or recorded or LOCAL
    if text.lower() == LOCAL:
        return None
    # What can't be read is not repeated, since it may be a store's URL with its password.
    try:
        url = urlsplit(text)
        host, port = url.hostname, url.port
        if port == 0:
            raise ValueError
    except ValueError:
        raise ConfigError(f"The engine's host or port can't be read. Write {_FORM}.") from None
    if url.scheme != "temporal":
        store = " A database goes in --store." if url.scheme.startswith("postgres") else ""
        raise ConfigError(f"The engine must be {_FORM}.{store}")
    if "@" in text or url.query or url.fragment:
        raise ConfigError("The engine's address takes no credentials or options. Set TEMPORAL_API_KEY or TEMPORAL_TLS.")
    namespace = unquote(url.path.strip("/")) or "default"
    if not host or "/" in namespace or not (host + namespace).isprintable():
        raise ConfigError(f"The engine's address needs one host and one namespace. Write {_FORM}.")
    return Address(f"{f'[{host}]' if ':' in host else host}:{port or DEFAULT_PORT}", namespace)
