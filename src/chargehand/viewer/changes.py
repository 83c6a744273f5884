"""The data of a code run's page: its patch by file, the commands that its tasks ran, and the check."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from chargehand.contracts.changes import SHELL_TOOL, Changes, CommandRun, FileChange
from chargehand.trace.transcript import ToolStep, build_transcript
from chargehand.viewer.cache import CachedRun
from chargehand.viewer.transcript import MAX_TEXT_CHARS, display_text

MOST_FILES = 1000
MOST_COMMANDS = 300
MOST_FILE_LINES = 3000
PATCH_CHARS = 2_000_000
"""The room for the lines of all files together."""
_LINE_CHARS, _OUTPUT_CHARS = 2000, 4000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_NOTES = ("old mode ", "new mode ", "GIT binary patch", "Binary files ")
Line = tuple[str, int | None, int | None, str]
"""A sign ("+", "-", " ", or "@" for a remark), the line's old and new numbers, and its text."""


def changes(run: CachedRun) -> dict[str, Any]:
    if (merged := run.state.merged) is None:
        return {"merged": False}
    found = run.journal.values.typed(merged.changes, Changes)
    files, room = list[dict[str, Any]](), PATCH_CHARS
    for each in found.files[:MOST_FILES]:
        files.append(_file(each, room) | {"test": not {each.path, each.old_path}.isdisjoint(found.changed_tests)})
        room -= sum(len(line[3]) + 16 for line in files[-1]["lines"])
    check = found.check and {
        "command": found.check.command,
        "passed": found.check.passed,
        "exit_code": found.check.exit_code,
        "output": _tail(found.check.output, MAX_TEXT_CHARS),
    }
    return {
        "merged": True,
        "files": files,
        "file_count": len(found.files),
        "conflicts": found.conflicts,
        "changed_tests": found.changed_tests,
        "check": check,
        "commands": list(_commands(run, found.commands[-MOST_COMMANDS:])),
        "command_count": len(found.commands),
    }


def _file(change: FileChange, room: int) -> dict[str, Any]:
    lines, shown = list(_lines(change.patch)), list[Line]()
    # Unless all lines end alike, a line whose ending changed would look the same before and after.
    if len({text.endswith("\r") for sign, _, _, text in lines if sign != "@"}) > 1:
        lines = [
            (sign, old, new, text.replace("\r", "\N{SYMBOL FOR CARRIAGE RETURN}")) for sign, old, new, text in lines
        ]
    for sign, old, new, text in lines[:MOST_FILE_LINES]:
        if (room := room - min(len(text), _LINE_CHARS) - 16) < 0:
            break
        shown.append((sign, old, new, display_text(text, _LINE_CHARS)))
    return {
        "path": change.path,
        "old_path": change.old_path,
        "status": change.status,
        "added": sum(line[0] == "+" for line in lines),
        "removed": sum(line[0] == "-" for line in lines),
        "lines": shown,
        "more": len(lines) - len(shown),
    }


def _lines(patch: str) -> Iterator[Line]:
    old = new = None
    for line in patch.removesuffix("\n").split("\n"):
        if line.startswith("diff --git "):  # A file that changes its type has two parts.
            old = new = None
        elif hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            yield "@", None, None, line
        elif old is None or new is None:
            if line.startswith(_NOTES):
                yield "@", None, None, line if "mode" in line[:8] else "A binary file"
        elif line.startswith("\\"):
            yield "@", None, None, line[2:]
        else:
            sign = line[:1]
            yield sign, None if sign == "+" else old, None if sign == "-" else new, line[1:]
            old, new = old + (sign != "+"), new + (sign != "-")


def _commands(run: CachedRun, shown: Sequence[CommandRun]) -> Iterator[dict[str, Any]]:
    """Each command with its step of the transcript, which has the output."""
    steps: dict[tuple[str, str], deque[ToolStep]] = {}
    for task in dict.fromkeys(each.task for each in shown):
        for attempt in build_transcript(run.records.get(task, ()), run.journal.values, run.state.once_calls):
            for step in attempt.steps:
                if isinstance(step, ToolStep) and step.tool == SHELL_TOOL and step.seconds is not None:
                    steps.setdefault((task, [step.arguments, *step.edits][-1].get("command")), deque()).append(step)
    # From the end, since an attempt that was thrown away has steps but no commands.
    found = [same.pop() if (same := steps.get((each.task, each.command))) else None for each in reversed(shown)]
    for each, call in zip(shown, reversed(found), strict=True):
        yield {
            "task": each.task,
            "command": display_text(each.command, _OUTPUT_CHARS),
            "exit_code": each.exit_code,
            "step": call and call.seq,
            "output": call and _tail(call.result, _OUTPUT_CHARS),
        }


def _tail(output: str, longest: int) -> str:
    """The end of a command's output, where its verdict is."""
    return output if len(output) <= longest else f"[{len(output) - longest:,} earlier characters]\n{output[-longest:]}"
