"""Decides about each request of a session's pages: it goes out, is refused, or is held as one that changes things."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urljoin

from msgspec.structs import replace
from playwright.async_api import BrowserContext, Error, Route
from playwright.async_api import Request as PageRequest

from chargehand.contracts.tools import Scope, ToolError
from chargehand.tools.browser.access import BrowserAccess, Scrubber, matches, origin_of
from chargehand.tools.browser.chromium import SAFE_METHODS
from chargehand.tools.browser.requests import Request, Response, describe, send
from chargehand.tools.browser.state import Held, SessionState
from chargehand.tools.web.http import admitted

MOST_REQUESTS = 20
"""Changing requests for one step of the worker. A page that polls would otherwise never let the step end."""
TOO_MANY = f"The page has made {MOST_REQUESTS} requests in one step."
_QUIET_SECONDS = 0.15
_BUSY_SECONDS = 5.0
"""The longest wait for a page's scripts and images, which may never stop loading."""
_KEEPS_METHOD = (307, 308)


class Gate:
    def __init__(self, access: BrowserAccess, scope: Scope, state: SessionState, scrub: Callable[[], Scrubber]) -> None:
        self._access, self._scope, self._state, self._scrub = access, scope, state, scrub
        self._routes: dict[int, Route] = {}
        """By the id of a `Held`, the script or frame that waits for its response."""
        self._loading: set[PageRequest] = set()
        """The requests that a step waits for."""
        self._open: set[PageRequest] = set()
        """All that have not ended, including those that are held."""
        self._activity = asyncio.Event()
        self._replayed: list[tuple[str, Response]] | None = None
        self.traffic = 0
        """Counts what the pages have asked for or sent."""
        self.opened = asyncio.Event()
        """Set when a tab opens, or a page that was to be loaded is held or refused."""
        self.next_document: tuple[str, Response] | None = None
        """A URL, and the response with which the next navigation to it is answered."""
        self.last_document: tuple[str, Response] | None = None
        """The last page that was given to the browser, and not fetched by it."""

    async def attach(self, context: BrowserContext) -> None:
        self._loading.clear()
        self._open.clear()
        context.on("request", self._began)
        context.on("requestfinished", self._closed)
        context.on("requestfailed", self._closed)
        await context.route(lambda url: True, self._route)

    @property
    def replaying(self) -> bool:
        """While a tab is restored, its changing requests are answered from the record or dropped, and never held."""
        return self._replayed is not None

    @replaying.setter
    def replaying(self, value: bool) -> None:
        self._replayed = list(self._state.answered) if value else None

    def begin_step(self) -> None:
        """Requests that are still open, such as long polls, are not waited for again."""
        self._loading.clear()

    async def quiet(self, awaited: Callable[[], Awaitable[int]]) -> None:
        """Waits until the pages have stopped making requests.

        `awaited` counts the requests that a page waits for. On a busy machine, the gate may learn of one late.
        """
        loop = asyncio.get_running_loop()
        began = loop.time()
        while True:
            navigating = any(each.is_navigation_request() for each in self._loading)
            left = began + (self._access.web.timeout if navigating else _BUSY_SECONDS) - loop.time()
            if left <= 0:
                return
            self._activity.clear()
            try:
                await asyncio.wait_for(self._activity.wait(), left if self._loading else _QUIET_SECONDS)
            except TimeoutError:
                if await awaited() <= len(self._open) and not self._activity.is_set():
                    return

    def refusal(self, url: str, *contents: str) -> str:
        """Why a request must not go out, or "" if it may."""
        try:
            admitted(self._access.web, origin_of(re.sub("^ws", "http", url)), self._scope)
        except ToolError as error:
            return str(error)
        name = self._access.foreign_secret(url, *contents)
        return f'The secret "{name}" must not go to {origin_of(url)}.' if name else ""

    def note_submission(self) -> None:
        """A page has made a request or a message that may carry what the worker filled in."""
        self.traffic += 1
        self._state.tabs[self._state.current].unsent = ""

    def is_awaited(self, held: Held) -> bool:
        return id(held) in self._routes

    @property
    def holds_frame(self) -> bool:
        """Whether a frame waits for its next page. Chromium answers no question about it meanwhile."""
        return any(each.request.is_navigation_request() for each in self._routes.values())

    async def answer(self, held: Held, response: Response) -> bool:
        """Gives a response to what made the request. False if that is gone."""
        if (route := self._routes.pop(id(held), None)) is None:
            return False
        self._loading.add(route.request)
        try:
            await _fulfill(route, response)
        except Error:
            self._loading.discard(route.request)
            return False
        return True

    async def redirected(self, held: Held, response: Response, context: BrowserContext) -> bool:
        """Holds the request again if the server has asked for it to be sent elsewhere."""
        if response.status not in _KEEPS_METHOD or "location" not in response.headers:
            return False
        request = held.request
        url = urljoin(request.url, response.headers["location"]).partition("#")[0]
        if refusal := self.refusal(url, request.body.decode(errors="replace")):
            self._state.not_sent(f"{request.method} {origin_of(url)}", f"It was a redirect. {refusal}", doubtful=True)
            await self.drop(held)
            return True
        headers = dict(request.headers)
        if origin_of(url) != origin_of(request.url):
            headers = {name: value for name, value in headers.items() if name not in ("cookie", "authorization")}
            if cookies := await context.cookies(url):
                headers["cookie"] = "; ".join(f"{each['name']}={each['value']}" for each in cookies)
        held.request = replace(request, url=url, headers=headers)
        self._state.held.insert(0, held)
        return True

    async def drop(self, held: Held) -> None:
        if route := self._routes.pop(id(held), None):
            await _abort(route)

    async def drop_all(self) -> None:
        """Ends the pages' waits, which Playwright would otherwise keep after their context has closed."""
        routes, self._routes = self._routes, {}
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(_abort, routes.values())), _BUSY_SECONDS)

    def _began(self, request: PageRequest) -> None:
        self._open.add(request)
        if request.resource_type not in ("eventsource", "media"):
            self._loading.add(request)
            self._activity.set()

    def _closed(self, request: PageRequest) -> None:
        self._open.discard(request)
        self._ended(request)

    def _ended(self, request: PageRequest) -> None:
        self._loading.discard(request)
        self._activity.set()

    async def _route(self, route: Route) -> None:
        with suppress(Error):  # The page has closed.
            made = route.request
            self.traffic += 1
            if self.next_document and made.is_navigation_request() and made.url == self.next_document[0]:
                document = self.last_document = self.next_document
                self.next_document = None
                await _fulfill(route, document[1])
                return
            if not made.url.startswith("http"):  # Such as the parts of Chromium's PDF viewer.
                await _abort(route)
                return
            body = made.post_data_buffer or b""
            if refusal := self.refusal(made.url, body.decode(errors="replace"), *made.headers.values()):
                self._state.block(refusal)
                if made.method not in SAFE_METHODS and self._state.is_edited:
                    self._state.keep(self._state.doubts, f"{made.method} {origin_of(made.url)}", refusal)
                await _abort(route)
                if made.is_navigation_request():
                    self.opened.set()
            elif made.method in SAFE_METHODS:
                await route.continue_()
            else:
                request = Request(made.method, made.url, await made.all_headers(), body, _replaces_tab(made))
                await self._changing(route, request)

    async def _changing(self, route: Route, request: Request) -> None:
        state, is_beacon = self._state, route.request.resource_type == "ping"
        if not is_beacon and not self.replaying:
            self.note_submission()
        if matches(self._access.reads, request.url):
            await self._read(route, request)
        elif self._replayed is not None:
            await self._replay(route, request, self._replayed)
        elif len(request.body) > self._access.web.max_bytes:
            state.not_sent(request.target, f"It is over the limit of {self._access.web.max_bytes:,} bytes.")
            await _abort(route)
        elif len(state.held) + len(state.answered) >= MOST_REQUESTS:
            state.not_sent(request.target, TOO_MANY)
            await _abort(route)
        else:
            state.held.append(held := Held(request, is_workers=state.is_edited and not is_beacon))
            self._ended(route.request)
            if request.navigates:
                self.opened.set()
                await _abort(route)  # Chromium answers no question about a page that waits to be replaced.
            else:
                self._routes[id(held)] = route

    async def _read(self, route: Route, request: Request) -> None:
        try:
            response = await send(request, self._access.web, self._scope)
        except ToolError as error:
            self._state.note(str(error))
        else:
            if isinstance(response, Response):
                self.last_document = (request.url, response) if request.navigates else self.last_document
                await _fulfill(route, response)
                return
        await _abort(route)

    async def _replay(self, route: Route, request: Request, answers: list[tuple[str, Response]]) -> None:
        if answer := next((each for each in answers if each[0] == request.target), None):
            answers.remove(answer)
            await _fulfill(route, answer[1])
            return
        waiting = (each for each in self._state.held if each.request.target == request.target)
        if request.navigates or not (held := next((each for each in waiting if not self.is_awaited(each)), None)):
            self._state.note(f"Not sent: {request.target}, which the page made while it was being restored.")
            await _abort(route)
            return
        # Loading the page again may have replaced the token that the first request had.
        if describe(request, self._scrub()) == describe(held.request, self._scrub()):
            held.request = request
        self._routes[id(held)] = route
        self._ended(route.request)


def _replaces_tab(request: PageRequest) -> bool:
    try:
        return request.is_navigation_request() and request.frame.parent_frame is None
    except Error:  # The first page of a new tab has no frame yet.
        return True


async def _fulfill(route: Route, response: Response) -> None:
    await route.fulfill(status=response.status, headers=response.headers, body=response.body)


async def _abort(route: Route) -> None:
    """Unlike any other error, this one leaves the tab on its page."""
    with suppress(Error):
        await route.abort("aborted")
