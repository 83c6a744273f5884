"""Answers questions about the part of a repository that is in scope."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from chargehand.contracts.messages import Passage
from chargehand.contracts.tooling import Scope, Shown, ToolError, ToolOutput
from chargehand.tools.folder.document import UnreadableError
from chargehand.tools.folder.formats import pdf, plain, word
from chargehand.tools.folder.patterns import Bounds
from chargehand.tools.folder.tree import printable
from chargehand.tools.git.diffs import FileDiff, parse_diff, redacted_diff
from chargehand.tools.git.hunks import blocks_of
from chargehand.tools.git.running import commit_of, run_git
from chargehand.tools.paging import document_page, labelled, page_of, page_size, unreadable
from chargehand.tools.scoping import out_of_scope, path_refusal, relative_path

MAX_COMMITS = 2000
_PATHS_A_CALL = 1000
_NAMES = ("--name-only", "-z", "--no-renames", "--relative")
_HEADLINE = "%h %as %an: %s"


class Repository:
    def __init__(self, root: Path, scope: Scope, *, small: bool, redact: Callable[[str], str] = str) -> None:
        self._root, self._scope, self._small, self._redact = root, scope, small, redact
        self._bounds = Bounds(root.absolute(), scope, exclusions=True)

    def diff(self, base: str, head: str, path: str, page: int) -> ToolOutput:
        if ".." in base and not head:
            start, dots, end = self._range(base)
            commits = [start + dots + end]
        else:
            commits = [commit_of(self._root, ref) for ref in (base or "HEAD", head) if ref]
        files, notice = self._changes(["diff", *commits], self._place(path))
        if not files:
            return ToolOutput(" ".join(["No changes in scope.", *(each.text for each in notice)]))
        return _with_coverage(
            page_of([*blocks_of(files, page_size(small=self._small)), *notice], page, small=self._small)
        )

    def commit(self, ref: str, page: int) -> ToolOutput:
        commit = commit_of(self._root, ref or "HEAD")
        files, notice = self._changes(["show", "--format=", "--diff-merges=first-parent", commit], ".")
        if not files:
            # Its message is about those other files.
            return ToolOutput(f"Commit {commit[:12]} changes nothing in scope.")
        size = page_size(small=self._small)
        said = run_git(self._root, "show", "--no-patch", f"--format={_HEADLINE}%n%n%b", commit, "--")
        message = _commit(_shortened(self._redact(said.decode(errors="replace")).strip(), size // 3))
        return _with_coverage(page_of([message, *blocks_of(files, size * 2 // 3), *notice], page, small=self._small))

    def file(self, ref: str, asked: str, page: int) -> ToolOutput:
        commit, path = commit_of(self._root, ref or "HEAD"), relative_path(self._root, asked, self._scope)
        if path != "." and not self._bounds.admits(path):
            raise self._refusal(asked, path)
        entry = run_git(self._root, "ls-tree", "-z", commit, "--", path).partition(b"\t")[0].decode().split()
        if path == "." or entry[1:2] != ["blob"]:
            raise ToolError(f'There is no file "{asked}" in commit {commit[:12]}. Leave path out to see its changes.')
        data, suffix = run_git(self._root, "cat-file", "blob", entry[2]), PurePosixPath(path).suffix.lower()
        parser = {".pdf": pdf.parse, ".docx": word.parse}.get(suffix)
        try:
            document = parser(data) if parser else plain.parse(data, suffix)
        except UnreadableError as error:
            return unreadable(path, error)
        return _with_coverage(document_page(document, path, page, self._redact, small=self._small, lines=True))

    def log(self, ref: str, path: str, page: int) -> ToolOutput:
        commits = "".join(self._range(ref)) if ".." in ref else commit_of(self._root, ref or "HEAD")
        options = (*_NAMES, "--no-merges", f"--max-count={MAX_COMMITS}", f"--format=%x00{_HEADLINE}")
        listing = run_git(self._root, "log", *options, commits, "--", self._place(path))
        # No name is empty, so two NULs in a row can only come before a commit.
        records = (b"\0" + listing).split(b"\0\0")[1:]
        blocks = list(self._entries(records))
        if len(records) == MAX_COMMITS:
            last = records[-1].partition(b" ")[0].decode()
            blocks.append(ToolOutput(f"For older commits, call again with ref={last}~1."))
        return page_of(blocks, page, small=self._small) if blocks else ToolOutput("No commits in scope.")

    def _entries(self, records: list[bytes]) -> Iterator[ToolOutput]:
        most = 3 if self._small else 8
        for record in records:
            headline, _, names = record.partition(b"\0")
            if paths := [printable(each) for each in self._admitted(names.removeprefix(b"\n"))]:
                listed = ", ".join(paths[:most]) + (f" and {len(paths) - most} more" if len(paths) > most else "")
                yield _commit(f"{_shortened(self._redact(headline.decode(errors='replace')), 300)}\n{listed}")

    def _range(self, text: str) -> tuple[str, str, str]:
        start, dots, end = text.partition("..." if "..." in text else "..")
        return commit_of(self._root, start or "HEAD"), dots, commit_of(self._root, end or "HEAD")

    def _place(self, asked: str) -> str:
        """A file or a folder to narrow the answer to."""
        path = relative_path(self._root, asked, self._scope)
        if path != "." and not self._bounds.admits(path) and not self._bounds.admits(path, folder=True):
            raise self._refusal(asked, path)
        return path

    def _refusal(self, asked: str, path: str) -> ToolError:
        if self._bounds.covers(path):
            return out_of_scope(asked, self._scope, "is hidden")
        return path_refusal(asked, path, self._scope)

    def _admitted(self, names: bytes) -> list[str]:
        paths = (os.fsdecode(name) for name in names.split(b"\0") if name)
        return [path for path in paths if self._bounds.admits(printable(path))]

    def _changes(self, command: list[str], place: str) -> tuple[list[FileDiff], list[ToolOutput]]:
        """Git is shown only the paths in scope, so a file that moved across its edge is just added or deleted.

        With the files comes a notice, if hidden ones changed too.
        """
        names = run_git(self._root, *command, *_NAMES, "--", place)
        paths = self._admitted(names)
        covered = sum(self._bounds.covers(printable(os.fsdecode(name))) for name in names.split(b"\0") if name)
        notice = [ToolOutput(f"Hidden files that changed, and are not shown: {covered - len(paths)}.")]
        files = []
        for at in range(0, len(paths), _PATHS_A_CALL):
            options = ("--patch", "--unified=3", "--find-renames", "--relative")
            files += parse_diff(run_git(self._root, *command, *options, "--", *paths[at : at + _PATHS_A_CALL]))
        # Where a file became a folder, its path also selects all that is in the folder.
        files = [each for each in files if self._bounds.admits(each.path) and self._bounds.admits(each.old_path)]
        return [redacted_diff(each, self._redact) for each in files], notice if covered > len(paths) else []


def _with_coverage(output: ToolOutput) -> ToolOutput:
    """A diff or an old version is not the whole of today's file, so it counts as an excerpt."""
    paths = dict.fromkeys(each.source for each in output.passages if each.line or each.page)
    return replace(output, shown=tuple(map(Shown, paths)))


def _commit(text: str) -> ToolOutput:
    short, _, rest = text.partition(" ")
    return labelled(Passage(f"commit {short}", rest))


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]} ..."
