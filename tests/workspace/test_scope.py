"""The root and the scope hold for listing, reading and searching."""

import os
import sys

import pytest

from chargehand.contracts.tools import ToolError, UnreadableFile
from chargehand.workspace.scope import list_paths

VISIBLE = ["a.md", "a1.txt", "a[1].txt", "src/deep/z.py", "src/x.py", "srcs/y.py"]
HIDDEN = [".env", ".github/.token", ".github/ci.yml", "node_modules/m.js", "src/.env", "src/__pycache__/x.txt"]


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ((), VISIBLE),
        ((("**",),), VISIBLE),
        ((("*",),), ["a.md", "a1.txt", "a[1].txt"]),
        ((("src",),), ["src/deep/z.py", "src/x.py"]),
        ((("./src/",),), ["src/deep/z.py", "src/x.py"]),
        ((("src/*",),), ["src/x.py"]),
        ((("src/*/**",),), ["src/deep/z.py"]),
        ((("**/*.py",),), ["src/deep/z.py", "src/x.py", "srcs/y.py"]),
        ((("**.md",),), ["a.md"]),
        ((("a.{md,pdf}", "srcs"),), ["a.md", "srcs/y.py"]),
        ((("a[1].txt",),), ["a[1].txt"]),
        ((("a[0-9].txt",),), ["a1.txt"]),
        ((("src",), ("**/[xy].py",)), ["src/x.py"]),
        ((("../**", "/**"),), []),
        (((".env", "node_modules"),), [".env", "node_modules/m.js"]),
        (((".github",), ("**",)), [".github/ci.yml"]),
        ((("src",), ("src/.env",)), []),
    ],
)
def test_all_three_tools_keep_to_the_scope(docs, scope, expected):
    docs.write(dict.fromkeys(VISIBLE + HIDDEN, "needle"))
    docs.search("needle")
    assert list_paths(docs.root, scope) == expected
    assert sorted(docs.found("needle", scope=scope)) == expected
    listed = [line.split()[0] for line in docs.list(scope=scope).text.splitlines()[:-1]]
    assert listed == expected
    for path in VISIBLE + HIDDEN:
        if path in expected:
            assert docs.read(path, scope=scope).passages[0].text == "needle"
        else:
            with pytest.raises(ToolError, match=r"hidden|scope"):
                docs.read(path, scope=scope)


def test_no_way_round_the_root_or_the_scope(docs):
    docs.write({"open/a.txt": "public", "closed/b.txt": "secret", ".env": "secret", "../outside.txt": "secret"})
    links = {"out": "../../outside.txt", "side": "../closed/b.txt", "dir": "../closed", "env": "../.env"}
    for name, target in {**links, "loop": "loop", "knot": "loop/../dir/b.txt"}.items():
        (docs.root / "open" / name).symlink_to(target)
    scope = (("open",),)
    paths = ["../outside.txt", "open/../closed/b.txt", docs.root.parent / "outside.txt", docs.root / "closed/b.txt"]
    for path in [*paths, "open/out", "open/side", "open/dir/b.txt", "open/env"]:
        with pytest.raises(ToolError, match="outside"):
            docs.read(str(path), scope=scope)
    for path in ("..", "closed"):
        with pytest.raises(ToolError):
            docs.list(path, scope=scope)
    assert "b.txt" not in docs.list("open/dir", scope=scope).text
    result = docs.search("secret", scope=scope)
    assert not result.passages
    assert [item.path for item in result.unreadable] == sorted(f"open/{name}" for name in [*links, "loop", "knot"])
    assert list_paths(docs.root, scope) == ["open/a.txt"]


def test_links_and_absolute_paths_that_stay_inside_work(docs):
    docs.write({"v2/a.txt": "text"})
    (docs.root / "latest").symlink_to("v2")
    (docs.root / "v2/up").symlink_to("..")
    (docs.root / "b.txt").symlink_to("v2/a.txt")
    assert list_paths(docs.root, ()) == ["b.txt", "v2/a.txt"]
    assert list_paths(docs.root, ((f"{docs.root}/v2/*",),)) == ["v2/a.txt"]
    for path in ("b.txt", "latest/a.txt", str(docs.root / "v2/a.txt")):
        assert docs.read(path).passages[0].text == "text"


def test_a_near_name_is_offered_only_from_the_scope(docs):
    docs.write({"open/report.md": "", "closed/salaries.md": ""})
    scope = (("open",),)
    with pytest.raises(ToolError, match=r'Did you mean "open/report.md"'):
        docs.read("Reprot.md", scope=scope)
    with pytest.raises(ToolError) as refusal:
        docs.read("open/salaries.md", scope=scope)
    assert "closed" not in str(refusal.value)


@pytest.mark.parametrize("path", ["", ".", "sub", "a\0b", "x" * 300, "x" * 5000, "sub/a.txt/b"], ids=range(7))
def test_paths_that_name_no_file(docs, path):
    docs.write({"sub/a.txt": ""})
    with pytest.raises(ToolError):
        docs.read(path)


def test_special_files_are_named_and_never_opened(docs):
    os.mkfifo(docs.root / "pipe")
    (docs.root / "loop").symlink_to("loop")
    (docs.root / "dangling").symlink_to("absent")
    for result in (docs.list(), docs.search("anything")):
        assert [item.path for item in result.unreadable] == ["dangling", "loop", "pipe"]
    assert docs.read("pipe").unreadable == (UnreadableFile("pipe", "it is not a regular file"),)


def test_a_folder_that_cannot_be_listed_is_named(docs, monkeypatch):
    docs.write({"locked/a.txt": "word", "b.txt": "word"})
    scandir = os.scandir

    # Permissions don't stop root, which the tests may run as.
    def refusing(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert docs.search("word").unreadable == (UnreadableFile("locked/", "permission denied"),)
    assert docs.found("word") == ["b.txt"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_can_be_read_as_they_are_listed(docs):
    docs.write({os.fsdecode(b"caf\xe9.txt"): "word", "two\nlines.txt": "word", "e\u0301.txt": "word"})
    paths = list_paths(docs.root, ())
    assert paths == ["caf\\xe9.txt", "e\u0301.txt", "two\\x0alines.txt"] == sorted(docs.found("word"))
    for path in [*paths, "\xe9.txt"]:
        assert docs.read(path, scope=((path,),)).passages[0].text == "word"
