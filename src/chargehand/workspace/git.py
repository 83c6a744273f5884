"""Reads the part of a git repository that is in scope, without running any program that its configuration names."""

import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from chargehand.contracts.messages import Passage
from chargehand.contracts.style import Style
from chargehand.contracts.tools import Scope, ShownPage, ToolError, ToolOutput
from chargehand.workspace.access import out_of_scope, path_refusal, relative_path
from chargehand.workspace.diff import FileDiff, blocks_of, parse_diff, redacted_diff
from chargehand.workspace.documents import formats, load
from chargehand.workspace.documents.document import UnreadableError
from chargehand.workspace.paging import document_page, labelled, page_of, unreadable
from chargehand.workspace.scope import ScopeMatcher, printable

MAX_OUTPUT = 50_000_000
TIMEOUT = 60.0
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "color.ui": "false",
    # Otherwise `git diff` rewrites the index.
    "diff.autoRefreshIndex": "false",
    "diff.orderFile": os.devnull,
    "diff.suppressBlankEmpty": "false",
    "format.pretty": "medium",
    "i18n.logOutputEncoding": "UTF-8",
    "log.diffMerges": "separate",
    "log.follow": "false",
    "log.showRoot": "true",
    "log.showSignature": "false",
}
_RISKY_KEYS = r"^(filter\.|core\.worktree$)"
_DIFF_COMMANDS = ("diff", "diff-files", "diff-index", "diff-tree", "log", "show")
# To find out whether a submodule is dirty, git runs in it, under that repository's own filters.
_DIFF_OPTIONS = (
    *("--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty", "--submodule=short"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)
# By the user's own configuration, and by SUDO_UID, git decides whether to trust a repository that another user owns.
_INHERITED = (
    *("PATH", "HOME", "XDG_CONFIG_HOME", "SUDO_UID"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
)
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    # A partial clone would fetch what it lacks, with a command that its configuration chooses.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
}
MAX_COMMITS = 2000
_PATHS_A_CALL = 1000
_NAMES = ("--name-only", "-z", "--no-renames", "--relative")
_HEADLINE = "%h %as %an: %s"


class NoRepositoryError(ToolError):
    """A folder is missing, or is in no git repository."""


class Repository:
    """Answers the git tools' questions, a page at a time."""

    def __init__(self, root: Path, scope: Scope, *, style: Style, redact: Callable[[str], str] = str) -> None:
        self._root, self._scope, self._style, self._redact = root, scope, style, redact
        self._bounds = ScopeMatcher(root.absolute(), scope, exclusions=True)

    def diff(self, base: str, head: str, path: str, page: int) -> ToolOutput:
        if ".." in base and not head:
            start, dots, end = self._range(base)
            commits = [start + dots + end]
        else:
            commits = [commit_of(self._root, ref) for ref in (base or "HEAD", head) if ref]
        files, notice = self._changes(["diff", *commits], self._place(path))
        if not files and not self._style.whole_results:
            return ToolOutput(" ".join(["No changes in scope.", *(each.text for each in notice)]))
        return _with_coverage(page_of([*blocks_of(files, self._style.page_chars), *notice], page, style=self._style))

    def commit(self, ref: str, page: int) -> ToolOutput:
        commit = commit_of(self._root, ref or "HEAD")
        files, notice = self._changes(["show", "--format=", "--diff-merges=first-parent", commit], ".")
        if not files:
            # Its message is about those other files.
            return ToolOutput(f"Commit {commit[:12]} changes nothing in scope.")
        size = self._style.page_chars
        text = run_git(self._root, "show", "--no-patch", f"--format={_HEADLINE}%n%n%b", commit, "--")
        message = _commit(_shortened(self._redact(text.decode(errors="replace")).strip(), size // 3))
        return _with_coverage(page_of([message, *blocks_of(files, size * 2 // 3), *notice], page, style=self._style))

    def file(self, ref: str, asked: str, page: int) -> ToolOutput:
        commit, path = commit_of(self._root, ref or "HEAD"), relative_path(self._root, asked, self._scope)
        if path != "." and not self._bounds.admits(path):
            raise self._refusal(asked, path)
        entry = run_git(self._root, "ls-tree", "-z", commit, "--", path).partition(b"\t")[0].decode().split()
        if path == "." or entry[1:2] != ["blob"]:
            raise ToolError(f'There is no file "{asked}" in commit {commit[:12]}. Leave path out to see its changes.')
        data, suffix = run_git(self._root, "cat-file", "blob", entry[2]), PurePosixPath(path).suffix.lower()
        try:
            document = load.parse_bytes(path, data) if formats.is_packed(path) else formats.parse_text(data, suffix)
        except UnreadableError as error:
            return unreadable(path, error)
        return _with_coverage(document_page(document, path, page, self._redact, style=self._style, lines=True))

    def log(self, ref: str, path: str, page: int) -> ToolOutput:
        commits = "".join(self._range(ref)) if ".." in ref else commit_of(self._root, ref or "HEAD")
        most = -1 if self._style.whole_results else MAX_COMMITS
        options = (*_NAMES, "--no-merges", f"--max-count={most}", f"--format=%x00{_HEADLINE}")
        listing = run_git(self._root, "log", *options, commits, "--", self._place(path))
        # No name is empty, so two NULs in a row can only come before a commit.
        records = (b"\0" + listing).split(b"\0\0")[1:]
        blocks = list(self._entries(records))
        if len(records) == most:
            last = records[-1].partition(b" ")[0].decode()
            blocks.append(ToolOutput(f"For older commits, call again with ref={last}~1."))
        if not blocks and not self._style.whole_results:
            return ToolOutput("No commits in scope.")
        return page_of(blocks, page, style=self._style)

    def _entries(self, records: list[bytes]) -> Iterator[ToolOutput]:
        most, longest = self._style.commit_paths, self._style.page_chars if self._style.whole_results else 300
        for record in records:
            headline, _, names = record.partition(b"\0")
            if paths := [printable(each) for each in self._admitted(names.removeprefix(b"\n"))]:
                listed = ", ".join(paths[:most]) + (f" and {len(paths) - most} more" if len(paths) > most else "")
                yield _commit(f"{_shortened(self._redact(headline.decode(errors='replace')), longest)}\n{listed}")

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
        """The diffs of the files in scope, and a notice if hidden files changed too.

        Git is shown only the paths in scope, so a file that moved across the scope's edge is just added or deleted.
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


def run_git(root: Path, *args: str, given: bytes = b"") -> bytes:
    """What `git ARGS` prints in `root`. The first argument is the command, and paths are never globs.

    A revision that comes from outside must go through `commit_of` first, and a path must follow `--`.

    Raises:
        ToolError: Git is missing, failed, took too long or printed too much.
    """
    command, *rest = args
    options = _DIFF_OPTIONS if command in _DIFF_COMMANDS else ()
    found = _run(root, ["config", "--null", "--name-only", "--get-regexp", _RISKY_KEYS], {}, ok_codes=(0, 1))
    keys = [os.fsdecode(key) for key in found.split(b"\0") if key]
    if "core.worktree" in keys and _run(root, ["rev-parse", "--is-inside-work-tree"], _SETTINGS).strip() != b"true":
        raise ToolError(f'The repository at "{root}" keeps its working files in another folder (core.worktree).')
    return _run(root, [command, *options, *rest], _SETTINGS | _without_filters(keys), given=given)


def commit_of(root: Path, ref: str) -> str:
    """The hash of the commit that `ref` names. Unlike `ref`, it can't be an option, a range or a file's content."""
    if ref and ref.isprintable() and not ref.startswith(("-", "^")) and ":" not in ref:
        verify = ["rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"]
        found = _run(root, verify, _SETTINGS, ok_codes=(0, 1)).decode(errors="replace").strip()
        if re.fullmatch("[0-9a-f]+", found):
            return found
    raise ToolError(f"{ref[:100]!r} is not a commit. Give a branch, a tag, a hash, or a form such as HEAD~1.")


def _without_filters(keys: Sequence[str]) -> dict[str, str]:
    """Settings that disable each filter.

    Git runs `clean` filters before it compares files, and no option stops that.
    """
    drivers = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
    off = {"clean": "", "smudge": "", "process": "", "required": "false"}
    return {f"{driver}.{key}": value for driver in drivers for key, value in off.items()}


def _environment(settings: dict[str, str]) -> dict[str, str]:
    """Git's environment. Settings go here because `-c` can't spell a key that holds `=`."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _ENVIRONMENT
    for number, (key, value) in enumerate(settings.items()):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return environment | {"GIT_CONFIG_COUNT": str(len(settings))}


def _run(
    root: Path, args: Sequence[str], settings: dict[str, str], *, ok_codes: tuple[int, ...] = (0,), given: bytes = b""
) -> bytes:
    if not os.path.isdir(root):
        raise NoRepositoryError(f'There is no folder "{root}".')
    with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as source:
        source.write(given)
        source.seek(0)
        try:
            process = subprocess.Popen(
                # Git refuses this option before 2.31, which is also when it began to read settings from variables.
                ["git", "--no-pager", "--config-env=chargehand.locale=LC_ALL", *args],
                cwd=root,
                env=_environment(settings),
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        except FileNotFoundError:
            raise ToolError("git is not installed, or is not on PATH.") from None
        except (OSError, ValueError) as error:
            raise ToolError(f"git could not be started: {error}.") from None
        output = _output(process)
        if process.returncode not in ok_codes:
            errors.seek(0)
            raise _error(root, errors.read(2000).decode(errors="replace"))
    return output


def _output(process: "subprocess.Popen[bytes]") -> bytes:
    late = threading.Event()

    def stop() -> None:
        late.set()
        process.kill()

    timer = threading.Timer(TIMEOUT, stop)
    timer.daemon = True
    timer.start()
    try:
        with process:
            assert process.stdout is not None
            output = process.stdout.read(MAX_OUTPUT + 1)
            if len(output) > MAX_OUTPUT:
                process.kill()
                raise ToolError(f"git printed over {MAX_OUTPUT // 1_000_000} MB. Ask for less, such as one path.")
    finally:
        timer.cancel()
    if late.is_set():
        raise ToolError(f"git took over {TIMEOUT:g} seconds. Ask for less, such as one path.")
    return output


def _error(root: Path, text: str) -> ToolError:
    if "not a git repository" in text.lower():
        return NoRepositoryError(f'"{root}" is not in a git repository.')
    if "unknown option: --config-env" in text:
        return ToolError("This version of git is too old. Install 2.31 or later, or 2.38 for a workspace.")
    return ToolError(f"git failed: {' '.join(text.replace('fatal: ', '').split())[:500] or 'it gave no reason.'}")


def _with_coverage(output: ToolOutput) -> ToolOutput:
    """Marks the output's files as shown in part, since a diff or an old version is not the whole of today's file."""
    paths = dict.fromkeys(each.source for each in output.passages if each.line or each.page)
    return replace(output, shown=tuple(map(ShownPage, paths)))


def _commit(text: str) -> ToolOutput:
    short, _, rest = text.partition(" ")
    return labelled(Passage(f"commit {short}", rest))


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]} ..."
