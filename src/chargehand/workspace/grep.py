"""Finds the lines of a folder's files that match a regular expression."""

import json
import os
import re
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from chargehand.contracts.messages import Passage
from chargehand.contracts.style import Style
from chargehand.contracts.tools import Scope, ToolError, ToolOutput
from chargehand.text.terminal import escape_controls
from chargehand.workspace import line_search
from chargehand.workspace.access import out_of_scope, relative_path
from chargehand.workspace.documents.document import MAX_TEXT
from chargehand.workspace.paging import some_of, too_long
from chargehand.workspace.scope import ScopeMatcher, printable
from chargehand.workspace.withheld import outside_scope

MAX_MATCHES, MAX_SECONDS, MAX_PATTERN_CHARS = 1000, 20, 5000
_LINE_CHARS = 300
_CONTEXT_CHARS = 4000
"""How much of a long line is redacted on each side of its match, before it is shortened."""
_CACHES = (".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox")


def grep(
    directory: Path, scope: Scope, pattern: str, path: str, style: Style, redact: Callable[[str], str] = str
) -> ToolOutput:
    """The matches as `path:line:text`, and a notice of whatever was not searched. `path` may be a glob.

    Code gets every matching line as it is, and a ToolError in place of a notice.
    """
    _check(pattern)
    names, large = _files(directory, scope, path)
    whole, most = style.whole_results, min(MAX_MATCHES, 5 * style.listing_entries)
    limits = (-1, style.page_chars, MAX_TEXT) if whole else (most + 1, sys.maxsize, _CONTEXT_CHARS)
    request = json.dumps([pattern, names, *limits, MAX_SECONDS]).encode()
    command = [sys.executable, "-I", "-S", line_search.__file__]
    search = subprocess.run(command, input=request, cwd=directory, capture_output=True, check=False)
    rows = [json.loads(line) for line in search.stdout.split(b"\n")[:-1]]
    matches = [
        Passage(printable(names[index]), redact(text) if whole else _shortened(redact(text), column), number)
        for index, number, column, text in rows
        if number
    ]
    notes = []
    if search.returncode:
        cause = f"took over {MAX_SECONDS} s" if search.returncode == -signal.SIGALRM else "failed"
        notes.append(f"The search {cause}, and did not finish. Use a simpler pattern or a narrower path.")
        if not matches:
            raise ToolError(notes[0])
    if len(matches) > most and not whole:
        del matches[most:]
        notes.append(f"These are only the first {most:,} matches. Use a narrower pattern or path.")
    if skipped := [*large, *(names[index] for index, number, _, _ in rows if not number)]:
        notes.append(f"Too large or unreadable, and not searched: {some_of(list(map(printable, skipped)))}.")
    lines = [f"{each.source}:{each.line}:{each.text}" for each in matches]
    if whole:
        if notes:
            raise ToolError(" ".join(notes))
        # The lines are measured as they were found, since redaction may shorten them.
        if sum(len(names[index]) + len(text) for index, _, _, text in rows) > style.page_chars:
            raise too_long("The result", style)
        return ToolOutput("\n".join(lines), tuple(matches))
    text = "\n".join([*(lines or [f"No line matches. Files searched: {len(names):,}."]), *notes])
    return ToolOutput(text, tuple(matches))


def _check(pattern: str) -> None:
    if not 0 < len(pattern) <= MAX_PATTERN_CHARS:
        raise ToolError(f"The pattern must have 1 to {MAX_PATTERN_CHARS:,} characters.")
    if re.search(r"\[:[a-z]+:\]", pattern):
        raise ToolError(
            r"The pattern is in Python's syntax, which has \s, \d and \w in place of [:space:] and the like."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ToolError(
            f"The pattern is not a regular expression: {error}. Put a backslash before a literal ( [ * + or ?."
        ) from None


def _files(directory: Path, scope: Scope, asked: str) -> tuple[list[str], list[str]]:
    """The regular files to search, and those that are too large. Links are passed over, as grep -r does."""
    path = relative_path(directory, asked, scope)
    if "*" in path:
        path = path if "/" in path else f"**/{path}"
    elif path != ".":
        matcher = ScopeMatcher(directory, scope)
        if not (matcher.covers(path) or matcher.covers(path, folder=True)):
            raise out_of_scope(asked, scope)
        path = relative_path(directory, os.path.realpath(directory / path), scope)
    outside = set(outside_scope(directory, (*scope, (path,))))
    sizes, folders = {}, [""]
    while folders:
        with os.scandir(directory / (prefix := folders.pop())) as entries:
            for entry in (each for each in entries if prefix + each.name not in outside):
                if entry.is_file(follow_symlinks=False):
                    sizes[prefix + entry.name] = entry.stat().st_size
                elif entry.is_dir(follow_symlinks=False) and entry.name not in _CACHES:
                    folders.append(f"{prefix}{entry.name}/")
    if not sizes and path != ".":
        raise ToolError(f'There are no files in scope at "{asked}". Use list_files to see what there is.')
    names = sorted(sizes)
    return [each for each in names if sizes[each] <= MAX_TEXT], [each for each in names if sizes[each] > MAX_TEXT]


def _shortened(line: str, column: int) -> str:
    if len(line) > _LINE_CHARS:
        start = max(min(column - _LINE_CHARS // 3, len(line) - _LINE_CHARS), 0)
        end = start + _LINE_CHARS
        line = ("..." if start else "") + line[start:end] + ("..." if len(line) > end else "")
    return escape_controls(line)
