"""One tab: carries out a worker's steps on its page, reads the page, and restores it from its recorded state."""

import asyncio
import json
from base64 import b64decode
from contextlib import suppress
from typing import Any, Protocol

from playwright.async_api import Dialog, Error, Locator, Page

from chargehand.contracts.errors import suggest
from chargehand.contracts.plans import digest
from chargehand.contracts.tools import Scope, ToolError
from chargehand.tools.browser import scripts, snapshot
from chargehand.tools.browser.access import BrowserAccess, origin_of
from chargehand.tools.browser.gate import Gate
from chargehand.tools.browser.requests import Response
from chargehand.tools.browser.state import Action, SessionState, Step, TabState
from chargehand.tools.browser.transfers import read_upload

_MOST_STEPS = 200
_MOST_HISTORY = 50
_NEW_TAB_SECONDS = 10
_FRAME_SECONDS = 10
_LASTING = ("click", "click_at", "drag", "press", "accept", "dismiss")
_ANSWERS = ("accept", "dismiss")
# A field that a secret was typed into stays hidden, since one key could make its value unlike the secret.
_PASSWORD = """e => e.type === 'password' || /password|one-time-code/.test(e.autocomplete ?? '')
    || e[Symbol.for('secret')] ? e.value : null"""
_OPENS_TAB = "e => (e.closest('a')?.target || e.formTarget || e.type === 'submit' && e.form?.target) === '_blank'"
_LEAVES = "e => /^(?!#|javascript:)./.test(e.closest('a')?.getAttribute('href') ?? '')"
_FIELD = """(e, fills) => {
    if (e.matches('label')) e = e.control ?? e
    if (!fills && !e.matches('[type=checkbox], [type=radio]')) return e.matches('textarea, select, input:not(' +
        '[type=submit], [type=button], [type=image], [type=reset])') || e.isContentEditable ? 'focus' : ''
    return e.form?.getAttribute('method')?.toLowerCase() === 'post' ? 'form' : 'field'
}"""
# A styled checkbox or radio button is shrunk, clipped or covered, and a person clicks its label.
_LABEL = """e => {
    if (!e.matches('[type=checkbox], [type=radio]')) return null
    e.scrollIntoViewIfNeeded()
    const box = e.getBoundingClientRect()
    if (e.getRootNode().elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === e) return null
    return [...e.labels].find(each => each.checkVisibility())
}"""
# A field of these types drops any other text, and gives no sign of it.
_FORMAT = """(e, text) => {
    const example = {date: '2030-12-31', time: '23:59', 'datetime-local': '2030-12-31T23:59', month: '2030-12',
        week: '2030-W52', number: '1234.5'}[e.type]
    const trial = example && Object.assign(document.createElement('input'), {type: e.type, value: text.trim()})
    return trial && text && !trial.value ? example : ''
}"""
_OPTIONS = "e => e.options ? [...e.options].map(each => [each.label, each.value]) : null"
_SCROLL = """(e, sign) => {
    const scrolls = box => box.scrollHeight > box.clientHeight && /auto|scroll/.test(getComputedStyle(box).overflowY)
    while (e && !scrolls(e)) e = e.parentElement
    if (!e || e === document.body) e = document.scrollingElement
    e.scrollBy({top: sign * e.clientHeight * 0.9, behavior: 'instant'})
    const room = e.scrollHeight - e.clientHeight
    if (room < 1) return 'There is nothing to scroll.'
    if (e.scrollTop > room - 1) return 'Scrolled to the bottom.'
    return e.scrollTop ? `Scrolled to ${Math.floor(100 * e.scrollTop / room)}%.` : 'Scrolled to the top.'
}"""
_SET_VALUE = """(e, value) => {
    e.focus()
    e[Symbol.for('secret')] = true
    Object.getOwnPropertyDescriptor(Object.getPrototypeOf(e), 'value').set.call(e, value)
    for (const type of ['input', 'keyup', 'change']) e.dispatchEvent(new Event(type, {bubbles: true, composed: true}))
}"""
_OWN_FILE = """async limit => {
    const file = await (await fetch(location.href)).blob(), reader = new FileReader()
    if (file.size > limit) return null
    await new Promise(done => { reader.onload = done; reader.readAsDataURL(file) })
    return reader.result.split(',').pop()
}"""
_FILL_STORAGE = """if (location.origin === {origin} && !sessionStorage.length)
    for (const [name, value] of {entries}) sessionStorage.setItem(name, value)"""


