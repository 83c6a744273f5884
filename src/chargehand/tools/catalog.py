"""`find_tools` and `use_tool`, with which a model reaches tools that are not in the list that it was sent."""

import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from chargehand.contracts.policies import FIND_TOOL, USE_TOOL
from chargehand.tools.definition import Builtin, Tool

_CAMEL_CASE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_NAME_WEIGHT = 4
_MAX_INDEXED_CHARS = 4000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CatalogTool(Builtin):
    """A tool that works on the task's other tools. `handlers/catalog.py` carries it out, and not its function."""


def catalog_tools() -> list[Tool]:
    """`find_tools` and `use_tool`, for a worker that is shown only some of its tools."""
    return [
        CatalogTool(find_tools, name=FIND_TOOL, effect="read", trusted=True, thread=True),
        CatalogTool(use_tool, name=USE_TOOL, effect="read", trusted=True, thread=True),
    ]


def find_tools(query: str) -> str:
    """Search for more tools, by a few words on what the tool must do. Call one that you find with use_tool."""
    raise NotImplementedError("`handlers/catalog.py` answers this tool.")


def use_tool(name: str, arguments: dict[str, Any] | None = None) -> Any:
    """Call a tool that find_tools found. `arguments` has a value for each of its parameters."""
    raise NotImplementedError("`handlers/catalog.py` turns this into a call to the tool that it names.")


def rank(query: str, texts: Mapping[str, str]) -> list[str]:
    """The names whose own words or text match the query, best first by BM25. A name that is quoted whole leads."""
    from chargehand.text.terms import TOKENIZER, normalize_text, parse_query

    def words(text: str) -> str:
        return normalize_text(_CAMEL_CASE.sub(" ", text[:_MAX_INDEXED_CHARS]))

    names = list(texts)
    given = set(re.findall(r"[\w-]+", query))
    exact = [name for name in names if name in given and (len(given) == 1 or not name.isalpha())]
    if not (phrases := [f'"{term.text}"' for term in parse_query(_CAMEL_CASE.sub(" ", query)).terms]):
        return exact
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute(f"CREATE VIRTUAL TABLE tools USING fts5(name, text, content='', tokenize='{TOKENIZER}')")
        rows = ((at, words(name), words(texts[name])) for at, name in enumerate(names))
        index.executemany("INSERT INTO tools (rowid, name, text) VALUES (?, ?, ?)", rows)
        search = f"SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, {_NAME_WEIGHT}, 1), rowid"
        found = [names[at] for [at] in index.execute(search, [" OR ".join(phrases)])]
    return list(dict.fromkeys([*exact, *found]))
