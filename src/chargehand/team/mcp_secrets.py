"""Picks out the secrets among what an MCP server is given."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from urllib.parse import parse_qsl, unquote

from chargehand.tools.web.access import header_secrets

# The rest of `env`, such as NODE_ENV=production, would take common words out of every result.
_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|pwd|credential|authorization|cookie|(\b|_)(pass|pat|auth|dsn))s?$", re.IGNORECASE
)
_WITHIN = re.compile(r"://[^/:@\s]*+:([^/@\s]++)@|\b(?:Bearer|Basic) ([\w.~+/=-]++)")
_USER_TWICE = re.compile(r"://([^/:@\s]++):\1@")


def secrets_of(command: Sequence[str], env: Mapping[str, str], url: str, headers: dict[str, str]) -> Iterator[str]:
    yield from header_secrets(headers)
    texts = [*command, *env.values(), url]
    named = [*env.items(), *((flag, value) for flag, value in pairwise(command) if flag.startswith("-"))]
    named += [(each[0], each[1].strip()) for word in command if len(each := re.split("[=:]", word, maxsplit=1)) == 2]
    named += [pair for text in texts if "://" in text for pair in parse_qsl(text.partition("?")[2])]
    yield from (value for name, value in named if _SECRET_NAME.search(name))
    for text in texts:
        for password, token in _WITHIN.findall(_USER_TWICE.sub("", text)):
            yield from (password, unquote(password), token)
