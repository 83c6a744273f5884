"""Parses Markdown into a tree of plain data, which the page turns into elements. No HTML is made or passed on."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine, table
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from yarl import URL

from chargehand.agent.evidence.labels import BRACKET

Node = str | list[Any]
"""Text, or a list of a tag, its attributes and its children."""
BracketResolver = Callable[[str, str], Node | None]
"""Gives the node for the text between two brackets, or None if that is no citation. It also gets the text before."""
MAX_DEPTH = 40
_CLAIM_CHARS = 400
_LITERAL = re.compile(
    r"""
    (?<=[0-9A-Za-z]) \*{1,2} (?=[0-9A-Za-z(])  # 2*3, x**2
    | (?<=\)) \*{1,2} (?=[0-9(])               # (a+b)*2
    | (?<=/) \*{1,2} (?=/|\.\w)                # src/*.py
    | \*\*/\* (?=\.)                           # **/*.py
    | __[a-z]+__ (?!\w)                        # __init__.py
    """,
    re.VERBOSE,
)


def parse_markdown(text: str, resolve: BracketResolver) -> list[Node]:
    """The nodes of a text. A link that is not to a web page stays text, and so does an image."""
    tokens = _parser.parse(text, {"resolve": resolve})
    if any(token.level >= _parser.options.maxNesting - 1 for token in tokens):  # The parser has dropped what is deeper.
        return [["pre", {}, [text]]]
    root: list[Node] = []
    open_: list[list[Node]] = [root]
    for token in _flattened(tokens):
        if token.nesting < 0:
            open_.pop()
        elif token.nesting == 0:
            open_[-1].append(_leaf(token))
        elif token.hidden or len(open_) > MAX_DEPTH:
            open_.append(open_[-1])
        else:
            children: list[Node] = []
            open_[-1].append([token.tag, _attributes(token), children])
            open_.append(children)
    return root


def _flattened(tokens: Sequence[Token]) -> Iterator[Token]:
    for token in tokens:
        yield from (token.children or ()) if token.type == "inline" else (token,)


def _attributes(token: Token) -> dict[str, Any]:
    if token.type == "link_open":
        return {"href": (href := str(token.attrs["href"])), "host": URL(href).raw_host}
    if "style" in token.attrs:
        return {"align": str(token.attrs["style"]).removeprefix("text-align:")}
    return {"start": token.attrs["start"]} if "start" in token.attrs else {}


def _leaf(token: Token) -> Node:
    match token.type:
        case "citation":
            node: Node = token.meta["node"]
            return node
        case "fence" | "code_block":
            return ["pre", {"language": token.info.strip()[:40]}, [token.content.removesuffix("\n")]]
        case "code_inline":
            return ["code", {}, [token.content]]
        case "softbreak" | "hardbreak" | "hr":
            return [token.tag, {}, []]
        case "image":
            return ["image", {}, [f"Image, not loaded: {token.content} {token.attrs['src']}"]]
    return token.content


def _citation(state: StateInline, silent: bool) -> bool:
    """Takes a citation whole, so that `[__init__.py:3]` gets no emphasis and `[a.md:1](sic)` is no link."""
    # In silent mode the parser only looks for the end of a link's text, and counts brackets itself.
    if silent or not (found := BRACKET.match(state.src, state.pos, state.posMax)):
        return False
    node = state.env["resolve"](found[1], state.src[max(0, state.pos - _CLAIM_CHARS) : state.pos])
    if node is None:
        return False
    state.push("citation", "", 0).meta = {"node": node}
    state.pos = found.end()
    return True


def _literal(state: StateInline, silent: bool) -> bool:
    """Keeps the marks of arithmetic, globs and Python's names. As emphasis, `2*3*4` would read 234."""
    if not (found := _LITERAL.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Keeps a table as plain text if a row has too many cells, since the parser would drop those."""
    count = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    if silent:
        return True
    width = sum(token.type == "th_open" for token in state.tokens[count:])
    rows = (escapedSplit(getLine(state, each).strip().strip("|")) for each in range(start + 2, state.line))
    if any(cell.strip() for row in rows for cell in row[width:]):
        del state.tokens[count:]
        state.push("code_block", "code", 0).content = state.getLines(start, state.line, state.blkIndent, False)
    return True


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        try:
            return (parsed := URL(url)).scheme in ("http", "https") and bool(parsed.raw_host)
        except ValueError:
            return False


# A line such as "[a.md:1]: why" would be taken for a link's definition, and vanish.
_parser = _Parser("js-default", {"maxNesting": 24}).disable("reference")
_parser.inline.ruler.before("link", "citation", _citation)
_parser.inline.ruler.before("emphasis", "literal", _literal)
_parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})
