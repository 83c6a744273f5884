"""One line of typed input, kept here and not by the terminal so that it survives each redrawing."""

import re

from chargehand.cli.text import fit, width

_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)?|.", re.DOTALL)


class TypedLine:
    def __init__(self, text: str = "") -> None:
        self._text = text
        self._at = len(text)

    def feed(self, typed: str) -> str | None:
        """The line, once Enter ends it. What was typed after that is dropped, since it answers nothing yet shown."""
        for key in _KEY.findall(typed):
            if key in ("\r", "\n") or (key == "\x04" and not self._text):
                return self._text
            self._press(key.replace("\x1bO", "\x1b["))
        return None

    def shown(self, lead: str, columns: int) -> tuple[str, int]:
        """The part around the cursor, and the cursor's column."""
        if width(lead) > columns - 10:
            lead = f"{fit(lead, columns - 12)}> "
        before = fit(self._text[: self._at][::-1], columns - width(lead) - 1)[::-1]
        return fit(lead + before + self._text[self._at :], columns), width(lead + before)

    def _press(self, key: str) -> None:
        before, after = self._text[: self._at], self._text[self._at :]
        match key:
            case "\x7f" | "\b":
                before = before[:-1]
            case "\x1b[3~" | "\x04":
                after = after[1:]
            case "\x15":
                before = ""
            case "\x17":
                before = re.sub(r"\S*\s*$", "", before, count=1)
            case "\x1b[D":
                before, after = before[:-1], before[-1:] + after
            case "\x1b[C":
                before, after = before + after[:1], after[1:]
            case "\x01" | "\x1b[H" | "\x1b[1~":
                before, after = "", before + after
            case "\x05" | "\x1b[F" | "\x1b[4~":
                before, after = before + after, ""
            case _ if key.isprintable():
                before += key
        self._text, self._at = before + after, len(before)
