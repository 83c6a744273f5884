"""The git tools, on real repositories."""

import os
import subprocess

import pytest

from chargehand.testing import call
from chargehand.tools import ToolError, git
from chargehand.workspace import git as running
from chargehand.workspace.diff import parse_diff
from tests.agent.scripts import alone
from tests.tools.calling import use

LINES = "".join(f"line {number}\n" for number in range(1, 41))


class Repo:
    def __init__(self, root):
        self.root = root
        self.diff, self.log, self.show = git(root)
        root.mkdir()
        self.git("init", "-b", "main")

    def git(self, *args):
        who = ["-c", "user.name=Ada", "-c", "user.email=ada@shop.example"]
        return subprocess.run(["git", *who, *args], cwd=self.root, check=True, capture_output=True).stdout

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, message, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-m", message)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"src/app.py": LINES, "private/pay.txt": "salaries\n" * 9, ".env": "hidden one\n"})
    repo.commit("Raise the salaries", {"private/pay.txt": "salaries\n" * 10, ".env": "hidden two\n"})
    repo.commit("Mend the app\n\nIt was slow.", {"src/app.py": LINES.replace("line 20\n", "fast()\nquick()\n")})
    return repo


def test_a_quote_from_a_diff_resolves_to_its_file_and_line(repo):
    def run(line):
        finding = {"file": "src/app.py", "line": line, "quote": "quick()"}
        worker = {
            "tools": [*git(repo.root)],
            "attempts": 1,
            "output": {"file": "string", "line": "integer", "quote": "string"},
        }
        return alone(worker, [call("git_diff", base="HEAD~1", head="HEAD"), finding])[0].status

    assert (run(21), run(3)) == ("succeeded", "failed")


def test_a_diff_numbers_its_lines_and_takes_in_working_files(repo):
    assert use(repo.diff).text == "No changes in scope."
    repo.write({"src/app.py": LINES})
    output = use(repo.diff)
    assert "[src/app.py:17] modified\n17   line 17\n" in output.text
    assert "20 - fast()\n21 - quick()\n20 + line 20\n" in output.text
    assert (output.passages[1].text, output.passages[1].line) == ("fast()\nquick()", 20)


def test_the_files_of_a_diff_count_as_partly_read(repo):
    assert [(each.path, each.page) for each in use(repo.show).shown] == [("src/app.py", 0)]


def test_ranges_are_understood(repo):
    assert "fast()" in use(repo.diff, base="HEAD~1...main").text
    assert [each.text.split(": ")[1] for each in use(repo.log, ref="HEAD~1..").passages] == ["Mend the app\nsrc/app.py"]


def test_show_gives_a_commit_or_a_file_as_it_was(repo):
    assert all(part in use(repo.show).text for part in ("Ada: Mend the app", "It was slow.", "+ fast()"))
    assert "+ line 40" in use(repo.show, ref="HEAD~2").text
    (passage,) = use(repo.show, ref="HEAD~1", path="src/app.py").passages
    assert (passage.source, passage.line, passage.text) == ("src/app.py", 1, LINES.strip())
    for path in ("src", "src/gone.py"):
        with pytest.raises(ToolError, match="no file"):
            use(repo.show, path=path)


def test_nothing_out_of_scope_shows_even_through_a_rename(repo):
    repo.git("mv", "src/app.py", "private/moved.py")
    repo.commit("Move")
    outputs = [use(repo.diff, ["src"], base="HEAD~3"), use(repo.log, ["src"])]
    outputs += [use(repo.show, ["src"], ref=f"HEAD~{back}") for back in range(4)]
    text = "\n".join(each.text for each in outputs)
    assert "[src/app.py:1] deleted" in text
    assert not [word for word in ("private", "salaries", "moved", "hidden", ".env") if word in text]
    assert "private/moved.py] renamed from src/app.py" in use(repo.show).text


def test_hidden_files_do_not_show(repo):
    text = use(repo.show, ref="HEAD~1").text + use(repo.log).text
    assert "private/pay.txt" in text
    assert "hidden" not in text
    assert ".env" not in text


@pytest.mark.parametrize("path", ["private/pay.txt", "src/../private/pay.txt", "../x", "src/.env", ":(top)private"])
def test_a_path_out_of_scope_is_refused(repo, path):
    for each in (repo.diff, repo.log, repo.show):
        with pytest.raises(ToolError, match="In scope: src"):
            use(each, ["src"], path=path)


