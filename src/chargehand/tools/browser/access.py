"""A browser's settings: what it may reach, change and type. No error here repeats a secret."""

import ipaddress
import json
import re
import shutil
import sys
from base64 import b64encode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from html.entities import codepoint2name
from pathlib import Path
from urllib.parse import quote, quote_plus

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.tools import Scope, ToolError
from chargehand.tools.web.access import WebAccess, checked_hosts
from chargehand.tools.web.http import admitted
from chargehand.workspace.hosts import HostPattern, WebAddress, parse_address

HIDDEN = "[hidden]"
_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_INSTALL = "brew install --cask google-chrome" if sys.platform == "darwin" else "apt-get install chromium"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")
_BACKSLASH = r"(?:\\{1,3}|%5c)"
_LONGEST_SPELLED = 4096
_SHORTEST_SOUGHT = 4
"""A shorter secret is hidden only where it is a whole value, since it would match parts of ordinary words."""


@dataclass(frozen=True)
class Secret:
    """A value that a worker may type, by its name, into the pages of one host."""

    name: str
    host: HostPattern
    value: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class BrowserAccess:
    web: WebAccess
    allow: tuple[HostPattern, ...]
    reads: tuple[HostPattern, ...]
    secrets: tuple[Secret, ...]
    uploads: Path | None
    downloads: Path | None
    executable: str
    sandbox: bool

    def secret_for(self, name: str, url: str) -> str:
        """The value to type into the page at `url`. Raises ToolError unless that is the secret's own host."""
        named = [each for each in self.secrets if each.name == name]
        if not named:
            raise ToolError(f'There is no secret "{name}". {suggest(name, {each.name for each in self.secrets})}')
        for each in named:
            if matches([each.host], url) and _is_protected(each.host, address_of(url)):
                return each.value
        hosts = " or ".join(each.host.address.authority for each in named)
        raise ToolError(f'The secret "{name}" can be typed only into a page of {hosts}, and not over plain http.')

    def site_in(self, text: str, scope: Scope) -> str:
        """The first URL or host in a text that may be reached. For `*`, a bare name might as well be a file's."""
        for word in (each.rstrip(".,;:!?") for each in re.split(r"[\s\"'`<>()]+", text)):
            is_url = word.lower().startswith(("http://", "https://"))
            if not is_url and ("@" in word or not re.search(r"[.:]", word)):
                continue
            for url in [word] if is_url else [f"https://{word}", f"http://{word}"]:
                with suppress(ToolError):
                    address = admitted(self.web, url, scope)
                    if is_url or any(each.address.host and each.matches(address) for each in self.web.hosts):
                        return word
        return ""

    def foreign_secret(self, url: str, *contents: str) -> str:
        """The name of a secret that a request would take to a host other than its own, if there is one."""
        own = {each.value for each in self.secrets if matches([each.host], url)}
        for each in self.secrets:
            if each.value not in own and any(map(_pattern(each.value).search, (url, *contents))):
                return each.name
        return ""


class Scrubber:
    """Hides the named secrets, and whatever has been seen in a password field, in text from pages."""

    def __init__(self, secrets: Iterable[Secret], passwords: Iterable[str]) -> None:
        self._marks = dict.fromkeys(passwords, HIDDEN) | {each.value: f"[secret {each.name}]" for each in secrets}
        self._sought = [(_pattern(value), mark) for value, mark in self._marks.items()]

    def __call__(self, text: str) -> str:
        found = sorted(
            (each.start(), -each.end(), mark) for pattern, mark in self._sought for each in pattern.finditer(text)
        )
        parts, done = [], 0
        for start, end, mark in found:
            parts += [text[done:start], mark] if start >= done else []
            done = max(done, -end)
        return "".join(parts) + text[done:]

    def value(self, text: str) -> str:
        """Scrubs the whole value of a field."""
        return self._marks.get(text) or self(text)


def address_of(url: str) -> WebAddress:
    """The address of a URL from the browser, with a WebSocket's scheme as that of its handshake. Raises ValueError."""
    return parse_address(re.sub("^ws", "http", url.partition("#")[0]))


def origin_of(url: str) -> str:
    """The start of a URL, up to its path."""
    return "/".join(url.split("/", 3)[:3])


def matches(patterns: Iterable[HostPattern], url: str) -> bool:
    """Whether a URL matches a host, or a URL with or without its query."""
    for each in (url, url.partition("?")[0], origin_of(url)):
        try:
            if any(pattern.matches(address_of(each)) for pattern in patterns):
                return True
        except ValueError:
            continue
    return False


