"""Turns Playwright's accessibility tree into the lines that a model reads, and gives elements their refs."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from chargehand.contracts.messages import Passage
from chargehand.contracts.plans import digest
from chargehand.contracts.tools import ToolOutput
from chargehand.text.sentences import split_spans
from chargehand.tools.browser.access import Scrubber
from chargehand.workspace.paging import check_page

Node = dict[str, Any]
FIELDS = ("textbox", "searchbox", "spinbutton", "combobox", "slider")
_CONTROLS = {
    *FIELDS,
    *("button", "link", "checkbox", "radio", "switch", "tab", "listbox", "option", "treeitem", "gridcell"),
    *("menuitem", "menuitemcheckbox", "menuitemradio"),
}
_LANDMARKS = ("dialog", "alertdialog", "alert", "status", "log", "iframe", "heading", "img")
"""Roles that are named even though they are no controls."""
_INLINE = ("link", "strong", "emphasis", "code", "time", "mark", "insertion", "superscript", "subscript")
_RECORDS = ("row", "listitem", "article")
_STATES = ("checked", "selected", "pressed", "expanded", "disabled", "invalid")
_LONGEST_URL = 200
_MOST_OPTIONS = 300


class Element(NamedTuple):
    handle: str
    """Playwright's ref, which holds only for this document."""
    key: str
    """A description by which the element is found again in a page that has been loaded anew."""
    distinct: bool
    """True if it has a name, and no other element has its description."""


def nodes(children: list[Any]) -> Iterator[Node]:
    """All the nodes of a tree, in the page's order."""
    stack = children[::-1]
    while stack:
        if isinstance(node := stack.pop(), dict):
            yield node
            stack += node.get("children", [])[::-1]


def elements(tree: list[Any]) -> list[Element]:
    """The elements that get a ref. Like ones are told apart by the text of their row, and then by their order."""
    found: list[tuple[str, str, int, bool]] = []
    counts = Counter[str]()
    stack: list[tuple[Any, str]] = [(each, "") for each in reversed(tree)]
    while stack:
        node, record = stack.pop()
        if not isinstance(node, dict):
            continue
        if node["role"] in _RECORDS or node.get("cursor") == "pointer":
            record = digest(record, _prose(node)[:200])
        if "ref" in node and (node["role"] in _CONTROLS or node.get("cursor") == "pointer"):
            label = node.get("name") or node.get("placeholder") or _prose(node)
            counts[key := digest(node["role"], label[:200], node.get("url", ""), record)[:12]] += 1
            found.append((node["ref"], key, counts[key], bool(label)))
        stack += [(each, record) for each in reversed(node.get("children", []))]
    return [Element(handle, f"{key}:{place}", named and counts[key] == 1) for handle, key, place, named in found]


def fingerprint(tree: list[Any]) -> str:
    """A digest of all that a page shows, but for where the focus is."""
    shown = ({name: each for name, each in node.items() if name not in ("active", "children")} for node in nodes(tree))
    return digest(json.dumps([*shown, wording(tree)]))


def wording(tree: list[Any]) -> str:
    """A page's words, without what its fields hold."""
    return " ".join(map(_prose, tree))


