"""The headers of a Chat Completions request. Each server gets only its own credentials."""

import re
from base64 import b64encode
from urllib.parse import unquote_to_bytes, urlsplit

from multidict import CIMultiDict

from chargehand.contracts.errors import ConfigError
from chargehand.models.providers import Endpoint, setting

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ACCOUNT = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}


def headers_for(endpoint: Endpoint) -> CIMultiDict[str]:
    headers = CIMultiDict({"Accept": "application/json", "Content-Type": "application/json"})
    headers.update({"Accept-Encoding": "gzip", "User-Agent": "chargehand"})
    if endpoint.key:
        headers["Authorization"] = f"Bearer {endpoint.key}"
    if endpoint.provider.url_variable == "OPENAI_BASE_URL":
        # Servers written for OpenAI's SDK may insist on the header, though they take any key.
        headers.setdefault("Authorization", "Bearer none")
        for variable, name, value in _openai_settings():
            if not (_NAME.fullmatch(name) and value.replace("\t", " ").isprintable()):
                raise ConfigError(f"{variable} holds a character that can't go in a header. Set it again.")
            headers[name] = value
    url = urlsplit(endpoint.url)
    if url.username or url.password:
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers["Authorization"] = f"Basic {b64encode(login).decode()}"
    return headers


def _openai_settings() -> list[tuple[str, str, str]]:
    """The variable, name and value of each header that OpenAI's SDK would add. A later one replaces an earlier."""
    found = [(variable, name, setting(variable)) for variable, name in _ACCOUNT.items() if setting(variable)]
    for line in setting("OPENAI_CUSTOM_HEADERS").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            found.append(("OPENAI_CUSTOM_HEADERS", name.strip(), value.strip()))
    return found
