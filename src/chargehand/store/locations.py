"""Where a store is: tells a folder from a server's URL, and keeps the URL's password out of sight."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from chargehand.contracts.errors import StoreError

DEFAULT_FOLDER = ".chargehand"
FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
_SCHEME = re.compile(r"\s*((?:jdbc:)?[a-z][a-z0-9+.-]*)://", re.IGNORECASE)
# Path() drops one of a URL's slashes. A folder made of such a name would show the password to anyone.
_MISTAKEN = re.compile(r"^\s*postgres(ql)?:|(^|\s)password\s*=|^(?![/.~]).*:[^/]+@", re.IGNORECASE)
_HOST = r"(?:\[[^\]/?@]+\]|[^\[\]:,/?@]*)(?::\d{0,5})?"
# Stricter than libpq, which takes part of a password with a bare @ or / for the host, and then quotes it in an error.
_URL = re.compile(
    rf"(?:(?P<user>[^:/?@]*)(?::(?P<password>[^/?@]*))?@)?(?P<place>{_HOST}(?:,{_HOST})*(?:/[^?@]*)?)"
    r"(?:\?(?P<query>[^@]*))?"
)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_SECRET_SETTING = re.compile(r"password|secret|_key$", re.IGNORECASE)


class StoreUrl:
    """A PostgreSQL URL. As text it has no password; `whole` has."""

    def __init__(self, scheme: str, rest: str) -> None:
        if _UNPRINTABLE.search(rest) or not (parts := _URL.fullmatch(rest)):
            raise malformed_url()
        settings = [each.partition("=") for each in (parts["query"] or "").split("&") if each]
        if not all(equals for _, equals, _ in settings):
            raise malformed_url()
        hidden = [each for each in settings if _SECRET_SETTING.search(unquote(each[0]))]
        query = "&".join("".join(each) for each in settings if each not in hidden)
        given = [parts["password"], *(value for _, _, value in hidden)]
        user = f"{parts['user']}@" if parts["user"] else ""
        self.whole = f"{scheme}://{rest}"
        self.user = unquote(parts["user"] or "")
        self.passwords = {form for each in given if each for form in (each, unquote(each))}
        self._shown = f"{scheme}://{user}{parts['place']}{'?' if query else ''}{query}"

    def __repr__(self) -> str:
        return self._shown


def locate(given: str | os.PathLike[str] | None) -> Path | StoreUrl:
    """The folder or URL of the store: the given one, else CHARGEHAND_STORE, else `.chargehand`."""
    text = os.fspath(given or os.environ.get("CHARGEHAND_STORE") or DEFAULT_FOLDER)
    if found := _SCHEME.match(text):
        if (scheme := found[1].lower()) not in ("postgresql", "postgres"):
            raise StoreError(f"A store can't be at {scheme}://. Name a folder, or a database as {FORM}.")
        return StoreUrl(scheme, text[found.end() :].rstrip())
    if _MISTAKEN.search(text) and not os.path.isdir(text):
        raise malformed_url()
    return Path(text).expanduser().absolute()


def malformed_url(cause: str = "") -> StoreError:
    return StoreError(
        f"The store's URL is malformed{f': {cause}' if cause else ''}. Write it as {FORM}, with any @, /, ?, & or % "
        "inside a part percent-encoded (@ is %40)."
    )
