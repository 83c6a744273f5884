"""Checks the answer of a worker that has a browser against what its tool calls returned."""

import re
from collections.abc import Sequence

from chargehand.contracts.errors import OR_CANNOT
from chargehand.contracts.messages import Message, ToolCall
from chargehand.contracts.tools import ERROR_PREFIX

_UNOPENED = "You have not opened the page."
_UNSHOWN = "No page shows"
_UNUSED = "You have only looked at pages"
_UNDONE = "The task asks for a change, and you have used no button or field"
_CLICK = "browser_click"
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
    rf"|(?:^|\b(?:was|were|ha(?:s|ve) been|successfully) (?:\w+ed and )?)({_ACTIONS})\b",
    re.IGNORECASE,
)
_OBJECT = r"(?:an?|my|our|one|two|three|\d+)\b"
_CHANGE = re.compile(
    rf"""(?:^|[.:;,]\s+|\b(?:and|then|please)\s)
    (?: (?:order|buy|book|reserve|cancel|pay|enter|type|drag|tick|upload)\ (?:{_OBJECT}|")
      | (?:buy|book|reserve|cancel|pay|drag|tick|upload)\ (?:the|all|each)\b
      | fill\ (?:in|out)\ (?:the|this|an?)\ form\b
      | place\ (?:an|the)\ order\b
      | (?:press|click|hit)\ (?:on\ )?(?:the\ )?["']?submit\b
      | submit(?:\ the\ form\b|(?:\ it)?(?:[.,]|$))
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_CONDITION = re.compile(r"\?|n't\b|\b(?:if|unless|whether|not|never|without|how)\b", re.IGNORECASE)
_TEXT_FIELD = re.compile(r"^ *(?:textbox|searchbox)\b[^\n\[]*\[ref=(e\d+)\]", re.MULTILINE)
_REF = re.compile(r"\be\d+\b")


def objection(
    reply: str,
    given: Sequence[Message],
    calls: Sequence[ToolCall],
    results: Sequence[Message],
    *,
    task: str,
    site: str,
    first_try: bool,
) -> str:
    """Why the answer can't be true, or "".

    `given` are the messages of the prompt, and `calls` and `results` those of the attempt's tools. `site` is a site
    that the task names and the browser may reach. Unless this is the `first_try`, the work may have been done before.
    """
    browsed = [each for each in results if each.tool_name.startswith("browser_")]
    only_browsed, shown = len(browsed) == len(results), any(_PAGE.search(each.content) for each in browsed)
    objections = {sign for sign in (_UNOPENED, _UNSHOWN, _UNUSED, _UNDONE) if any(sign in e.content for e in given)}
    if only_browsed and not shown and (site or browsed or objections):
        return f"{_UNOPENED} Call browser_open with {site or 'its URL'}, and do the task there. {OR_CANNOT}"
    if not shown or any(each.attachments for each in (*given, *results)):
        return ""
    known = "\n".join(each.content for each in (*given, *results)).lower()
    for found in _IDENTIFIER.finditer(reply):
        # The objection joins the prompt, so it must not repeat the identifier.
        if _bare(found["value"].lower()) not in _bare(known):
            return (
                f"{_UNSHOWN} the {found['kind'].lower()} number that you give. Copy it from the page, or leave it out."
            )
    if not (only_browsed and _only_looked(calls, browsed)):
        return ""
    if any(not found[1] or found[1].lower() not in known for found in _ACTION.finditer(reply)):
        return f"{_UNUSED}, and used nothing on them. Do what you report, or don't report it."
    is_undone = first_try or _UNUSED in objections or _UNDONE in objections
    if is_undone and _CHANGE.search(task.strip()) and not _CONDITION.search(task):
        return f"{_UNDONE}. Make the change. {OR_CANNOT}"
    return ""


def _only_looked(calls: Sequence[ToolCall], results: Sequence[Message]) -> bool:
    """Whether each step read a page, failed, or was a click into a text field."""
    fields = {ref for each in results for ref in _TEXT_FIELD.findall(each.content)}
    clicks = [each for each in calls if each.name == _CLICK and fields & set(_REF.findall(each.arguments))]
    looks = _LOOKS | {_CLICK} if len(clicks) == sum(each.tool_name == _CLICK for each in results) else _LOOKS
    return all(each.tool_name in looks or each.content.startswith(ERROR_PREFIX) for each in results)


def _bare(text: str) -> str:
    return re.sub(r"[ ,-]", "", text)