class Outline:
    """A page as lines of text, with no line for an element that only holds others."""

    def __init__(self, tree: list[Any], refs: dict[str, str], scrub: Scrubber) -> None:
        self._refs, self._scrub = refs, scrub
        self._prose: dict[str, str] = {}
        """By a line that has links or emphasis, its words alone, which is what a worker would quote."""
        self._lines = [line for each in tree for line in self._render(each)]

    def page(
        self, url: str, heading: list[str], number: int | None, focus: str, size: int, redact: Callable[[str], str]
    ) -> ToolOutput:
        """One page of the outline: `number`, or else the page with the ref `focus`. Raises ToolError."""
        text = redact("\n".join(self._lines))
        pages = [text[start:end] for start, end in split_spans(text, 0, len(text), size, by_line=True)] or [""]
        if number is None:
            number = next((at for at, each in enumerate(pages, 1) if f"[ref={focus}]" in each), 1)
        check_page(number, len(pages))
        shown = pages[number - 1].strip("\n")
        prose = (self._prose[line] for line in map(str.strip, shown.split("\n")) if line in self._prose)
        passages = tuple(Passage(url, each) for each in (shown, *prose) if each)
        lines = [*heading, shown or "(The page is empty.)"]
        if len(pages) > 1:
            lines.append(f"Page {number} of {len(pages)}. For another, call browser_read with its number.")
        return ToolOutput("\n".join(lines), passages)

    def _render(self, node: Node | str) -> list[str]:
        if isinstance(node, str):
            return [self._scrub(node)]
        role, children = node["role"], node.get("children", [])
        if role == "combobox" and children and all(_is_plain_option(each) for each in children):
            return [f"{self._head(node)}: {self._options(children)}"]
        lines = [line for each in _without_labels(children) for line in self._render(each)]
        if role == "row" and children:
            lines = [" | ".join(" ".join(self._render(each)) for each in children)]
        elif _is_sentence(children):
            lines = [" ".join(lines)]
            self._prose[lines[0]] = self._scrub(_prose(node))
        text = (self._scrub.value if role in FIELDS else self._scrub)(node.get("text", ""))
        if role in _CONTROLS or role in _LANDMARKS:
            is_blank = not (node.get("name") or text or lines)
            if role in ("img", "status", "log", "alert") and is_blank and node.get("ref") not in self._refs:
                return []
            if role == "button" and len(lines) > 1 and not any("[ref=" in line for line in lines):
                node, lines = {**node, "name": node.get("name") or " | ".join(lines)}, []
            if not text and len(lines) == 1 and "[ref=" not in lines[0]:
                text, lines = "" if lines[0] == node.get("name") else lines[0], []
            head = self._head(node)
            return [f"{head}: {text}" if text else head, *(f"  {line}" for line in lines)]
        own = " ".join(filter(None, (self._scrub(node.get("name", "")), text)))
        if ref := self._refs.get(node.get("ref", "")):
            label = " | ".join(filter(None, [own, *(line for line in lines if "[ref=" not in line and line != own)]))
            if not label and lines:  # It only holds elements that have refs of their own.
                return lines
            return [f"{label} [ref={ref}]", *(f"  {line}" for line in lines if "[ref=" in line)]
        return [own, *lines] if own else lines

    def _head(self, node: Node) -> str:
        name = self._scrub(node.get("name") or node.get("placeholder") or "")
        states = (each if node[each] is True else f"{each}={node[each]}" for each in _STATES if node.get(each))
        parts = [f'{node["role"]} "{name}"' if name else node["role"], *(f"[{each}]" for each in states)]
        if ref := self._refs.get(node.get("ref", "")):
            parts.append(f"[ref={ref}]")
            parts += [mark for key, mark in (("active", "[focused]"), ("read-only", "[read-only]")) if node.get(key)]
        url = self._scrub(node.get("url", ""))
        if url.rstrip("#") and len(url) <= _LONGEST_URL and not url.startswith("javascript:"):
            parts.append(f"({url})")
        return " ".join(parts)

    def _options(self, options: list[Node]) -> str:
        shown = [each for at, each in enumerate(options) if at < _MOST_OPTIONS or each.get("selected")]
        names = [
            json.dumps(self._scrub(each.get("name", "")), ensure_ascii=False)
            + "".join(f" [{state}]" for state in _STATES if each.get(state))
            for each in shown
        ]
        if len(options) > len(shown):
            names.append(f"and {len(options) - len(shown):,} more")
        return ", ".join(names)


def _is_sentence(children: list[Any]) -> bool:
    """Whether these are words with links or emphasis among them."""
    marked = [each for each in children if isinstance(each, dict)]
    return 0 < len(marked) < len(children) and all(each["role"] in _INLINE for each in marked)


def _is_plain_option(node: Node | str) -> bool:
    return isinstance(node, dict) and node["role"] == "option" and "ref" not in node


def _without_labels(children: list[Any]) -> list[Any]:
    """Leaves out text that is only the name of a control beside it."""
    names = {each.get("name") for each in children if isinstance(each, dict) and each["role"] in _CONTROLS}

    def is_label(child: Node | str) -> bool:
        text = child if isinstance(child, str) else child.get("text") if child["role"] == "generic" else None
        return text is not None and text in names

    return [each for each in children if not is_label(each)]


def _prose(node: Node | str) -> str:
    """The words of a node, without what its fields hold."""
    if isinstance(node, str):
        return node
    if node["role"] in FIELDS:
        return ""
    words = " ".join(filter(None, map(_prose, node.get("children", []))))
    return words or str(node.get("text") or node.get("name") or "")
