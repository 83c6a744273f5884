"""Answers a query with the best passages in scope, and names the files that could not be searched."""

import sqlite3
from collections import Counter
from contextlib import suppress

from chargehand.contracts.messages import Passage
from chargehand.contracts.style import Style
from chargehand.contracts.tools import ShownPage, ToolError, ToolOutput, UnreadableFile
from chargehand.text.terms import Query, parse_query
from chargehand.workspace.documents.document import UnreadableError
from chargehand.workspace.documents.formats import is_parsed
from chargehand.workspace.documents.load import Cache, load
from chargehand.workspace.paging import too_long, unreadable_notice
from chargehand.workspace.scope import FileEntry, ScopedTree
from chargehand.workspace.search.chunks import Chunk
from chargehand.workspace.search.excerpts import excerpts
from chargehand.workspace.search.index import SearchIndex, with_database
from chargehand.workspace.search.links import with_linked
from chargehand.workspace.search.rank import rank


def search(tree: ScopedTree, text: str, *, cache: Cache | None, style: Style, follow: bool = False) -> ToolOutput:
    """With `follow`, it also searches for the names that the best hits bring in."""
    if not parse_query(text).terms:
        raise ToolError("The query has no words. Give a question or some keywords.")
    entries = tree.walk()
    regular = [entry for entry in entries if not entry.problem]

    def consult(db: sqlite3.Connection) -> tuple[list[Passage], list[UnreadableFile]]:
        index = SearchIndex(db)
        index.update(regular, tree.bounds, cache)

        def find(query: str) -> list[Passage]:
            return excerpts(*rank(index, parse_query(query), style.search_passages), style.search_chars)

        # One transaction, so that another process's update can't come between the queries.
        with db:
            db.execute("BEGIN")
            failed = index.restrict(regular)
            if style.whole_results:
                return [each.passage for each in _every_match(index, parse_query(text), style)], failed
            return with_linked(text, find) if follow else find(text), failed

    passages, unreadable = with_database(tree.root, cache, consult)
    unreadable += [entry.unreadable for entry in entries if entry.problem]
    unreadable.sort(key=lambda item: item.path)
    parts = [f"[{passage.label}]\n{passage.text}" for passage in passages]
    if not style.whole_results:
        nothing = "Nothing matches. Try other words." if entries else "There are no files in scope."
        parts = [*(parts or [nothing]), unreadable_notice(unreadable, style=style)]
    letters = Counter[str]()
    for passage in passages:
        letters[passage.source] += len("".join(passage.text.split()))
    hit = {entry.path: entry for entry in regular if entry.path in letters}
    shown = tuple(_extent(entry, letters[path], cache) for path, entry in hit.items())
    located = tuple(piece for passage in passages for piece in _pieces(hit[passage.source], passage, cache))
    return ToolOutput("\n\n".join(filter(None, parts)), located, tuple(unreadable), shown)


def _every_match(index: SearchIndex, query: Query, style: Style) -> list[Chunk]:
    """The hits for code, which would take the best few for all that there are."""
    hits, room = [], style.page_chars
    for hit in index.matches(query.terms):
        if (room := room - len(hit.passage.text)) < 0:
            raise too_long("The result", style)
        hits.append(hit)
    return hits


def _pieces(entry: FileEntry, passage: Passage, cache: Cache | None) -> list[Passage]:
    with suppress(UnreadableError):
        if is_parsed(entry.path):
            return load(entry, cache).pieces(passage)
    return [passage]


def _extent(entry: FileEntry, letters: int, cache: Cache | None) -> ShownPage:
    """How much of a file hits with this many letters show. In a short file they may be the whole of it."""
    with suppress(UnreadableError):
        if entry.size <= 8 * letters and len("".join(load(entry, cache).text.split())) == letters:
            return ShownPage(entry.path, 1, 1)
    return ShownPage(entry.path)
