import os
import re

import pytest

from chargehand.contracts.style import SMALL, STANDARD
from chargehand.contracts.tools import ToolError
from chargehand.workspace import grep as grep_module
from chargehand.workspace.editing import agent_instructions, edit_file, read_source, write_file
from chargehand.workspace.grep import grep


@pytest.fixture
def copy(tmp_path):
    (folder := tmp_path / "copy").mkdir()
    return folder


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a = 1\nb = 2", "b = 2", "b = 3", "a = 1\nb = 3"),
        ("a\r\nb\r\nc\r\n", "a\nb\n", "a\nx\ny\n", "a\r\nx\r\ny\r\nc\r\n"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nX\nd", "a\r\nb\nX\r\nd\n"),
        ("a\rb\r", "a\nb", "a\nc\nb", "a\rc\rb\r"),
        ("", "", "first\n", "first\n"),
        ("def f():\n\tx\n\ty\n", "    x\n    y", "    if x:\n        y", "def f():\n\tif x:\n\t\ty\n"),
        ("f:\n\tx\n", "f:\n  x\n", "f:\n  if a:\n    x\n", "f:\n\tif a:\n\t\tx\n"),
        ("f:\n    x\n", "\tx", "\tif a:\n\t\tx", "f:\n    if a:\n        x\n"),
        ("C:\n    f:\n        x\n", "f:\n    x", "f:\n    y\ng:\n    z", "C:\n    f:\n        y\n    g:\n        z\n"),
        ("f:\n        x\n", "    x", "    y\n    x", "f:\n        y\n        x\n"),
        ("a  =  1 \n\nb = 2\nc\n", "a = 1\nb = 2\n", "a = 1\nb = 3\n", "a  =  1 \nb = 3\nc\n"),
        ("a\n\tb\nc\n", "    b\n", "", "a\nc\n"),
        ("x = f(a,\n\t\tb) + 1\n", "f(a,\n  b)", "g(a,\n  c)", "x = g(a,\n\t\tc) + 1\n"),
        ("a\nb", "b\n", "c\n", "a\nc"),
        ("x = 1\nx  =  1\n", "x  =  1", "y", "x = 1\ny\n"),
    ],
)
def test_an_edit_fits_its_place(copy, before, old, new, after):
    put(copy, {"f": before})
    edit_file(copy, (), "f", old, new)
    assert (copy / "f").read_bytes().decode() == after


@pytest.mark.parametrize(
    ("before", "old", "said"),
    [
        ("x = 1\ny\nx = 1\n", "x = 1", "more than once .* line 1, 3"),
        ("aaa", "aa", "more than once"),
        ("\tx = 1\n\t\tx = 1\n", "  x = 1", "more than once"),
        ("one\ndef total(items):\n    return 0\n", "def totals(item):\n    return 0", "line 2:\ndef total.items.:\n"),
        ("Total = 1\n", "total = 1", "nearest text"),
        ("not able\n", "notable", "is not in"),
        ("a\nb\n", "a b", "is not in"),
        ("a\n", "", "is empty"),
        ("a\0b", "a", "not a text file"),
    ],
)
def test_an_edit_without_one_match_changes_nothing(copy, before, old, said):
    put(copy, {"f": before})
    with pytest.raises(ToolError, match=said):
        edit_file(copy, (), "f", old, "new")
    assert (copy / "f").read_text() == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_edits_and_writes_keep_the_encoding_line_ends_and_mode(copy, encoding):
    text = "\ufeff" * (encoding == "utf-16-be") + "# Le café est très bon\r\nprix = 1\r\n"
    put(copy, {"f": text.encode(encoding)})
    (copy / "f").chmod(0o751)
    assert "café est très bon\nprix" in read_source(copy, (), "f", 1, STANDARD).text
    edit_file(copy, (), "f", "très bon\nprix", "très cher\ncoût")
    assert (copy / "f").read_bytes() == text.replace("bon", "cher").replace("prix", "coût").encode(encoding)
    write_file(copy, (), "f", "# Le café est très bon\nprix = 1\n")
    assert ((copy / "f").read_bytes(), (copy / "f").stat().st_mode & 0o777) == (text.encode(encoding), 0o751)


def test_a_declared_encoding_is_kept_or_the_edit_is_refused(copy):
    put(copy, {"f.py": "# coding: latin-1\nx = 'e'\n"})
    edit_file(copy, (), "f.py", "'e'", "'é'")
    with pytest.raises(ToolError, match=r"has no U\+2603"):
        edit_file(copy, (), "f.py", "'é'", "'☃'")
    assert (copy / "f.py").read_bytes() == b"# coding: latin-1\nx = '\xe9'\n"


