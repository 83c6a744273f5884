"""A task's browser context, with its proxy, tabs and storage. It is built from a checkpoint, and again if it breaks."""

import asyncio
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, cast

from playwright.async_api import BrowserContext, Download, Error, Page

from chargehand.contracts.plans import digest
from chargehand.contracts.tools import Scope, ToolError
from chargehand.tools.browser import scripts
from chargehand.tools.browser.access import BrowserAccess, Scrubber, origin_of
from chargehand.tools.browser.chromium import Chromium
from chargehand.tools.browser.gate import Gate
from chargehand.tools.browser.proxy import Proxy
from chargehand.tools.browser.requests import Response
from chargehand.tools.browser.sockets import Sockets
from chargehand.tools.browser.state import SessionState, TabState
from chargehand.tools.browser.tab import Tab

_MOST_TABS = 10
_ELEMENT_SECONDS = 10
"""The longest wait for an element to be visible, still and uncovered."""


class Context:
    def __init__(self, chromium: Chromium, access: BrowserAccess, scope: Scope, state: SessionState) -> None:
        self.access, self.scope, self.state = access, scope, state
        self.gate = Gate(access, scope, state, self.scrubber)
        self.asked = asyncio.Event()
        """Set when the current tab opens a dialog."""
        self.downloads: list[Download] = []
        self.tabs: list[Tab] = []
        self._chromium, self._stack = chromium, AsyncExitStack()
        self._context: BrowserContext | None = None
        self._broken = False
        self._make_tabs()

    @property
    def tab(self) -> Tab:
        return self.tabs[self.state.current]

    def scrubber(self) -> Scrubber:
        return Scrubber(self.access.secrets, self.state.passwords)

    async def connect(self) -> BrowserContext:
        """Raises ConfigError if Chromium does not start."""
        if self._context is not None and not self._broken:
            return self._context
        await self.close()
        proxy = Proxy(self.access.web, self.scope, self.state.block)
        self._stack.push_async_callback(proxy.close)
        context = await (await self._chromium.browser()).new_context(
            proxy=await proxy.start(),
            storage_state=cast(Any, self.state.storage or None),
            service_workers="block",
            accept_downloads=self.access.downloads is not None,
            reduced_motion="reduce",
        )
        self._stack.push_async_callback(context.close)
        self._chromium.listeners.append(self._stopped)
        self._stack.callback(self._chromium.listeners.remove, self._stopped)
        context.set_default_timeout(min(_ELEMENT_SECONDS, self.access.web.timeout) * 1000)
        context.set_default_navigation_timeout(self.access.web.timeout * 1000)
        context.on("close", self._break)
        await context.add_init_script(scripts.WATCH)
        await self.gate.attach(context)
        self._stack.push_async_callback(self.gate.drop_all)
        sockets = Sockets(self.access, self.scope, self.state, self.gate)
        self._stack.push_async_callback(sockets.close)
        await sockets.attach(context)
        self._context, self._broken = context, False
        return context

    async def close(self) -> None:
        """Closes the context. The next `connect` restores it from the state."""
        self._context = None
        self._make_tabs()
        self.downloads.clear()
        with suppress(Exception):  # Playwright raises a bare Exception once its driver is gone.
            await self._stack.aclose()

    async def new_page(self, tab: Tab) -> Page:
        self._watch(tab, page := await (await self.connect()).new_page())
        return page

    def add_tab(self) -> Tab:
        """Adds a tab with no page, and makes it the current one. Raises ToolError if there are too many."""
        if len(self.tabs) >= _MOST_TABS:
            raise ToolError(f"{_MOST_TABS} tabs are open. Close one with browser_tab.")
        self.state.tabs.append(TabState())
        self.tabs.append(Tab(self, self.state.tabs[-1]))
        self.state.current = len(self.tabs) - 1
        return self.tab

    def remove_tab(self, tab: Tab) -> None:
        if tab in self.tabs:
            at = self.tabs.index(tab)
            del self.tabs[at], self.state.tabs[at]
            self.state.current = max(0, self.state.current - (at <= self.state.current))
            if not self.tabs:
                self.add_tab()

    async def until_dialog(self, work: Coroutine[Any, Any, Any]) -> Any:
        """The result of `work`, or None once the page opens a dialog, which stops everything else in it."""
        self.asked.clear()
        task, asked = asyncio.create_task(work), asyncio.create_task(self.asked.wait())
        try:
            await asyncio.wait([task, asked], return_when=asyncio.FIRST_COMPLETED)
            return task.result() if task.done() else None
        finally:
            task.cancel()
            asked.cancel()
            await asyncio.gather(task, asked, return_exceptions=True)

    async def read_storage(self) -> bool:
        """Copies cookies and storage into the state. True if a script could have changed them since the last time."""
        before = self._script_storage()
        if self._context is not None and self.tab.dialog is None:
            await self.tab.read_storage()
            self.state.storage = dict(await self._context.storage_state(indexed_db=True))
        return self._script_storage() != before

    async def set_cookies(self, url: str, response: Response) -> None:
        """Has the browser take the cookies of a response that no page is waiting for."""
        if cookies := response.headers.get("set-cookie"):
            page = await (await self.connect()).new_page()
            self.gate.next_document = (url, Response(200, {"set-cookie": cookies, "content-type": "text/plain"}, b""))
            await page.goto(url)
            await page.close()
            self.gate.last_document = None

    def _script_storage(self) -> str:
        cookies = sorted(
            (each["name"], each["value"]) for each in self.state.storage.get("cookies", ()) if not each["httpOnly"]
        )
        return digest(cookies, self.state.storage.get("origins", []), self.tab.state.session_storage)

    def _make_tabs(self) -> None:
        self.tabs = [Tab(self, each) for each in self.state.tabs]
        if not self.tabs:
            self.add_tab()

    def _watch(self, tab: Tab, page: Page) -> None:
        tab.adopt(page)
        page.on("popup", self._opened)
        page.on("download", self._downloading)
        page.on("crash", self._break)
        page.on("close", lambda page: self._closed(tab, page))

    async def _opened(self, page: Page) -> None:
        if self.gate.replaying or len(self.tabs) >= _MOST_TABS:
            with suppress(Error):
                await page.close()
            return
        self._watch(tab := self.add_tab(), page)
        tab.is_loaded = True
        self.gate.opened.set()
        if page.url.startswith("http"):
            tab.state.url = tab.state.loaded = page.url

    async def _closed(self, tab: Tab, page: Page) -> None:
        """Drops a tab that its page has closed. The tabs of a browser that has crashed are kept, to be restored."""
        with suppress(Exception):
            await page.context.cookies()  # It fails if the browser has gone.
            self.remove_tab(tab)

    def _downloading(self, download: Download) -> None:
        if not self.gate.replaying:
            self.downloads.append(download)
            self.gate.opened.set()

    def _break(self, source: object) -> None:
        self._broken = True

    def _stopped(self, method: str, url: str) -> None:
        """Chromium doesn't say whose request it was, so only sessions that are on its site are told, and of no path."""
        if any(origin_of(tab.state.url) == origin_of(url) for tab in self.tabs):
            self.state.not_sent(f"{method} {origin_of(url)}", "It could not be held for approval.", doubtful=True)
