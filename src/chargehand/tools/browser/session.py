"""What the browser tools do: each takes a step, and returns the page or the changing request that the step led to."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec.structs import replace
from playwright.async_api import Error
from playwright.async_api import TimeoutError as PlaywrightTimeout

from chargehand.contracts.attachments import Image, caption
from chargehand.contracts.commands import Unfinished
from chargehand.contracts.errors import OR_CANNOT, ConfigError
from chargehand.contracts.tools import FollowUp, OutcomeUnknown, ToolContext, ToolError, ToolOutput
from chargehand.text.terminal import one_line
from chargehand.tools.browser.access import BrowserAccess, Scrubber, matches, origin_of
from chargehand.tools.browser.chromium import shared_chromium
from chargehand.tools.browser.context import Context
from chargehand.tools.browser.gate import MOST_REQUESTS, TOO_MANY
from chargehand.tools.browser.requests import Response, as_approved, describe, send
from chargehand.tools.browser.snapshot import FIELDS, Outline, fingerprint, nodes, wording
from chargehand.tools.browser.state import Action, Held, SessionState, Step
from chargehand.tools.browser.tab import Tab
from chargehand.tools.browser.transfers import save_download
from chargehand.tools.environment import EnvironmentContext
from chargehand.tools.web.http import admitted, checked_ips
from chargehand.workspace.documents.document import Document, UnreadableError
from chargehand.workspace.documents.load import parse_bytes
from chargehand.workspace.paging import document_page

SUBMIT_TOOL, FINISH_TOOL = "browser_submit", "browser_finish"
Result = ToolOutput | FollowUp
_TIMEOUTS_IN_STEP = 3
"""A step may restore a page, wait for an element and load another page. One that takes longer has hung."""
_NOTE_CHARS = 400
_MOST_NAMED = 5
_SHORTEST_COOKIE = 8
_NOT_RESTORED = "Nothing was done: the browser was restarted, and the fields are not as you left them."
_OBSTACLES = {
    "intercepts pointer events": "Another element covers it. If that is a dialog or a banner, close it first.",
    "not visible": "It is not visible.",
    "not enabled": "It is disabled.",
    "not editable": "It is read-only.",
    "Element is not an <input>": "It is not a text field.",
}


class BrowserSession:
    def __init__(self, context: Context, task: EnvironmentContext, stack: AsyncExitStack) -> None:
        self._context, self._task, self._stack = context, task, stack
        self._state, self._access = context.state, context.access
        self._pdf: tuple[bytes, Document] | None = None

    @classmethod
    async def start(cls, access: BrowserAccess, task: EnvironmentContext) -> "BrowserSession":
        stack = AsyncExitStack()
        chromium = await stack.enter_async_context(shared_chromium(access.executable, access.sandbox))
        context = Context(chromium, access, task.scope, msgspec.convert(task.checkpoint or {}, SessionState))
        stack.push_async_callback(context.close)
        return cls(context, task, stack)

    def checkpoint(self) -> Any:
        return msgspec.to_builtins(self._state)

    def unfinished(self) -> Unfinished:
        state, scrub = self._state, self._context.scrubber()

        def lines(causes: dict[str, str]) -> tuple[str, ...]:
            return tuple(one_line(scrub(each), _NOTE_CHARS) for each in islice(causes.values(), _MOST_NAMED))

        objection = ""
        if state.misstep:
            objection = f"Your last action failed. {state.misstep} Do it another way, or check the page again."
        elif self._context.tab.dialog is not None:
            objection = "The page still waits for an answer to its dialog. Give one with browser_dialog."
        elif any(tab.unsent for tab in state.tabs):
            objection = (
                "What you filled in has not been sent. Submit it. If it is not meant to be sent, leave its page."
            )
        if objection:
            objection += f" {OR_CANNOT}"
        tool = FINISH_TOOL if state.acted else ""
        return Unfinished(tool, " ".join(lines(state.lost)), lines(state.doubts), objection, bool(state.misstep))

    async def finish(self, call: ToolContext) -> Result:
        """Lets the pages make the requests that they have put off. The worker has answered."""
        context, state = self._context, self._state
        state.acted = False

        async def run_out(tab: Tab) -> None:
            if any(each.action in ("type", "select") for each in tab.state.steps) or tab.state.delayed is not None:
                await tab.ready()
            await tab.run_timers()
            self._note_trigger(tab, len(tab.state.steps))

        async def run() -> None:
            await self._drop_offered()
            context.gate.begin_step()
            for tab in list(context.tabs):
                await context.until_dialog(run_out(tab))

        await self._guarded(run())
        return self._result(call) if state.held else ToolOutput("The pages had nothing more to send.")

    async def close(self) -> None:
        await self._stack.aclose()

    async def open(self, call: ToolContext, url: str, *, new_tab: bool) -> Result:
        address = admitted(self._access.web, url, self._task.scope)
        await checked_ips(self._access.web, address)
        target = "#".join([str(address), *url.strip().split("#", 1)[1:]])

        async def load() -> None:
            if not new_tab:
                await self._leave(self._context.tab)
            tab = self._context.add_tab() if new_tab else self._context.tab
            before, refs = tab.state.url, tab.state.refs
            await tab.go(target)
            if tab.state.url == before:  # With new refs, a worker that only loads it again would not be seen to loop.
                tab.state.refs = refs

        return await self._step(call, load, leaves=True)

    async def back(self, call: ToolContext) -> Result:
        if not (history := list(self._context.tab.state.history)):
            raise ToolError("This tab has no earlier page.")

        async def load() -> None:
            tab = self._context.tab
            await self._leave(tab)
            await tab.go(history[-1])
            if tab.page is not None and tab.page.url.startswith("http"):
                tab.state.url, tab.state.history = tab.page.url, history[:-1]

        return await self._step(call, load, leaves=True)

    async def act(self, call: ToolContext, ref: str, *steps: tuple[Action, str]) -> Result:
        """Takes steps on the element `ref`, or on the page if that is empty."""
        context, state, kind = self._context, self._state, ""

        async def perform() -> None:
            nonlocal kind
            tab = context.tab
            key, target = tab.element(ref) if ref else ("", None)
            state.acted, kind = True, await tab.fills(steps[0][0], target)
            if kind == "form":
                tab.state.unsent = "form"
            for action, value in steps:
                await tab.perform(Step(action, key, tab.element(value)[0] if action == "drag" else value), target)

        def judge(tab: Tab, before: list[Any], is_quiet: bool) -> None:
            """A field that a page answers as it is typed in, such as a filter, has nothing more to send."""
            action, unsent = steps[0][0], tab.state.unsent
            if tab.invalid and not kind:
                state.misstep = f"The form was not sent. {tab.invalid}"
                state.note(state.misstep)
                return
            if unchanged := fingerprint(tab.tree) == fingerprint(before) and not (state.held or state.notes):
                state.note("The page's text did not change.")
            if action == "scroll":
                state.note(tab.scrolled)
            if not kind and action == "click" and unchanged and is_quiet:
                state.misstep = "The click changed nothing."
            elif unsent != "form" and kind == "field" and is_quiet and wording(tab.tree) == wording(before):
                tab.state.unsent = "field" if any(each["role"] == "button" for each in nodes(tab.tree)) else ""
            elif unsent == "field" and not kind and action not in ("hover", "scroll") and not (unchanged and is_quiet):
                tab.state.unsent = ""

        try:
            return await self._step(call, perform, focus=ref, judge=judge)
        except ToolError as error:
            state.misstep = one_line(str(error), _NOTE_CHARS)
            raise

    async def answer(self, call: ToolContext, action: Action, text: str) -> Result:
        async def perform() -> None:
            if self._context.tab.dialog is None:
                raise ToolError("No dialog is open.")
            self._state.acted = True
            await self._context.tab.perform(Step(action, value=text), None)

        return await self._step(call, perform, answers=True)

    async def read(self, call: ToolContext, page: int) -> Result:
        return await self._step(call, lambda: asyncio.sleep(0), page=page)

    async def wait(self, call: ToolContext, seconds: float, text: str) -> Result:
        async def wait() -> None:
            if not text or (page := self._context.tab.page) is None:
                await asyncio.sleep(seconds)
                return
            try:
                await page.get_by_text(text).filter(visible=True).first.wait_for(timeout=seconds * 1000)
            except PlaywrightTimeout:
                self._state.note(f"The text did not appear in {seconds:g} seconds.")

        return await self._step(call, wait)

    async def switch(self, call: ToolContext, number: int, *, close: bool) -> Result:
        context = self._context
        if not 1 <= number <= len(context.tabs):
            raise ToolError(f"There is no tab {number}. Use 1 to {len(context.tabs)}.")

        async def switch() -> None:
            if close:
                await self._leave(tab := context.tabs[number - 1])
                context.remove_tab(tab)
                await (tab.page.close() if tab.page else asyncio.sleep(0))
            else:
                self._state.current = number - 1

        return await self._step(call, switch, leaves=True)

    async def screenshot(self, call: ToolContext) -> Result:
        taken: list[bytes] = []

        async def take() -> None:
            tab, scrub = self._context.tab, self._context.scrubber()
            await tab.read()
            assert tab.page is not None
            # A secret may be in a plain field, or be repeated in the page's text.
            masks = [
                tab.page.locator(f"aria-ref={node['ref']}")
                for node in nodes(tab.tree)
                for texts in [[node.get("name"), node.get("text"), *node.get("children", ())]]
                for hide in [scrub.value if node["role"] in FIELDS else scrub]
                if "ref" in node and any(isinstance(each, str) and hide(each) != each for each in texts)
            ]
            # Text that takes no clicks has no ref.
            masks += [
                frame.get_by_text(each.value)
                for frame in tab.page.frames
                for each in self._access.secrets
                if scrub(each.value) != each.value
            ]
            taken.append(await tab.page.screenshot(mask=masks, timeout=self._access.web.timeout * 1000))

        result = await self._step(call, take)
        if not taken or isinstance(result, FollowUp):
            return result
        url = self._context.scrubber()(self._context.tab.state.url)
        return ToolOutput(caption(url, None), images=(Image(taken[0], url),))

    async def submit(self, call: ToolContext, approved: dict[str, Any]) -> Result | OutcomeUnknown:
        """Sends the first held request. Raises ToolError only before any of it has been sent."""
        context, state = self._context, self._state
        if not state.held:
            raise ToolError("Nothing was sent: the page's request is no longer held.")
        held = state.held[0]
        try:
            await self._guarded(self._restore_sender(held))
            request = as_approved(held.request, approved, context.scrubber())
            if refusal := context.gate.refusal(request.url, request.body.decode(errors="replace")):
                raise ToolError(f"Nothing was sent. {refusal}")
            response = await send(request, self._access.web, self._task.scope)
        except (ToolError, ConfigError) as error:
            state.keep(state.lost, held.request.target, str(error).removeprefix("Nothing was sent. "))
            raise
        state.lost.pop(request.target, None)
        if isinstance(response, OutcomeUnknown):
            return response
        if response.status >= 400 and held.is_workers:
            state.lost[request.target] = f"The server answered {response.status} to {request.target}."
        state.held.pop(0)
        state.unsettled = [each for each in state.unsettled if each != request.target]
        state.answered.append((request.target, response))
        state.note(f"Sent {request.target}, and the server answered {response.status}.")
        if not response.whole:
            state.note("The answer was cut off.")
        held.request = request
        try:
            await self._guarded(self._deliver(held, response))
        except (ToolError, ConfigError) as error:
            state.note(f"The request took place, but its result can't be shown. {error}")
        return self._result(call)

    async def _leave(self, tab: Tab) -> None:
        if tab.state.is_edited:
            await tab.run_timers()

    def _note_trigger(self, tab: Tab, start: int) -> None:
        """Notes from which step on a restore must not repeat clicks, once the held requests have been dealt with."""
        state = tab.state
        if self._state.held and state.trigger is None:
            state.trigger, state.delayed = start if state.delayed is None else min(start, state.delayed), None
        elif tab.set_timer and state.delayed is None and start < len(state.steps):
            state.delayed = start

    async def _restore_sender(self, held: Held) -> None:
        """Brings back the script that waits for a response. A form's response needs no page."""
        await self._context.connect()
        if not held.request.navigates:
            await self._context.until_dialog(self._context.tab.ready())

    async def _deliver(self, held: Held, response: Response) -> None:
        context, request = self._context, held.request
        browser = await context.connect()
        context.gate.begin_step()

        async def deliver() -> None:
            if await context.gate.redirected(held, response, browser):
                await context.set_cookies(request.url, response)
            elif request.navigates:
                await context.tab.go(request.url, response)
            elif not await context.gate.answer(held, response):
                await context.set_cookies(request.url, response)
                # No page has shown this, so it may hold what a login hands out.
                cookies = [each["value"] for each in await browser.cookies() if len(each["value"]) >= _SHORTEST_COOKIE]
                scrub = Scrubber(self._access.secrets, [*self._state.passwords, *cookies])
                text = scrub(response.body.decode(errors="replace")) or "(empty)"
                self._state.note(f"The page did not get the answer, so open it again to see the change. It was: {text}")
            await self._observe()

        await context.until_dialog(deliver())

    async def _step(
        self,
        call: ToolContext,
        work: Callable[[], Awaitable[None]],
        *,
        page: int | None = None,
        focus: str = "",
        leaves: bool = False,
        judge: Callable[[Tab, list[Any], bool], None] | None = None,
        answers: bool = False,
    ) -> Result:
        """`leaves` says that the work needs no page, and `answers` that it is on a dialog.

        Work that uses an element has a `judge`. If the tab stays where it was, that gets the tab, its earlier tree, and
        whether the page has kept from the network and the storage.
        """
        context = self._context

        async def work_and_observe() -> None:
            tab = context.tab
            tree, url, steps, traffic = tab.tree, tab.state.url, tab.state.steps, context.gate.traffic
            start, self._state.misstep = len(steps), ""
            await work()
            try:
                stored = await self._observe()
            finally:
                self._note_trigger(tab, start)
            if stored and not self._state.held:
                tab.forget_steps(start)
            # A document that has been loaded anew has a new list of steps.
            if judge and tab is context.tab and steps is tab.state.steps and url == tab.state.url:
                judge(tab, tree, traffic == context.gate.traffic and not stored and not self._state.held)
            elif judge and tab.state.unsent == "field":
                tab.state.unsent = ""

        async def run() -> None:
            await context.connect()
            await self._drop_offered()
            if not leaves and await context.until_dialog(context.tab.ready()) is False and judge:
                self._state.misstep = _NOT_RESTORED
                self._state.note(_NOT_RESTORED)
                return
            if leaves and (dialog := context.tab.dialog) is not None:
                await context.tab.perform(Step("dismiss", value=dialog.default_value), None)
            if context.tab.dialog is None or answers:
                context.gate.begin_step()
                await context.until_dialog(work_and_observe())

        await self._guarded(run())
        return self._result(call, page, focus)

    async def _observe(self) -> bool:
        """Waits for the current tab, and reads it and the storage. True if a script may have changed the storage."""
        context, tab = self._context, None
        # A step may open or close a tab, or end on the browser's error page.
        for _ in range(3):
            if tab is not context.tab or not context.tab.is_loaded:
                tab = context.tab
                if not tab.is_loaded and any(each.request.navigates for each in self._state.held):
                    break
                await tab.ready()
                await tab.settle()
                if tab is context.tab and tab.is_loaded:
                    await tab.read()
        await self._save_downloads()
        await self._open_pdf(context.tab)
        return await context.read_storage()

    async def _guarded(self, work: Coroutine[Any, Any, None]) -> None:
        """Turns the browser's failures into ToolErrors, and closes a context whose page has hung."""
        try:
            async with asyncio.timeout(_TIMEOUTS_IN_STEP * self._access.web.timeout):
                await work
        except TimeoutError:
            await self._context.close()
            self._context.tab.state.steps.clear()
            raise ToolError("The page stopped responding, and was closed. Open it again, or another.") from None
        except Error as error:
            first = error.message.splitlines()[0].partition(": ")[2].removeprefix("Error: ") or error.message
            cause = next((why for sign, why in _OBSTACLES.items() if sign in error.message), first)
            raise ToolError(f"That did not work. {one_line(self._context.scrubber()(cause))}") from None
        except ToolError as error:
            raise ToolError(self._context.scrubber()(str(error))) from None

    async def _drop_offered(self) -> None:
        """The worker has gone on, so what is still held was refused by a person, or has an unknown outcome."""
        state = self._state
        if offered := [each for each in state.held if each.offered]:
            state.held[:] = [each for each in state.held if not each.offered]
            state.unsettled = list(dict.fromkeys([*state.unsettled, offered[0].request.target]))
            for each in offered:
                await self._context.gate.drop(each)
            for each in offered[1:]:
                state.note(f"Not sent: {each.request.target}.")
                if each.is_workers and each.request.target != offered[0].request.target:
                    state.keep(state.lost, each.request.target, "It waited behind a request that did not go through.")
            self._end_requests()

    def _end_requests(self) -> None:
        self._state.answered.clear()
        for tab in self._context.tabs:
            if tab.state.trigger is not None:
                tab.forget_steps(tab.state.trigger)
                tab.state.trigger = None

    async def _save_downloads(self) -> None:
        downloads = self._context.downloads
        while downloads:
            download = downloads.pop(0)
            source = None
            with suppress(Error, TimeoutError):
                source = await asyncio.wait_for(download.path(), self._access.web.timeout)
            await self._save(download.suggested_filename, source)
            with suppress(Error):
                await download.cancel()
                await download.delete()

    async def _save(self, name: str, source: Path | bytes | None) -> None:
        access, name = self._access, self._context.scrubber()(name)
        try:
            if access.downloads is None:
                raise ToolError("This browser has no folder for downloads.")
            if source is None:
                raise ToolError("It did not finish.")
            saved = await asyncio.to_thread(
                save_download, source, access.downloads, name, self._task.writes, access.web.max_bytes
            )
            self._state.note(f'Downloaded "{saved}".')
        except ToolError as error:
            self._state.note(f'"{name}" was not saved. {error}')

    async def _open_pdf(self, tab: Tab) -> None:
        """Reads the text of a PDF that a tab has come to, and saves it as a download."""
        if tab.pdf is None or (self._pdf is not None and self._pdf[0] is tab.pdf):
            return
        try:
            document = await asyncio.to_thread(parse_bytes, "page.pdf", tab.pdf)
            self._pdf = tab.pdf, document.redacted(self._context.scrubber())
        except UnreadableError as error:
            self._state.note(f"This PDF can't be read: {error}")
        if self._access.downloads is not None:
            await self._save(
                unquote(urlsplit(tab.state.url).path).rpartition("/")[2].removesuffix(".pdf") + ".pdf", tab.pdf
            )

    def _result(self, call: ToolContext, page: int | None = None, focus: str = "") -> Result:
        state, tab, scrub = self._state, self._context.tab, self._context.scrubber()
        if state.held and len(state.answered) >= MOST_REQUESTS:
            state.not_sent(state.held.pop(0).request.target, TOO_MANY)
        if state.held:
            return self._follow_up()
        self._end_requests()
        redact = call.redact or str
        notes = [*state.notes, f"Blocked: {' '.join(state.blocked)}"] if state.blocked else state.notes
        heading = [f"({one_line(redact(scrub(each)), _NOTE_CHARS)})" for each in notes]
        if len(state.tabs) > 1:
            names = (one_line(redact(scrub(each.title or each.url)), 60) for each in state.tabs)
            tabs = (f"{at + 1}{'*' if at == state.current else ''} {each}" for at, each in enumerate(names))
            heading.append(f"Tabs: {'; '.join(tabs)}")
        url = scrub(tab.state.url)
        if tab.dialog is not None:
            asks = one_line(redact(scrub(tab.dialog.message)), _NOTE_CHARS)
            output = ToolOutput("\n".join([*heading, f"The page asks: {asks}", "Answer with browser_dialog first."]))
        elif self._pdf is not None and self._pdf[0] is tab.pdf:
            output = document_page(self._pdf[1], url, page or 1, redact, style=call.style, lines=False)
            output = replace(
                output, text="\n".join([*heading, output.text.replace("call again with", "call browser_read with")])
            )
        elif not url:
            output = ToolOutput("\n".join([*heading, "No page is open."]))
        else:
            heading.append(f"[{url}]")
            if tab.state.title:
                heading.append(f"Title: {one_line(redact(scrub(tab.state.title)))}")
            output = Outline(tab.tree, tab.refs, scrub).page(url, heading, page, focus, call.style.page_chars, redact)
        state.notes, state.blocked = [], []
        return output

    def _follow_up(self) -> FollowUp:
        for each in self._state.held:
            each.offered = True
        held, scrub = self._state.held[0], self._context.scrubber()
        request, target = held.request, scrub(held.request.target)
        reason = f"The page wants to send a {request.method} request to {origin_of(request.url)}."
        if request.target in self._state.unsettled:
            reason += " The last such request was refused, or its outcome is unknown."
        elif matches(self._access.allow, request.url):
            reason = ""
        change = target if held.is_workers else ""
        return FollowUp(SUBMIT_TOOL, describe(request, scrub), f"Held: {target}", scrub(reason), change)
