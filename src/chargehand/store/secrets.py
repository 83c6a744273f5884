"""Finds the secrets that a run could come across, and takes them out of text."""

import json
import os
import re
from collections.abc import Iterator, Mapping

_SECRET_NAME = re.compile(r"(key|token|secret|password|passwd|credentials?)s?$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
SHORTEST = 8
MARK = "[redacted]"


class Redactor:
    """Knows the values of environment variables and `deps` that are named like secrets, and passwords in URLs."""

    def __init__(self, deps: object = None) -> None:
        found = {*_secrets(os.environ, "", 1), *_secrets(deps, "", 3)}
        # A number or a path could stand anywhere in a result, and is no secret.
        kept = {text for text in found if len(text) >= SHORTEST and not re.fullmatch(r"[\d.e+-]+|/.*", text)}
        forms = kept | {json.dumps(text, ensure_ascii=False)[1:-1] for text in kept}
        self._secrets = sorted(forms, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MARK)
        return text


def _secrets(value: object, name: str, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield from _URL_PASSWORD.findall(value)
        if _SECRET_NAME.search(name):
            yield value
    elif callable(reveal := getattr(type(value), "get_secret_value", None)):
        yield from _secrets(reveal(value), "secret", 0)
    elif depth:
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for key, inner in list(fields.items()):
            yield from _secrets(inner, str(key), depth - 1)
