"""Checks the answer of a worker that has a browser against what its tool calls returned."""

import re
from collections.abc import Sequence

from chargehand.contracts.messages import Message
from chargehand.contracts.tools import ERROR_PREFIX

_UNOPENED = "You have not opened the page."
_UNSHOWN = "No page shows"
_UNUSED = "You have only looked at pages"
_LOOKS = {f"browser_{each}" for each in ("open", "read", "back", "tab", "wait", "scroll", "hover", "screenshot")}
_PAGE = re.compile(r'^(?:\[https?://|The page asks: |\(Downloaded "|\(Sent )', re.MULTILINE)
_IDENTIFIER = re.compile(
    r"""(?<![a-z])(?P<kind>order|confirmation|booking|reservation|reference|ticket|tracking|receipt|invoice)
    (?: [\ _-]?(?:number|no|id|code)(?:\ is|\ was)?[\s"'`*:\#.]{1,6}
      | \ [`*]*\#
      | \ [`*]*(?=[a-z\d-]{4})  # After the noun alone, a short number or one behind "is" may be an amount.
    )
    (?P<value>(?=(?:[a-z-]{0,12}\d){3})[a-z\d-]{3,40})\b(?![.,]\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_ACTIONS = "clicked|submitted|ordered|placed|booked|bought|signed in|logged in|filled in|filled out"
_ACTION = re.compile(
    rf"\bI(?: have|'ve)?(?: successfully)? (?:{_ACTIONS})\b"
    rf"|(?:^|\b(?:was|were|ha(?:s|ve) been|successfully) )({_ACTIONS})\b",
    re.IGNORECASE,
)


def objection(reply: str, given: Sequence[Message], results: Sequence[Message], site: str) -> str:
    """Why the answer can't be true, or "".

    `given` are the messages of the prompt, `results` those of the attempt's tool calls, and `site` is a site that the
    task names and the browser may reach.
    """
    browsed = [each for each in results if each.tool_name.startswith("browser_")]
    only_browsed, shown = len(browsed) == len(results), any(_PAGE.search(each.content) for each in browsed)
    was_sent_back = any(sign in each.content for each in given for sign in (_UNOPENED, _UNSHOWN, _UNUSED))
    if only_browsed and not shown and (site or browsed or was_sent_back):
        return (
            f"{_UNOPENED} Call browser_open with {site or 'its URL'}, and do the task there. "
            'If you can\'t, reply {"cannot":"why"}.'
        )
    if not shown or any(each.attachments for each in (*given, *results)):
        return ""
    known = "\n".join(each.content for each in (*given, *results)).lower()
    for found in _IDENTIFIER.finditer(reply):
        # The objection joins the prompt, so it must not repeat the identifier.
        if _bare(found["value"].lower()) not in _bare(known):
            return (
                f"{_UNSHOWN} the {found['kind'].lower()} number that you give. Copy it from the page, or leave it out."
            )
    if only_browsed and all(each.tool_name in _LOOKS or each.content.startswith(ERROR_PREFIX) for each in browsed):
        for found in _ACTION.finditer(reply):
            if not found[1] or found[1].lower() not in known:
                return f"{_UNUSED}, and used nothing on them. Do what you report, or don't report it."
    return ""


def _bare(text: str) -> str:
    return re.sub(r"[ ,-]", "", text)
