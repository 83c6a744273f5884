"""Picks out the secrets among what an MCP server or a command is given."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from urllib.parse import parse_qsl, unquote

from chargehand.store.redaction import Redactor

# Only values with such a name are secrets. Redacting NODE_ENV=production would take a common word out of every result.
_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|pwd|credential|authorization|cookie|webhook(_url)?|(\b|_)(pass|pat|auth|dsn))s?$",
    re.IGNORECASE,
)
_SECRET_WORD = re.compile(r"key|token|secret|password", re.IGNORECASE)
_GENERATED = re.compile(r"(?=\D*+\d)[\w+/=-]{16,}+")
_EMBEDDED_CREDENTIAL = re.compile(r"://[^/:@\s]*+:([^/@\s]++)@|\b(?:Bearer|Basic) ([\w.~+/=-]++)")
_PASSWORD_SAME_AS_USER = re.compile(r"://([^/:@\s]++):\1@")
_JSON_FIELD = re.compile(r'"([\w-]++)"\s*+:\s*+"([^"]++)"')


def secrets_of(env: Mapping[str, str], command: Sequence[str] = (), url: str = "") -> Iterator[str]:
    """The values in these variables, arguments and URL that must be redacted."""
    texts = [*command, *env.values(), url]
    named = [*env.items(), *((flag, value) for flag, value in pairwise(command) if flag.startswith("-"))]
    named += [(each[0], each[1].strip()) for word in command if len(each := re.split("[=:]", word, maxsplit=1)) == 2]
    named += [pair for text in texts for pair in _settings_in(text)]
    yield from (value for name, value in named if _is_secret(name, value))
    for text in texts:
        for password, token in _EMBEDDED_CREDENTIAL.findall(_PASSWORD_SAME_AS_USER.sub("", text)):
            yield from (password, unquote(password), token)


def _settings_in(text: str) -> Iterator[tuple[str, str]]:
    """The names and values inside JSON, a URL's query or a connection string."""
    yield from _JSON_FIELD.findall(text)
    if "://" in text:
        yield from parse_qsl(text.partition("?")[2])
    for setting in text.split(";") if ";" in text else ():
        name, _, value = setting.partition("=")
        yield name.strip(), value.strip()


def _is_secret(name: str, value: str) -> bool:
    if name.lower().endswith(("key", "keys")):  # The redactor can tell SORT_KEY=customer_id from a credential.
        return Redactor({name: value})(value) != value
    # A name such as API_KEY_PROD is no different from TOKEN_MODE, so the value decides.
    return bool(_SECRET_NAME.search(name) or (_SECRET_WORD.search(name) and _GENERATED.fullmatch(value)))