class TabContext(Protocol):
    """What the tabs of a session share."""

    access: BrowserAccess
    scope: Scope
    state: SessionState
    gate: Gate
    asked: asyncio.Event

    @property
    def tab(self) -> "Tab": ...

    async def new_page(self, tab: "Tab") -> Page: ...


class Tab:
    """A tab has no page until one is needed, since a page that is loaded again may replace a form's token."""

    def __init__(self, context: TabContext, state: TabState) -> None:
        self.context, self.state = context, state
        self.page: Page | None = None
        self.dialog: Dialog | None = None
        """A question that the page waits for the worker to answer."""
        self.tree: list[Any] = []
        self.refs: dict[str, str] = {}
        """By Playwright's ref, the worker's."""
        self.pdf: bytes | None = None
        """The file, if the page is a PDF. Chromium's viewer shows a snapshot none of its text."""
        self.scrolled = ""
        """Where the latest scroll ended."""
        self.invalid = ""
        """What was wrong with the fields, if Chromium had refused to submit a form when the page was last read."""
        self.is_loaded = False
        self.set_timer = False
        """True if the page had set a long timer when it last settled."""
        self._answers: list[Step] = []
        self._handles: dict[str, str] = {}
        """By key, Playwright's ref in the latest snapshot."""

    def adopt(self, page: Page) -> None:
        self.page = page
        page.on("domcontentloaded", self._loaded)
        page.on("dialog", self._asked)

    async def ready(self) -> bool:
        """Restores the page if it is not there. False if its fields don't hold what the worker last saw in them."""
        if self.is_loaded:
            return True
        page, state, gate = await self._page(), self.state, self.context.gate
        self.is_loaded, fields = True, state.fields
        if not state.loaded:
            return True
        self._answers = [each for each in state.steps if each.action in _ANSWERS]
        self.refs, gate.replaying = {}, True
        try:
            await page.goto("about:blank")
            await self._go(state.loaded, state.document)
            for step in state.steps:
                if step.action not in _ANSWERS:
                    await self._repeat(step)
            if any(not (each.request.navigates or gate.is_awaited(each)) for each in self.context.state.held):
                await self.run_timers()  # Or else the timer that made a held request would make it a second time.
            if page.url != state.url and state.document is None:
                await self._go(state.url, None)
        finally:
            gate.replaying = False
        await self.read()
        return state.fields == fields

    async def go(self, url: str, response: Response | None = None) -> None:
        """Loads a URL, or shows `response` as its page."""
        await self._page()
        await self._go(url, response)

    async def perform(self, step: Step, target: Locator | None) -> None:
        """Takes a step, and records it for a restore."""
        steps = self.state.steps
        steps.append(step)
        try:
            await self._perform(step, target)
        except (Error, ToolError):
            steps.pop()
            raise
        del steps[:-_MOST_STEPS]

    async def fills(self, action: Action, target: Locator | None) -> str:
        """Whether a step would fill in a `form` that is to be posted or another `field`, or only `focus` one."""
        fills = action in ("type", "secret", "select", "upload")
        return str(await target.evaluate(_FIELD, fills)) if target and (fills or action == "click") else ""

    def forget_steps(self, start: int) -> None:
        """Keeps a restore from repeating clicks and keys whose effect has lasted, on a server or in storage."""
        steps = self.state.steps
        while 0 < start < len(steps) and steps[start].action in _ANSWERS:
            start -= 1
        steps[start:] = [each for each in steps[start:] if each.action not in _LASTING]

    def element(self, ref: str) -> tuple[str, Locator]:
        """The key of the element that has a ref, and the element. Raises ToolError."""
        handle = next((handle for handle, each in self.refs.items() if each == ref), None)
        if handle is None or self.page is None:
            raise ToolError(f'The page has no element "{ref[:40]}". Use a ref from the latest page, such as e5.')
        return self.state.refs[ref], self.page.locator(f"aria-ref={handle}")

    async def settle(self) -> None:
        """Waits until the page has done what a step set off."""
        assert self.page is not None
        with suppress(Error):  # The document may be replaced meanwhile.
            self.set_timer = bool(await self.page.evaluate(scripts.SETTLE))
        await self.context.gate.quiet(self._awaited_requests)
        with suppress(Error):
            await self.page.wait_for_load_state("domcontentloaded")

    async def run_timers(self, *, hurry: bool = True) -> None:
        """Has the page do what it has put off, such as an autosave, which would be lost with it."""
        if self.page is not None and self.is_loaded and self.dialog is None:
            frames = (each for each in self.page.frames if each.url)
            runs = (asyncio.wait_for(each.evaluate(scripts.RUN_TIMERS, hurry), _FRAME_SECONDS) for each in frames)
            await asyncio.gather(*runs, return_exceptions=True)  # A frame may go, or never load.
            await self.settle()

    async def read(self) -> None:
        """Takes a snapshot. An element keeps its ref, and one that is made anew gets that of its like."""
        assert self.page is not None
        if self.context.gate.holds_frame:
            return
        state, session = self.state, self.context.state
        self.tree = await self._snapshot()
        if self.page.url.startswith("chrome-error:"):  # It can arrive after the page has settled.
            self.tree, self.is_loaded = [], False
            return
        found = snapshot.elements(self.tree)
        refs = {each.handle: self.refs[each.handle] for each in found if each.handle in self.refs}
        taken = set(refs.values())
        free = {key: ref for ref, key in state.refs.items() if ref not in taken}
        if self.refs:  # In a page that has changed, only a name that is its own identifies an element.
            free = {each.key: free[each.key] for each in found if each.distinct and each.key in free}
        for each in found:
            if each.handle not in refs and each.key not in free:
                session.ref_count += 1
            refs.setdefault(each.handle, free.get(each.key, f"e{session.ref_count}"))
        self.refs, state.refs = refs, {refs[each.handle]: each.key for each in found}
        nodes = list(snapshot.nodes(self.tree))
        filled = [each for each in nodes if each["role"] in snapshot.FIELDS and each.get("text")]
        await asyncio.gather(*map(self._hide_password, filled))
        chosen = [each.get("name", "") for each in nodes if each.get("checked") or each.get("selected")]
        state.fields = digest([each["text"] for each in filled], chosen)
        if not self.tree and self.pdf is None:
            await self._read_pdf(self.page)
        self._moved(self.page.url)
        state.title = await self.page.title()

    async def read_storage(self) -> None:
        if self.page is not None and self.is_loaded:
            with suppress(Error):  # A blank or sandboxed page has none.
                entries = await self.page.evaluate("Object.entries(sessionStorage)")
                self.state.session_storage = sorted((str(name), str(value)) for name, value in entries)

    async def _awaited_requests(self) -> int:
        assert self.page is not None
        with suppress(Error, TypeError, ValueError):  # The document may be replaced, and a page can spoil the count.
            return int(await self.page.evaluate(scripts.REQUESTS))
        return 0

    async def _page(self) -> Page:
        if self.page is None:
            page = await self.context.new_page(self)
            if entries := self.state.session_storage:
                origin = json.dumps(origin_of(self.state.url))
                await page.add_init_script(_FILL_STORAGE.format(origin=origin, entries=json.dumps(entries)))
        assert self.page is not None
        return self.page

    async def _go(self, url: str, response: Response | None) -> None:
        assert self.page is not None
        gate = self.context.gate
        gate.next_document = (url.partition("#")[0], response) if response else None
        try:
            answer = await self.page.goto(
                url, wait_until="domcontentloaded", timeout=self.context.access.web.timeout * 1000
            )
            if answer is not None and answer.status >= 400 and response is None:
                self.context.state.note(f"The server answered {answer.status}.")
        except Error as error:
            # A download, a response with no content and a redirect by a script all end the navigation.
            usual = any(each in error.message for each in ("ERR_ABORTED", "Download is starting", "interrupted by"))
            if not usual:
                cause = error.message.splitlines()[0].removeprefix("Page.goto: ").partition(" at ")[0]
                self.context.state.note(f"{url} did not load: {cause}")
        finally:
            gate.next_document = None
        await self.settle()

    async def _repeat(self, step: Step) -> None:
        assert self.page is not None
        with suppress(Error, ToolError):  # The page has changed. `ready` tells if that matters.
            await self._snapshot()
            await self._perform(step, self._by_key(step.element) if step.element else None)
            await self.settle()

    def _by_key(self, key: str) -> Locator:
        assert self.page is not None
        if key not in self._handles:
            raise ToolError("That element has gone.")
        return self.page.locator(f"aria-ref={self._handles[key]}")

    async def _perform(self, step: Step, target: Locator | None) -> None:
        assert self.page is not None
        if step.action in _ANSWERS:
            dialog, self.dialog = self.dialog, None
            assert dialog is not None
            await _answer(dialog, step)
        elif step.action == "scroll":
            box = target or self.page.locator(":root")
            self.scrolled = str(await box.evaluate(_SCROLL, -1 if step.value == "up" else 1))
        elif step.action == "click_at":
            x, y = map(int, step.value.split(","))
            await self.page.mouse.click(x, y)
        elif target is None:
            await self.page.keyboard.press(step.value)
        elif step.action == "press":
            await target.focus()
            await self.page.keyboard.press(step.value)
        elif step.action == "click":
            await self._click(target)
        elif step.action == "drag":
            await self._drag(target, self._by_key(step.value))
        elif step.action == "hover":
            await target.hover()
        elif step.action == "select":
            await _select(target, step.value)
        elif step.action == "upload":
            await self._upload(target, step.value)
        elif step.action == "secret":
            await self._type_secret(target, step.value)
        else:
            if example := await target.evaluate(_FORMAT, step.value):
                raise ToolError(f"This field takes only a value such as {example}.")
            self._remember_password(step.value if await target.evaluate(_PASSWORD) is not None else "")
            await target.fill(step.value)

    async def _click(self, target: Locator) -> None:
        gate, opens_tab = self.context.gate, await target.evaluate(_OPENS_TAB)
        typed = any(each.action in ("type", "select") for each in self.state.steps)
        if typed and not gate.replaying and await target.evaluate(_LEAVES):
            await self.run_timers(hurry=False)
        gate.opened.clear()
        label = (await target.evaluate_handle(_LABEL)).as_element()
        await (label or target).click(no_wait_after=True)
        if opens_tab and not gate.replaying:
            with suppress(TimeoutError):  # A new tab is slow to start, and gives no sign until it has.
                await asyncio.wait_for(gate.opened.wait(), _NEW_TAB_SECONDS)

    async def _drag(self, source: Locator, target: Locator) -> None:
        """Moves in steps, and a little past the target's middle, as sortable lists need."""
        assert self.page is not None
        await source.hover()
        start, end = await source.bounding_box(), await target.bounding_box()
        if start is None or end is None:
            raise ToolError("Both elements must be visible.")

        def past_middle(origin: float, edge: float, size: float) -> float:
            return edge + size / 2 + ((edge > origin) - (edge < origin)) * size / 5

        x, y = past_middle(start["x"], end["x"], end["width"]), past_middle(start["y"], end["y"], end["height"])
        await self.page.mouse.down()
        await self.page.mouse.move(x, y, steps=12)
        await self.page.mouse.up()

    async def _type_secret(self, target: Locator, name: str) -> None:
        # A handle, unlike a locator, can't come to stand for an element of another document.
        element = await target.element_handle()
        frame = await element.owner_frame()
        value = self.context.access.secret_for(name, frame.url if frame else "")
        await element.wait_for_element_state("editable")
        # Keys go to whatever has the focus, which a frame of another host could take just before they are sent.
        await element.evaluate(_SET_VALUE, value)

    async def _upload(self, target: Locator, path: str) -> None:
        access = self.context.access
        assert access.uploads is not None and self.page is not None
        file = await asyncio.to_thread(read_upload, access.uploads, path, self.context.scope, access.web.max_bytes)
        if await target.evaluate("e => e.type === 'file'"):
            await target.set_input_files(file)
            return
        async with self.page.expect_file_chooser() as chooser:
            await target.click(no_wait_after=True)
        await (await chooser.value).set_files(file)

    async def _read_pdf(self, page: Page) -> None:
        if await page.evaluate("document.contentType") != "application/pdf":
            return
        limit = self.context.access.web.max_bytes
        if self.state.document is not None:
            self.pdf = self.state.document.body
        elif (encoded := await page.evaluate(_OWN_FILE, limit)) is not None:
            self.pdf = b64decode(encoded)
        else:
            self.context.state.note(f"This PDF is over the limit of {limit:,} bytes.")

    async def _hide_password(self, node: snapshot.Node) -> None:
        assert self.page is not None
        try:
            value = await self.page.locator(f"aria-ref={node['ref']}").evaluate(_PASSWORD)
        except (Error, KeyError):  # It has gone, or has no ref, so there is no telling what it is.
            node["text"] = "[hidden]" if node["role"] == "textbox" else node["text"]
            return
        if value is not None:
            self._remember_password(str(value))
            self._remember_password(node["text"])

    async def _note_read_only(self, node: snapshot.Node) -> None:
        assert self.page is not None
        with suppress(Error, KeyError):
            node["read-only"] = await self.page.locator(f"aria-ref={node['ref']}").evaluate("e => e.readOnly")

    async def _snapshot(self) -> list[Any]:
        """The accessibility tree, with the elements that can be used but have no role or name."""
        assert self.page is not None
        frames = [each for each in self.page.frames if each.url]

        async def in_frames(script: str) -> list[Any]:
            runs = (asyncio.wait_for(each.evaluate(script), _FRAME_SECONDS) for each in frames)
            return await asyncio.gather(*runs, return_exceptions=True)  # A frame may go, or never load.

        self.invalid = " ".join(each for each in await in_frames(scripts.INVALID) if each and isinstance(each, str))
        has_read_only = True in await in_frames(scripts.MARK)
        try:
            tree: list[Any] = await self.page.aria_snapshot_json(
                mode="ai", timeout=self.context.access.web.timeout * 1000
            )
        finally:
            if self.dialog is None:
                await in_frames(scripts.UNMARK)
        if has_read_only:
            fields = (each for each in snapshot.nodes(tree) if each["role"] in snapshot.FIELDS)
            await asyncio.gather(*map(self._note_read_only, fields))
        self._handles = {each.key: each.handle for each in snapshot.elements(tree)}
        return tree

    def _remember_password(self, value: str) -> None:
        if value and value not in self.context.state.passwords:
            self.context.state.passwords.append(value)

    def _moved(self, url: str) -> None:
        state = self.state
        if url != state.url and url.startswith("http"):
            if state.url and state.document is None:
                state.history = [*state.history, state.url][-_MOST_HISTORY:]
            state.url = url

    def _loaded(self, page: Page) -> None:
        state, gate = self.state, self.context.gate
        if page.url.startswith("chrome-error:"):
            self.is_loaded = gate.replaying  # The page before it is restored.
            return
        if not page.url.startswith("http"):
            return
        given, gate.last_document = gate.last_document, None
        self.refs, self.pdf, self.is_loaded = {}, None, True
        if not gate.replaying:
            state.refs, state.unsent = {}, ""
            self._moved(page.url)
            state.loaded, state.steps, state.trigger, state.delayed = page.url, [], None, None
            state.document = given[1] if given and given[0] == page.url.partition("#")[0] else None

    async def _asked(self, dialog: Dialog) -> None:
        context = self.context
        with suppress(Error):
            if dialog.type in ("alert", "beforeunload"):
                if dialog.message and not context.gate.replaying:
                    context.state.note(f"The page said: {dialog.message}")
                await dialog.accept()
            elif context.gate.replaying and self._answers:
                await _answer(dialog, self._answers.pop(0))
            elif self is context.tab:
                self.dialog = dialog
                context.asked.set()
            else:
                await dialog.dismiss()


async def _answer(dialog: Dialog, step: Step) -> None:
    await (dialog.accept(step.value or dialog.default_value) if step.action == "accept" else dialog.dismiss())


async def _select(target: Locator, wanted: str) -> None:
    """Chooses options by label or value. Several are given on separate lines."""
    if (options := await target.evaluate(_OPTIONS)) is None:
        raise ToolError("That element has no list of options. Click it, and then click the option.")
    places = {text.strip(): at for column in (1, 0) for at, each in enumerate(options) for text in [each[column]]}
    for each in (names := [line.strip() for line in wanted.split("\n")]):
        if each not in places:
            raise ToolError(f'There is no option "{each}". {suggest(each, [label for label, _ in options])}')
    await target.select_option(index=[places[each] for each in names])