def find_chromium(executable: Path | None) -> str:
    """The program to start. Raises ConfigError with the command that installs it."""
    if executable is not None and not shutil.which(executable):
        raise ConfigError(f"The browser's executable, {executable}, is not a program. Correct it, or leave it out.")
    if found := executable or next(filter(None, map(shutil.which, _PROGRAMS)), None):
        return str(found)
    raise ConfigError(
        f"The browser tools need Chromium, which is not on PATH. Run `{_INSTALL}`, or give `executable` its path."
    )


def web_access(hosts: object, max_bytes: int, timeout: float) -> WebAccess:
    names, patterns = checked_hosts("browser", hosts)
    for pattern in patterns:
        if pattern.address.target != "/" or pattern.address.scheme not in ("", "http", "https"):
            raise ConfigError(f"browser takes hosts, not the URLs of pages. Write {pattern.address.authority}.")
    return WebAccess(names, patterns, max_bytes, timeout, (), ())


def checked_patterns(keyword: str, hosts: object) -> tuple[HostPattern, ...]:
    return () if hosts in ((), []) else checked_hosts(keyword, hosts)[1]


def checked_secrets(web: WebAccess, secrets: object) -> tuple[Secret, ...]:
    if secrets is not None and not isinstance(secrets, Mapping):
        raise ConfigError("secrets must be a mapping: {NAME: VALUE}, or {HOST: {NAME: VALUE}}.")
    given = secrets or {}
    if not all(isinstance(each, Mapping) for each in given.values()):
        if len(web.names) > 1:
            raise ConfigError("With several hosts, secrets must say which host they belong to: {HOST: {NAME: VALUE}}.")
        given = {web.names[0]: given}
    found = []
    for host, named in given.items():
        [pattern] = checked_hosts("secrets", [host])[1]
        if not pattern.address.host:
            raise ConfigError('Secrets for "*" could be typed into any site. Name the host: {HOST: {NAME: VALUE}}.')
        for name, value in named.items():
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise ConfigError("A secret's name must be one word, such as password.")
            if not isinstance(value, str) or not value:
                raise ConfigError(f'The secret "{name}" must be text, and not empty.')
            found.append(Secret(name, pattern, value))
    return tuple(found)


def _is_protected(pattern: HostPattern, address: WebAddress) -> bool:
    """A model picks the scheme, so a secret crosses the internet in the clear only if the user wrote `http://`."""
    if address.scheme == "https" or pattern.address.scheme == "http":
        return True
    try:
        return not ipaddress.ip_address(address.host).is_global
    except ValueError:
        return address.host.rpartition(".")[2] == "localhost"


@lru_cache(maxsize=256)
def _pattern(value: str) -> re.Pattern[str]:
    """Matches a secret however a page or a request spells it. Encoders differ in which characters they escape."""
    if len(value) < _SHORTEST_SOUGHT:
        return re.compile("(?!)")
    if len(value) > _LONGEST_SPELLED:
        return re.compile(
            "|".join(
                map(
                    re.escape,
                    {value, quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1], " ".join(value.split())},
                )
            )
        )
    spelled = "".join(
        f"(?:{'|'.join(map(_spellings, dict.fromkeys(part + ' ')))}){{1,{2 * len(part)}}}"
        if part.isspace()
        else _spellings(part)
        for part in re.findall(r"\s+|.", value.strip() or value)
    )
    encoded = b64encode(value.encode(errors="replace")).decode().rstrip("=")
    return re.compile(f"{spelled}|{re.escape(encoded)}")


def _spellings(character: str) -> str:
    """A pattern for a character as it is, and as a URL, JSON, JavaScript or HTML escapes it, even twice."""
    if character.isascii() and character.isalnum():
        return character
    code, units = ord(character), character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    encodings = {character.encode(each, "ignore") for each in ("utf-8", "cp1252")} - {b""}
    escapes = ["".join(f"%(?:25)*{byte:02x}" for byte in each) for each in encodings]
    escapes += ["".join(rf"{_BACKSLASH}u{unit}" for unit in units), rf"{_BACKSLASH}x{code:02x}"]
    escapes += [f"&(?:amp;)?(?:#0*{code}|#x0*{code:x}|{codepoint2name.get(code, 'apos' if code == 39 else '(?!)')});"]
    if character == " ":
        escapes.append(r"\+|%2b")
    if character in "\"'/\\":
        escapes.insert(0, f"{_BACKSLASH}(?:{re.escape(character)}|%{code:02x})")
    elif character in "\n\r\t":
        escapes.append(_BACKSLASH + json.dumps(character)[2])
    return f"(?:(?i:{'|'.join(escapes)})|{re.escape(character)})"
