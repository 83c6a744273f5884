"""Finds the secrets that a run could come across, and takes them out of text."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from inspect import ismemberdescriptor
from itertools import islice, repeat

_SECRET_NAME = re.compile(r"(key|token|secret|passw(or)?d|(\b|_)pass|credential|authorization)s?$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://([^/:@\s]*):([^/@\s]+)@")
_CREDENTIAL_KEY = re.compile(r"api|access|secret|private|auth|sign|crypt|licen[cs]e|master", re.IGNORECASE)
_IDENTIFIER = re.compile(r"[A-Za-z_.:-]{1,24}")
SHORTEST = 8
DEPTH = 4
MOST_FIELDS = 200
"""Anything with more is data, not settings, and searching it would hold up the run."""
MARK = "[redacted]"


class Redactor:
    """Knows the values of environment variables and `deps` that are named like secrets, and passwords in URLs."""

    def __init__(self, deps: object = None) -> None:
        found = {each: name for name, value in os.environ.items() for each in _secrets(value, name, 0)}
        found |= dict.fromkeys(_secrets(deps, "", DEPTH), "deps")
        kept = {text: name for text, name in found.items() if len(text) >= SHORTEST and not _is_plain(text)}
        forms = kept | {json.dumps(text, ensure_ascii=False)[1:-1]: name for text, name in kept.items()}
        self._secrets = sorted(forms.items(), key=lambda pair: -len(pair[0]))
        self.met: dict[str, None] = {}
        """Where the secrets came from that have been taken out of some text."""

    def __call__(self, text: str) -> str:
        for secret, name in self._secrets:
            if secret in text:
                text, self.met[name] = text.replace(secret, MARK), None
        return text


def _is_plain(text: str) -> bool:
    """A number or a path could stand anywhere in a result, and is no secret. A base64 key can start with / too."""
    return bool(re.fullmatch(r"[\d.e+-]+", text)) or (text.startswith("/") and os.path.exists(text))


def _is_lookup_key(name: str, value: str) -> bool:
    """As in SORT_KEY=customer_id."""
    keyed = name.lower().endswith(("key", "keys"))
    return keyed and not _CREDENTIAL_KEY.search(name) and bool(_IDENTIFIER.fullmatch(value))


def _secrets(value: object, name: str, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        # The user's name is shown anyway, and `postgres:postgres` would take a common word out of every result.
        yield from (password for user, password in _URL_PASSWORD.findall(value) if password != user)
        if _SECRET_NAME.search(name) and not _is_lookup_key(name, value):
            yield value
            yield value.removeprefix("Bearer ").strip()
    elif callable(reveal := getattr(type(value), "get_secret_value", None)):
        yield from _secrets(reveal(value), "secret", 0)
    elif depth:
        for key, inner in _fields(value, name):
            yield from _secrets(inner, str(key), depth - 1)


def _fields(value: object, name: str) -> list[tuple[object, object]]:
    if isinstance(value, Mapping):
        return list(islice(value.items(), MOST_FIELDS))
    if isinstance(value, list | tuple | set | frozenset):
        return list(islice(zip(getattr(value, "_fields", repeat(name)), value, strict=False), MOST_FIELDS))
    slots = [key for kind in type(value).__mro__ for key, each in vars(kind).items() if ismemberdescriptor(each)]
    return [*getattr(value, "__dict__", {}).items(), *((key, getattr(value, key, None)) for key in slots)]
