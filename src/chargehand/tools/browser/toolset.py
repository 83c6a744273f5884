"""The `browser` tools as a model sees them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from chargehand.contracts.commands import Unfinished
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import count, seconds
from chargehand.contracts.tools import ToolContext, ToolError
from chargehand.tools.definition import Builtin, Tool, root_of
from chargehand.tools.environment import Environment, EnvironmentContext

if TYPE_CHECKING:
    from chargehand.tools.browser.access import BrowserAccess
    from chargehand.tools.browser.session import BrowserSession
    from chargehand.tools.browser.state import Action

_MAX_NAMED = 10
_MOST_PRESSES = 100


@dataclass(frozen=True)
class Browser(Environment["BrowserSession"]):
    access: "BrowserAccess"

    name = "browser"
    sealed = True

    async def open(self, context: EnvironmentContext) -> "BrowserSession":
        from chargehand.tools.browser.session import BrowserSession

        return await BrowserSession.start(self.access, context)

    async def save(self, session: "BrowserSession") -> Any:
        return session.checkpoint()

    def _unfinished(self, session: "BrowserSession") -> Unfinished:
        return session.unfinished()

    async def close(self, session: "BrowserSession") -> None:
        await session.close()

    @cached_property
    def tools(self) -> tuple[Tool, ...]:  # type: ignore[override]
        access = self.access

        async def browser_wait(context: ToolContext, seconds: float = 2, text: str = "") -> Any:
            """Wait, or wait at most that long for a text to appear."""
            if not 0 < seconds <= access.web.timeout:
                raise ToolError(f"seconds must be above 0, and at most {access.web.timeout:g}.")
            return await _session(context).wait(context, seconds, text)

        functions: list[Callable[..., Any]] = [
            browser_click,
            browser_type,
            browser_select,
            browser_press,
            browser_hover,
            browser_drag,
            browser_scroll,
            browser_read,
            browser_back,
            browser_wait,
            browser_tab,
            browser_dialog,
        ]
        if access.uploads is not None:
            functions.append(browser_upload)
        hosts = access.web.names
        named = "" if "*" in hosts or len(hosts) > _MAX_NAMED else f" Hosts: {', '.join(hosts)}."
        opens = f"Open a URL. It returns the page, as each action does, with elements as [ref=e5].{named}"
        # None of these changes anything outside the browser. What would is held, and goes through `browser_submit`.
        tools = [Builtin(browser_open, name="browser_open", description=opens, effect="read")]
        tools += [Builtin(each, name=each.__name__, effect="read") for each in functions]
        visual: list[Callable[..., Any]] = [browser_screenshot, browser_click_at]
        tools += [Builtin(each, name=each.__name__, effect="read", needs_vision=True) for each in visual]
        if names := ", ".join(dict.fromkeys(each.name for each in access.secrets)):
            types = f"Replace a field's text with `text`, or with the `secret` of that name: {names}."
            tools[2] = Builtin(_type_or_secret, name="browser_type", description=types, effect="read")
        # The follow-up says when it needs approval, so untrusted text is no further reason.
        submit = Builtin(browser_submit, name="browser_submit", trusted=False, harmless=True, internal=True)
        return (*tools, submit, Builtin(browser_finish, name="browser_finish", effect="read", internal=True))


def browser(
    hosts: str | Sequence[str],
    *,
    allow: str | Sequence[str] = (),
    reads: str | Sequence[str] = (),
    secrets: Mapping[str, str] | Mapping[str, Mapping[str, str]] | None = None,
    uploads: str | PathLike[str] | None = None,
    downloads: str | PathLike[str] | None = None,
    max_bytes: int = 20_000_000,
    timeout: float | str = 30,
    executable: str | PathLike[str] | None = None,
    sandbox: bool = True,
) -> Browser:
    """Gives each of a worker's tasks its own browser. It needs the `browser` extra, and Chromium.

    Args:
        hosts: Such as `example.com`, `*.example.com` or `*`. A private address needs its host named exactly.
        allow: The hosts or URLs to which changing requests go with no approval. They are still never sent twice.
        reads: The hosts or URLs at which even a POST only reads, such as a search.
        secrets: For each host, by name, what a worker may type without seeing it. With one host, just the names.
        uploads: The folder whose files may be uploaded.
        downloads: The folder in which downloads are saved.
        max_bytes: For one upload or download.
        timeout: For one page to load: seconds, or text such as `30s`.
        executable: Chromium or Chrome, if it is not on PATH.
        sandbox: Whether Chromium confines pages in its own sandbox. It has none for root.
    """
    from chargehand.tools.browser.access import (
        BrowserAccess,
        checked_patterns,
        checked_secrets,
        find_chromium,
        web_access,
    )

    web = web_access(hosts, count("max_bytes", max_bytes), seconds("timeout", timeout))
    if not isinstance(sandbox, bool):
        raise ConfigError(f"sandbox must be True or False, not {sandbox!r}.")
    access = BrowserAccess(
        web=web,
        allow=checked_patterns("allow", allow),
        reads=checked_patterns("reads", reads),
        secrets=checked_secrets(web, secrets),
        uploads=None if uploads is None else root_of("uploads", uploads),
        downloads=None if downloads is None else root_of("downloads", downloads),
        executable=find_chromium(None if executable is None else root_of("executable", executable)),
        sandbox=sandbox,
    )
    if find_spec("playwright") is None:
        raise ConfigError(
            'The browser tools need the "browser" extra. In the chargehand checkout, run `pip install ".[browser]"`.'
        )
    return Browser(access)


async def browser_open(context: ToolContext, url: str, new_tab: bool = False) -> Any:
    return await _session(context).open(context, url, new_tab=new_tab)


async def browser_click(context: ToolContext, ref: str) -> Any:
    """Click an element."""
    return await _act(context, ref, ("click", ""))


async def browser_type(context: ToolContext, ref: str, text: str) -> Any:
    """Replace a field's text."""
    return await _act(context, ref, ("type", text))


