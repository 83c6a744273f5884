"""Keeps track of the files that a task has read, so that `write_file` can tell what a write would lose."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.contracts.commands import CallTool, Write
from chargehand.contracts.messages import FileVersion, Message
from chargehand.contracts.tools import ToolContext, ToolError, ToolOutput
from chargehand.tools import Tool
from chargehand.tools.definition import Builtin
from chargehand.tools.filesystem import WriteTool
from chargehand.workspace.disk import MAX_REPLACED
from chargehand.workspace.edits import PLACEHOLDER, EditContext, Placeholders, file_key
from chargehand.workspace.scope import ScopedTree

_LABEL = re.compile(r"\[?(.+?)(?::| p\.)\d{1,9}\]?")
_LONGEST_PATH = 4096
_WHOLE = (1, 1)


class FileTracker:
    """Tracks file versions around one tool call of a worker that has `write_file`."""

    def __init__(self, run_ctx: RunContext, command: CallTool, tool: Tool) -> None:
        self._run_ctx, self._command, self._tool = run_ctx, command, tool
        tools = run_ctx.member(command.job).tools.values()
        self._roots = [each.root for each in (*tools, tool) if isinstance(each, WriteTool)]
        self._reads = isinstance(tool, Builtin) and tool.function.__name__ == "read_file"
        values = run_ctx.values
        self._results = [values.typed(each.message, Message) for each in command.transcript if each.message]
        for ref in {each.secrets for result in self._results for each in result.versions if each.secrets}:
            values.exact.raw(ref)  # Unsealing them makes them known to a process with another environment.
        # Looking at a file's secrets here shows them to no one, so it is no cause for a warning.
        quiet = copy(values.redact)
        quiet.met = {}
        self._placeholders = Placeholders(quiet.replace)
        self.write: Write | None = None
        """What became of the call, if it was to `write_file`."""
        self._before: dict[str, tuple[str, bytes | None]] = {}

    def context(self, context: ToolContext) -> ToolContext:
        """Adds the task's file versions for `write_file`, and the placeholders of secrets for built-in readers."""
        if not isinstance(self._tool, WriteTool):
            if not isinstance(self._tool, Builtin):
                return context
            return EditContext(**vars(context), placeholders=self._keyed(), written=self._command.written)
        values, job = self._run_ctx.values, self._command.job
        pages: dict[str, dict[int, str]] = {}
        given = (*job.packets, job.item, *job.results.values())
        withheld = bool(values.redact.met) or any(map(values.is_sealed, given))
        for message in self._results:
            withheld = withheld or bool(PLACEHOLDER.search(message.content))
            for each in message.versions:
                earlier = {page: digest for page, digest in pages.get(each.path, {}).items() if page <= each.pages}
                pages[each.path] = earlier | {each.page: each.digest}
        versions = {path: frozenset(digests.values()) for path, digests in pages.items()}
        placeholders = self._keyed() if b"[redacted" in values.raw(self._command.arguments).lower() else None
        return EditContext(
            **vars(context),
            placeholders=placeholders or self._placeholders,
            versions=versions,
            written=self._command.written,
            began=self._command.began,
            withheld=withheld,
        )

    def snapshot(self, arguments: Mapping[str, Any], context: ToolContext) -> None:
        """Reads the files that the call names. Blocks.

        This comes before the call, so that a change in between counts as one that the task has not seen.
        """
        roots = [os.path.realpath(root) for root in self._roots]
        for real in self._named(arguments, context):
            with suppress(OSError, ValueError):
                if not any(Path(real).is_relative_to(root) for root in roots):
                    continue
                if not os.path.lexists(real):
                    self._before[real] = ("", None)
                elif os.path.isfile(real) and os.path.getsize(real) <= MAX_REPLACED:
                    data = Path(real).read_bytes()
                    self._before[real] = (self._placeholders.version(data), data)

    def missing(self) -> tuple[FileVersion, ...]:
        """The files that a failed read didn't find. The task must not overwrite a file that another has made since."""
        gone = (real for real, (_, data) in self._before.items() if data is None and self._reads)
        return tuple(FileVersion(file_key(real), "") for real in gone)

    def written(self, value: Any) -> tuple[FileVersion, ...]:
        """Takes the version out of what `write_file` returned. Raises ToolError if the write was sent back."""
        if not isinstance(self._tool, WriteTool):
            return ()
        if "sent_back" in value:
            key, cause = value["sent_back"]
            self.write = Write(key, refusal=self._run_ctx.redact_error(cause))
            raise ToolError(cause)
        self.write = Write(*value.pop("version"))
        return (FileVersion(self.write.file, self.write.digest),)

    def read(self, output: ToolOutput) -> tuple[FileVersion, ...]:
        """The versions that the call read. A user's tool has read a file if it got its name and returned its text."""
        page = next(((each.page, each.pages) for each in output.shown if each.page), _WHOLE)
        return tuple(
            FileVersion(file_key(real), digest, *page, self._secrets_in(data))
            for real, (digest, data) in self._before.items()
            if data is not None and (self._reads or _is_shown(data, output.text))
        )

    def shown(self, output: ToolOutput) -> ToolOutput:
        """The output with a distinct placeholder for each secret, so that `write_file` can tell the secrets apart."""

        def hide(text: str) -> str:
            return self._run_ctx.values.redact.replace(text, lambda secret: self._keyed().of(secret))

        passages = tuple(replace(each, text=hide(each.text)) for each in output.passages)
        return replace(output, text=hide(output.text), passages=passages)

    def _secrets_in(self, data: bytes) -> str:
        values = self._run_ctx.values
        known = values.redact.known_in(json.dumps(data.decode(errors="replace"), ensure_ascii=False))
        return values.put(list(known)) if known else ""

    def _keyed(self) -> Placeholders:
        return Placeholders(self._placeholders.replace, self._run_ctx.values.key.derived("placeholders"))

    def _named(self, arguments: Mapping[str, Any], context: ToolContext) -> Iterator[str]:
        """The real paths of the files that the call may read."""
        if self._reads:
            folder = Path(context.folder or self._run_ctx.member(self._command.job).folder or ".")
            path, label = arguments["path"], _LABEL.fullmatch(arguments["path"][:_LONGEST_PATH])
            for each in (path, *(label.groups() if label else ())):
                with suppress(ToolError):
                    yield ScopedTree(folder, context.scope).find(each).real
                    return
            paths = [folder / path]
        elif isinstance(self._tool, Builtin):
            return
        else:
            names = (str(each) for each in arguments.values() if isinstance(each, str | Path))
            paths = [base / name for name in names if len(name) < _LONGEST_PATH for base in (Path(), *self._roots)]
        for real in paths:
            with suppress(ValueError):
                yield os.path.realpath(real)


def _is_shown(data: bytes, output: str) -> bool:
    text = data.decode(errors="replace").replace("\r\n", "\n").strip()
    return bool(text) and text in output.replace("\r\n", "\n")
