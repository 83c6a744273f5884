"""The index follows the folder, and outlives damage, kills and other processes."""

import os
import signal
import subprocess
import sys

import pytest

from chargehand.workspace.search import index

SEARCH = """
import sys
from chargehand.contracts.tools import ToolContext
from chargehand.tools.filesystem import files
print(files(sys.argv[1]).tools[2](context=ToolContext(cache=sys.argv[2]), query="item7").passages[0].source)
"""
DIE_WHILE_WRITING = """
import itertools, os
from chargehand.workspace.search.index import SearchIndex as Index
insert, count = Index._insert, itertools.count()
Index._insert = lambda *args: os.kill(os.getpid(), 9) if next(count) == 250 else insert(*args)
"""


@pytest.fixture
def parsed(monkeypatch):
    paths = []
    load = index.load
    monkeypatch.setattr(index, "load", lambda entry, cache: paths.append(entry.path) or load(entry, cache))
    return paths


def start(docs, code):
    return subprocess.Popen([sys.executable, "-c", code, docs.root, docs.cache], stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("context", [{}, {"cache": None}], ids=["disk", "memory"])
def test_only_changes_are_read_again(docs, parsed, context):
    docs.write({"same.txt": "apple", "changed.txt": "apple", "gone.txt": "apple"})
    assert len(docs.found("apple", **context)) == 3
    parsed.clear()
    docs.write({"changed.txt": "pear", "new.txt": "apple"})
    (docs.root / "gone.txt").unlink()
    assert docs.found("apple", **context) == ["new.txt", "same.txt"]
    assert sorted(parsed) == ["changed.txt", "new.txt"]


def test_files_out_of_scope_are_neither_opened_nor_forgotten(docs, parsed):
    docs.write({"a.txt": "apple", "b.txt": "apple"})
    for name in ("a.txt", "b.txt", "a.txt"):
        assert docs.found("apple", scope=((name,),)) == [name]
    assert parsed == ["a.txt", "b.txt"]


@pytest.mark.parametrize("kept", [0, 4096, 9000])
def test_a_damaged_index_is_rebuilt(docs, kept):
    docs.write({"a.html": "<p>apple"})
    docs.search("apple")
    for path in docs.cache.glob("*/*"):
        path.write_bytes(path.read_bytes()[:kept] + b"garbage" * 500)
    assert docs.found("apple") == ["a.html"]
    assert b"garbage" not in next(docs.cache.glob("*/*.sqlite")).read_bytes()


def test_a_cache_that_cannot_be_written_is_done_without(docs):
    docs.write({"a.html": "<p>apple"})
    docs.cache.write_text("a file, not a folder")
    assert docs.found("apple") == ["a.html"]


def test_processes_finish_an_index_that_a_killed_one_began(docs, parsed):
    docs.write({f"{number}.txt": f"item{number}" for number in range(600)})
    with start(docs, DIE_WHILE_WRITING + SEARCH) as killed:
        assert killed.wait() == -signal.SIGKILL
    processes = [start(docs, SEARCH) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == [f"7.txt{os.linesep}"] * 3
    assert docs.found("item599") == ["599.txt"]
    assert parsed == []
