"""A session's checkpoint: all that another process needs to go on from the same page. The journal keeps it sealed."""

from typing import Any, Literal

from msgspec import Struct

from chargehand.tools.browser.requests import Request, Response

_NOTE_CHARS = 100_000
_MOST_NOTES = 25
_MOST_BLOCKED = 4
Action = Literal[
    "click", "click_at", "drag", "hover", "type", "secret", "select", "press", "scroll", "upload", "accept", "dismiss"
]


class Step(Struct, frozen=True, omit_defaults=True):
    """Something that the worker did on a page. `element` is an `Element.key`, or empty for the page itself.

    For a drag, `value` is the key of the element to drop it on.
    """

    action: Action
    element: str = ""
    value: str = ""


class TabState(Struct, omit_defaults=True):
    """A tab is restored by loading `loaded` and repeating `steps`, with no changing request sent."""

    url: str = ""
    title: str = ""
    loaded: str = ""
    """The URL of the document. A script may have changed `url` since."""
    document: Response | None = None
    """The document, if it was the answer to a changing request and so can't be asked for again."""
    steps: list[Step] = []
    trigger: int | None = None
    """The index of the step that made the requests that are being held."""
    refs: dict[str, str] = {}
    """The `Element.key` of each ref."""
    fields: str = ""
    """A digest of what the page's fields hold."""
    history: list[str] = []
    session_storage: list[tuple[str, str]] = []


class Held(Struct, omit_defaults=True):
    """A changing request that has not been sent."""

    request: Request
    offered: bool = False
    """True once the core has been asked to send it, or one that is ahead of it."""


class SessionState(Struct, omit_defaults=True):
    storage: dict[str, Any] = {}
    """Cookies, local storage and IndexedDB, as Playwright stores them."""
    tabs: list[TabState] = []
    current: int = 0
    ref_count: int = 0
    """Refs are never used twice, so that one from an earlier page can't name an element of this one."""
    passwords: list[str] = []
    held: list[Held] = []
    answered: list[tuple[str, Response]] = []
    """The `target` and response of each request that has been sent for the worker's current step."""
    unsettled: list[str] = []
    """The targets of requests that were refused, or whose outcome is unknown."""
    notes: list[str] = []
    """What the worker is to be told with the next page."""
    blocked: list[str] = []
    """Why the latest requests were refused. A page may have hundreds, which must not crowd out the notes."""

    def block(self, reason: str) -> None:
        reason = reason.partition(" Allowed: ")[0]
        self.blocked = [*(each for each in self.blocked if each != reason), reason][-_MOST_BLOCKED:]

    def note(self, text: str) -> None:
        self.notes = [*(each for each in self.notes if each != text), text[:_NOTE_CHARS]][-_MOST_NOTES:]