@pytest.mark.parametrize("path", ["../mine", "link", "up/mine", "loop", "pipe", ".git/config", "b/f", "a", "a/f/g"])
def test_only_files_in_scope_are_touched(copy, path):
    put(copy, {"../mine": "mine", "a/f": "mine", "b/f": "mine"})
    for name, target in {"link": "../mine", "up": "..", "loop": "loop"}.items():
        (copy / name).symlink_to(target)
    os.mkfifo(copy / "pipe")
    scope = (("a", "link", "up", "loop", "pipe", ".git"),)
    with pytest.raises(ToolError):
        edit_file(copy, scope, path, "mine", "x")
    with pytest.raises(ToolError):
        write_file(copy, scope, path, "x")
    assert read_source(copy, scope, path, 1, STANDARD) is None
    assert {(copy / each).read_text() for each in ("../mine", "a/f", "b/f")} == {"mine"}


@pytest.mark.parametrize("name", ["a.html", "a.json", "a.csv", "a.ipynb", "a.svg", ".github/ci.yml", "Makefile"])
def test_source_is_shown_as_it_is(copy, name):
    write_file(copy, (), name, text := '  <p a="1">{"b":  "\\u00e9"},\n\n\n\t&amp; x  \n</p>')
    assert text in read_source(copy, (), name, 1, STANDARD).text


def test_each_page_of_source_keeps_its_indentation(copy):
    put(copy, {"f.py": "".join(f"\t\tline_{number} = {number}\n" for number in range(300))})
    assert re.match(r"\[f.py:\d+\]\n\t\tline_", read_source(copy, (), "f.py", 2, SMALL).text)
    assert "\n\t\tline_250 = 250\n" in read_source(copy, (), "f.py:251", 1, SMALL).text


def test_the_projects_instructions(copy):
    assert agent_instructions(copy) == ""
    put(copy, {"CLAUDE.md": "See @docs/a.md and @../mine.md", "docs/a.md": "Use tabs. @a.md", "../mine.md": "private"})
    (copy / "AGENTS.md").symlink_to("../mine.md")
    assert agent_instructions(copy) == "See @docs/a.md and @../mine.md\n\nUse tabs. @a.md"
    (copy / "AGENTS.md").unlink()
    put(copy, {"AGENTS.md": "word " * 50_000, "docs/AGENTS.md": "More."})
    assert agent_instructions(copy).endswith("word\n[The rest is in AGENTS.md.]")
    assert "are in docs/AGENTS.md" in read_source(copy, (), "docs/a.md", 1, STANDARD).text


def test_a_subfolder_has_the_instructions_of_its_repository_too(copy):
    put(copy, {"../AGENTS.md": "Mine.", "AGENTS.md": "Use tabs.", "apps/web/CLAUDE.md": "Run vitest."})
    assert agent_instructions(copy / "apps/web") == "Run vitest."
    (copy / ".git").mkdir()
    assert agent_instructions(copy / "apps/web") == "Use tabs.\n\nRun vitest."


def test_grep_finds_lines_in_scope(copy):
    files = {"a/x.py": "one\r\n\thit 1\r\n", "a/.y": "hit 2".encode("utf-16"), "a/z": b"hit\0", "b/x.py": "hit 3"}
    put(copy, {**files, "../mine": "hit 4", "long": f"{'x' * 50_000}needle{'y' * 50_000}"})
    (copy / "a/link").symlink_to("../../mine")
    os.mkfifo(copy / "a/pipe")
    assert grep(copy, (("a",),), r"hit \d$", "", STANDARD).text == "a/.y:1:hit 2\na/x.py:2:\thit 1"
    assert grep(copy, (), "hit", "*.py", STANDARD).text == "a/x.py:2:\thit 1\nb/x.py:1:hit 3"
    assert grep(copy, (), "hit", "b/x.py", STANDARD).text == "b/x.py:1:hit 3"
    assert re.fullmatch(r"long:1:\.\.\.x{100}needley{194}\.\.\.", grep(copy, (), "needle", "", STANDARD).text)
    assert grep(copy, (), "absent", "b", STANDARD).text.startswith("No line matches.")
    for pattern, path in [("hit", "b"), ("hit", ".."), ("hit", "a/link"), ("hit", "a/none"), ("f(", ""), ("", "")]:
        with pytest.raises(ToolError):
            grep(copy, (("a",),), pattern, path, STANDARD)


def test_grep_says_when_it_stops_early(copy, monkeypatch):
    put(copy, {"many": "hit\n" * 5000, "slow": "a" * 60 + "!"})
    assert grep(copy, (), "hit", "", STANDARD).text.splitlines()[1000].startswith("These are only the first 1,000")
    monkeypatch.setattr(grep_module, "MAX_SECONDS", 1)
    with pytest.raises(ToolError, match="did not finish"):
        grep(copy, (), "(a+)+$", "slow", STANDARD)
