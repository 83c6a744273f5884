"""Listings come in pages, and overviews fit their limit."""

import pytest

from chargehand.contracts.tools import ToolError
from chargehand.workspace.listing import overview


def test_pages_hold_every_file_once(docs):
    names = [f"notes/{number:02}.txt" for number in range(60)]
    docs.write(dict.fromkeys([*names, "other.txt"], "x"))
    pages = [docs.list("notes", page, small=True).text.splitlines() for page in (1, 2, 3)]
    assert [line.split()[0] for page in pages for line in page[:-1]] == names
    assert pages[0][-1] == "60 files. Page 1 of 3. For the next, call again with page=2."
    with pytest.raises(ToolError, match="Use 1 to 3"):
        docs.list("notes", 4, small=True)
    with pytest.raises(ToolError, match='Did you mean "notes"'):
        docs.list("note")


def test_overview_names_a_few_files(docs):
    assert overview(docs.root, (), 100) == "There are no files in scope."
    docs.write({"a.md": "x" * 2000, "b/c.txt": "x"})
    assert overview(docs.root, (), 100) == "2 files, 2 kB:\na.md (2 kB)\nb/c.txt (1 B)"


def test_overview_counts_many_files(docs):
    docs.write({f"all/{kind}s/{number}.{kind}": "x" for kind in ("md", "pdf") for number in range(50)})
    text = overview(docs.root, (), 300)
    assert "all/pdfs/ 50 files (50 .pdf)" in text
    assert "all/mds/0.md, all/pdfs/0.pdf" in text
    assert all(len(overview(docs.root, (), limit)) <= limit for limit in (0, 10, 60, 300))
