"""Turns the pieces of a reply that is still being written into text that may be shown as the answer.

The text is a forecast. What the run finally answers is compared with it, and replaces it if they differ.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from chargehand.models.protocol import split_thinking
from chargehand.store.redaction import Redactor
from chargehand.text.json_stream import JsonStream

_THINKING = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "seed:think", "reasoning")},
    "[THINK]": "[/THINK]",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_LONE_CLOSINGS = ("</think>", "</seed:think>")
_FENCE_ONLY = re.compile(r"`{1,2}|```\w{0,20}\s*")
_OPENS_AS_JSON = re.compile(r"(?:```(?:json)?\s*)?\{\s*(?:\"cannot\"|(?:\"(?:c(?:a(?:n(?:n(?:ot?)?)?)?)?)?)?\Z)")
_REFUSAL = '\n{"cannot"'
_LONG_HOLD = 2048
"""Held text longer than this is looked at again only when it has grown by a quarter, which keeps the work linear."""


class AnswerForm(NamedTuple):
    """Where the answer is in a reply. The default is a reply of plain text."""

    field: str = ""
    """The key of the reply's JSON object that holds the answer."""
    data: bool = False
    """True if the answer is data, which is shown as compact JSON."""
    or_text: bool = False
    """True if a reply that doesn't open as JSON is itself the answer."""


class Draft:
    """One reply's answer, without thinking, surrounding JSON or secrets.

    `show` is called with each new piece of it, or with None to withdraw the pieces so far.
    """

    def __init__(self, form: AnswerForm, redact: Redactor, show: Callable[[str | None], None]) -> None:
        self._form, self._redact, self._show = form, redact, show
        self._thinking = _ThinkingFilter()
        self._restart()

    def _restart(self) -> None:
        field, data, or_text = self._form
        self._reader = JsonStream(field, data=data) if field or data else _TextReader()
        self._undecided = or_text
        self._held = ""
        self._next_look = 0

    def write(self, piece: str) -> None:
        """Takes the next piece of the reply."""
        text, was_thinking = self._thinking.feed(piece)
        if was_thinking:
            self._restart()
            self._show(None)
        if self._undecided and text.strip():
            self._undecided = False
            if text.lstrip()[0] not in "{`":
                self._reader = _TextReader()
        if not (text := self._reader.feed(text)):
            return
        self._held = held = _join_surrogates(self._held + text)
        if len(held) < self._next_look:
            return
        end = self._redact.settled_length(held.removesuffix(held[-1] if _is_high_surrogate(held[-1]) else ""))
        self._held = held[end:]
        self._next_look = len(self._held) * 5 // 4 if len(self._held) > _LONG_HOLD else 0
        if end:
            self._show(self._redact(held[:end]))


class _ThinkingFilter:
    """Drops the thinking that a reply starts with."""

    def __init__(self) -> None:
        self._held = ""
        self._closing = ""
        self._begun = False
        self._passed: list[str] | None = []
        """The text so far, while it may yet turn out to be thinking whose opening tag was in the prompt."""

    def feed(self, piece: str) -> tuple[str, bool]:
        """The text that can go on, and whether all the text before it was thinking after all."""
        text, self._held = self._held + piece, ""
        while not self._begun:
            if self._closing:
                if (at := text.find(self._closing)) < 0:
                    self._held = text[-len(self._closing) :]
                    return "", False
                text, self._closing, self._passed = text[at + len(self._closing) :], "", None
            text = text.lstrip()
            if opening := next((tag for tag in _THINKING if text.startswith(tag)), None):
                self._closing = _THINKING[opening]
            elif any(tag.startswith(text) for tag in _THINKING):
                self._held = text
                return "", False
            else:
                self._begun = True
        if self._passed is None:
            return text, False
        if any(tag in text for tag in _LONE_CLOSINGS):
            thought, rest = split_thinking("".join([*self._passed, text]))
            self._passed = None
            return (rest, True) if thought else (text, False)
        end = min(_unfinished(text, tag) for tag in _LONE_CLOSINGS)
        self._passed.append(text[:end])
        self._held = text[end:]
        return text[:end], False


class _TextReader:
    """Passes plain text on, without the space around it, and stops at the JSON with which a worker declines."""

    def __init__(self) -> None:
        self._held = ""
        self._begun = self._stopped = False

    def feed(self, piece: str) -> str:
        if self._stopped:
            return ""
        text = self._held + piece
        if not self._begun:
            self._held = text = text.lstrip()
            if not text or _FENCE_ONLY.fullmatch(text) or _OPENS_AS_JSON.match(text):
                self._stopped = '"cannot"' in text
                return ""
            self._begun = True
        end = text.find(_REFUSAL)
        self._stopped = end >= 0
        shown = text[: end if self._stopped else _unfinished(text, _REFUSAL)].rstrip()
        self._held = text[len(shown) :]
        return shown


def _unfinished(text: str, mark: str) -> int:
    """Where the text ends in a beginning of `mark`, or else the text's length."""
    at = text.rfind(mark[0], -len(mark))
    return at if at >= 0 and mark.startswith(text[at:]) else len(text)


def _is_high_surrogate(character: str) -> bool:
    return "\ud800" <= character <= "\udbff"


def _join_surrogates(text: str) -> str:
    """Joins the halves of a character that a server sent in two pieces."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
