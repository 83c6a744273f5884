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
    delayed: int | None = None
    """The index of the first step that has set a long timer, and so may be the cause of a later request."""
    refs: dict[str, str] = {}
    """The `Element.key` of each ref."""
    fields: str = ""
    """A digest of what the page's fields hold."""
    unsent: Literal["", "field", "form"] = ""
    """What the worker has filled in and not sent: a `form` that is to be posted, or some other `field`."""
    history: list[str] = []
    session_storage: list[tuple[str, str]] = []

    @property
    def is_edited(self) -> bool:
        """Whether the worker has done more on this document than look at it."""
        return any(each.action not in ("hover", "scroll") for each in self.steps)


class Held(Struct, omit_defaults=True):
    """A changing request that has not been sent."""

    request: Request
    is_workers: bool = False
    """False if it is surely the page's own doing: a beacon, or one from a page that the worker has only looked at."""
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
    acted: bool = False
    """True if the worker has used an element since the pages' timers were last run out."""
    misstep: str = ""
    """Why the worker's latest step did nothing, if it used an element."""
    lost: dict[str, str] = {}
    """By target, what became of a change that did not go through. The task can't succeed while there are any."""
    doubts: dict[str, str] = {}
    """As `lost`, for traffic that is as likely to be a page's own, such as analytics. Each becomes a warning."""

    @property
    def is_edited(self) -> bool:
        return any(tab.is_edited for tab in self.tabs)

    def not_sent(self, target: str, cause: str, *, doubtful: bool = False) -> None:
        """Tells the worker. If it may have led to the request, that is also kept for the task's result."""
        self.note(f"Not sent: {target}. {cause}")
        if (doubtful and self.acted) or self.is_edited:
            self.keep(self.doubts if doubtful else self.lost, target, cause)

    @staticmethod
    def keep(causes: dict[str, str], target: str, cause: str) -> None:
        if len(causes) < _MOST_NOTES:
            causes[target] = f"The browser did not send {target}. {cause}"

    def block(self, reason: str) -> None:
        reason = reason.partition(" Allowed: ")[0]
        self.blocked = [*(each for each in self.blocked if each != reason), reason][-_MOST_BLOCKED:]

    def note(self, text: str) -> None:
        self.notes = [*(each for each in self.notes if each != text), text[:_NOTE_CHARS]][-_MOST_NOTES:]