async def _type_or_secret(context: ToolContext, ref: str, text: str = "", secret: str = "") -> Any:
    if text and secret:
        raise ToolError("Give text or secret, not both.")
    return await _act(context, ref, ("secret", secret) if secret else ("type", text))


async def browser_select(context: ToolContext, ref: str, option: str | list[str]) -> Any:
    """Choose from a list of options."""
    return await _act(context, ref, ("select", option if isinstance(option, str) else "\n".join(option)))


async def browser_press(context: ToolContext, key: str, ref: str = "", times: int = 1) -> Any:
    """Press a key, such as Enter or Control+End, in the element `ref` or else in the focused one."""
    if not 1 <= times <= _MOST_PRESSES:
        raise ToolError(f"times must be from 1 to {_MOST_PRESSES}.")
    # The clipboard is shared by all tasks, and would carry a secret from its own host to another.
    *modifiers, last = key.lower().split("+")
    if last in ("copy", "cut", "paste") or (
        modifiers and last.removeprefix("key") in ("c", "x", "v", "insert", "delete")
    ):
        raise ToolError("The clipboard can't be used. Type the text with browser_type.")
    step: tuple[Action, str] = ("press", key)
    return await _session(context).act(context, _ref(ref), *[step] * times)


async def browser_hover(context: ToolContext, ref: str) -> Any:
    """Move the pointer over an element."""
    return await _act(context, ref, ("hover", ""))


async def browser_drag(context: ToolContext, ref: str, to: str) -> Any:
    """Drag an element onto the element whose ref is `to`."""
    return await _act(context, ref, ("drag", _ref(to)))


async def browser_click_at(context: ToolContext, x: int, y: int) -> Any:
    """Click at a pixel of the screenshot, for what has no ref, such as a canvas or a map."""
    return await _session(context).act(context, "", ("click_at", f"{x},{y}"))


async def browser_scroll(context: ToolContext, direction: Literal["down", "up"] = "down", ref: str = "") -> Any:
    """Scroll by one screen, so that more loads: the page, or the box that is or holds the element `ref`."""
    return await _session(context).act(context, _ref(ref), ("scroll", direction))


async def browser_read(context: ToolContext, page: int = 1) -> Any:
    """Show the current page again, or another part of a long one."""
    return await _session(context).read(context, page)


async def browser_back(context: ToolContext) -> Any:
    """Go to the previous page."""
    return await _session(context).back(context)


async def browser_tab(context: ToolContext, number: int, close: bool = False) -> Any:
    """Switch to a tab, or close it."""
    return await _session(context).switch(context, number, close=close)


async def browser_dialog(context: ToolContext, accept: bool, text: str = "") -> Any:
    """Answer the page's confirm or prompt dialog."""
    return await _session(context).answer(context, "accept" if accept else "dismiss", text)


async def browser_screenshot(context: ToolContext) -> Any:
    """See the visible part of the page as an image."""
    return await _session(context).screenshot(context)


async def browser_upload(context: ToolContext, ref: str, path: str) -> Any:
    """Choose a file for a file field. `path` is in the folder for uploads. An unknown one gets a list of the files."""
    return await _act(context, ref, ("upload", path))


async def browser_submit(context: ToolContext, method: str, url: str, fields: dict[str, Any]) -> Any:
    """Send the request that a page has made."""
    return await _session(context).submit(context, {"method": method, "url": url, "fields": fields})


async def browser_finish(context: ToolContext) -> Any:
    """Let the pages make the requests that they have put off, such as an autosave."""
    return await _session(context).finish(context)


async def _act(context: ToolContext, ref: str, step: "tuple[Action, str]") -> Any:
    if not ref.strip():
        raise ToolError("Give the ref of an element, such as e5.")
    return await _session(context).act(context, _ref(ref), step)


def _ref(text: str) -> str:
    """The ref in an argument. A small model copies the element's whole line."""
    found = re.findall(r"\bref=(e\d+)", text) or re.findall(r"\be\d+\b", text)
    return found[0] if len(found) == 1 else text.strip()


def _session(context: ToolContext) -> "BrowserSession":
    session: BrowserSession = context.session
    return session