def test_a_ref_or_a_path_is_never_an_option_or_a_blob(repo, tmp_path):
    option, blob = f"--output={tmp_path}/made", repo.git("rev-parse", "HEAD:.env").decode().strip()
    for ref in (option, f"HEAD..{option}", "HEAD:.env", blob, "HEAD^{tree}", "nope", "HEAD\0"):
        for each, name in ((repo.diff, "base"), (repo.diff, "head"), (repo.log, "ref"), (repo.show, "ref")):
            with pytest.raises(ToolError, match="is not a commit"):
                use(each, **{name: ref})
    assert use(repo.diff, base="HEAD~1", path="--output=made").text == "No changes in scope."
    assert not list(tmp_path.rglob("made"))


def test_the_runs_folder_stands_in_for_the_root(repo):
    output = use(repo.diff, base="HEAD~2", folder=repo.root / "src")
    assert {each.source for each in output.passages} == {"app.py"}
    assert "salaries" not in use(repo.log, folder=repo.root / "src").text
    assert "fast()" in use(repo.show, folder=repo.root / "src", path="app.py").text


def test_no_program_that_the_repository_names_is_run(repo, tmp_path):
    script = tmp_path / "script"
    script.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    script.chmod(0o755)
    (repo.root / ".git/hooks").mkdir(exist_ok=True)
    (repo.root / ".git/hooks/post-index-change").symlink_to(script)
    repo.write({".gitattributes": "* diff=own filter=a=b\n", "src/app.py": "changed\n"})
    keys = ("diff.external", "diff.own.textconv", "diff.own.command", "core.fsmonitor", "core.pager")
    for key in (*keys, "filter.a=b.clean", "filter.a=b.process"):
        repo.git("config", key, str(script))
    for key, value in (("filter.a=b.required", "true"), ("diff.noprefix", "true"), ("color.diff", "always")):
        repo.git("config", key, value)
    os.utime(repo.root / "private/pay.txt", (1, 1))
    index = (repo.root / ".git/index").read_bytes()
    assert "1 + changed" in use(repo.diff).text
    assert "pay.txt" not in use(repo.diff).text
    assert "fast()" in use(repo.show).text
    assert "Start" in use(repo.log).text
    assert not (tmp_path / "ran").exists()
    assert (repo.root / ".git/index").read_bytes() == index


def test_working_files_elsewhere_are_not_read(repo, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    repo.git("config", "core.worktree", str(tmp_path / "elsewhere"))
    with pytest.raises(ToolError, match="another folder"):
        use(repo.diff)


def test_a_small_model_gets_short_pages_with_true_lines(repo):
    repo.commit("Grow", {"big.txt": "".join(f"row {n}\n" for n in range(1, 500)) + "x" * 9000})
    second = use(repo.show, small=True, page=2)
    assert len(second.text) < 1700
    assert second.passages[0].text.startswith(f"row {second.passages[0].line}\n")
    assert "call again with page=3" in second.text


def test_odd_names_and_contents_are_parsed(repo):
    names = ["a b/c b/d.txt", 'quo"te.txt', "tab\t.txt", "naïve.txt", os.fsdecode(b"caf\xe9.txt")]
    content = "diff --git a/x b/x\r\n@@ -1 +1 @@\r\nform\x0cfeed\r\nUn café très cher".encode("cp1252")
    repo.commit("Odd", dict.fromkeys(names, content) | {"image.bin": b"\0\1\2", "empty": b""})
    found = {each.path: each for each in parse_diff(running.run_git(repo.root, "diff", "HEAD~1", "HEAD"))}
    assert found.keys() == {*names[:2], "tab\\x09.txt", "naïve.txt", "caf\\xe9.txt", "image.bin", "empty"}
    last = found["naïve.txt"].hunks[0].lines[-1]
    assert (last.new, last.text, found["naïve.txt"].added) == (4, "Un café très cher", 4)
    assert [each.path for each in use(repo.show).unreadable] == ["image.bin"]


def test_too_much_output_is_refused(repo, monkeypatch):
    monkeypatch.setattr(running, "MAX_OUTPUT", 200)
    with pytest.raises(ToolError, match="Ask for less"):
        use(repo.show, ref="HEAD~2")


def test_a_folder_that_is_no_repository_is_named(tmp_path):
    with pytest.raises(ToolError, match="is not in a git repository"):
        use(git(tmp_path)[1])
