"""Handles `make_tool`, and `use_tool` for a made tool: runs a model's code in the sandbox.

The code never calls another tool itself. Its request ends the call with `ToolCallsRequested`, the core makes those
calls as it does a model's, and then calls the made tool again with every result so far. If the process is still waiting
it goes on. Otherwise the code is run from its start, and is given the recorded results in place of new calls.
"""

import asyncio
import json
import keyword
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.evidence import quotes
from chargehand.agent.output import ExpectedOutput
from chargehand.contracts import events as e
from chargehand.contracts.commands import CallTool, ToolUse
from chargehand.contracts.made_tools import MAX_DEPTH, MAX_INNER_CALLS, InnerResult, MadeTool, ToolSource
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import digest
from chargehand.contracts.policies import FIND_TOOL, MAKE_TOOL, USE_TOOL
from chargehand.contracts.tools import ERROR_PREFIX, ToolError, error_cause, error_result
from chargehand.handlers.catalog import checked_use, made_tools_of, no_such_tool, returned
from chargehand.handlers.tool import NO_OUTPUT
from chargehand.store.blobs import encode
from chargehand.store.tool_library import LibraryStore
from chargehand.tools.catalog import CatalogTool
from chargehand.tools.toolsmith import ToolsmithTool
from chargehand.tools.toolsmith.interface import only_reads
from chargehand.tools.toolsmith.program import Program, Raised, Report, Request, Returned

MAX_SOURCE_CHARS = 100_000
MAX_DESCRIPTION_CHARS = 1000
MAX_QUOTABLE_CHARS = 8_000_000
"""How much of the inner calls' results stays quotable from a made tool's result."""
_MOST_NOTES = 5
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_WRONG_PARAMETERS = re.compile(r"Bad arguments for .*(?:Unknown argument|is required)")
"""The refusal that code gets once a tool's parameters have changed."""
_RESERVED = (FIND_TOOL, MAKE_TOOL, USE_TOOL, "use_tools", "ToolError")
_DIVERGED = Raised(
    "It was run again from its record after a pause, and did not ask for the same calls, so it was stopped. Its calls "
    "must depend only on its arguments and on earlier results, and not on the timing of threads."
)


class _Checked(msgspec.Struct):
    """What the sandbox reports of a function whose tests have passed."""

    signature: str
    calls: tuple[str, ...]


class MadeToolCall:
    """One call of `make_tool` or `use_tool`, from its start or its last request to its next request or its end."""

    def __init__(self, run_ctx: RunContext, command: CallTool) -> None:
        tool = run_ctx.member(command.job).tool(command.tool)
        assert isinstance(tool, ToolsmithTool) and command.toolsmith is not None
        self._run_ctx, self._command, self._limits, self._job = run_ctx, command, tool, command.toolsmith
        self._arguments = run_ctx.values.get(command.arguments)
        self._testing = command.tool == MAKE_TOOL
        self._results = [result for each in self._job.exchanges for result in each.results]
        self._tool: MadeTool | None = None

    async def run(self) -> e.CallEvent:
        self._run_ctx.report(e.Heartbeat(self._command.job.task, self._command.call))
        try:
            source = await (self._new_source() if self._testing else self._stored_source())
            report = await self._advance(source)
        except ToolError as error:
            return self._refused(str(error))
        if isinstance(report, e.ToolCallsRequested):
            return report
        if isinstance(report, Raised):
            return self._raised(source.name, report)
        return self._tested(source, report) if self._testing else self._returned(source.name, report)

    async def _new_source(self) -> ToolSource:
        run_ctx, source = self._run_ctx, ToolSource(**self._arguments)
        name, description = source.name, " ".join(source.description.split())
        if not _NAME.fullmatch(name) or keyword.iskeyword(name):
            raise ToolError("a tool's name is that of its Python function: up to 64 letters, digits or _.")
        if name in _RESERVED or name in run_ctx.member(self._command.job).tools:
            raise ToolError(f'you already have a tool "{name}". Use that, or choose another name.')
        if not 0 < len(description) <= MAX_DESCRIPTION_CHARS:
            raise ToolError(f"describe the tool in 1 to {MAX_DESCRIPTION_CHARS:,} characters.")
        if max(len(source.code), len(source.tests)) > MAX_SOURCE_CHARS:
            raise ToolError(f"the code and the tests may each have up to {MAX_SOURCE_CHARS:,} characters.")
        if run_ctx.values.is_sealed(self._command.arguments):
            raise ToolError("the tool has what looks like a secret in it, and the library keeps none. Take it out.")
        library = LibraryStore(run_ctx.values.database)
        code = _digest(source)
        if code in self._job.withdrawn or await asyncio.to_thread(library.is_withdrawn, *self._job.library, code):
            raise ToolError("this very code was withdrawn because it kept failing. Correct it first.")
        return replace(source, description=description)

    async def _stored_source(self) -> ToolSource:
        values, name = self._run_ctx.values, self._arguments["name"]
        if self._job.running is not None:
            self._tool = self._job.running
            return values.typed(self._tool.source, ToolSource)
        if (found := (await made_tools_of(self._run_ctx, self._job, name)).get(name)) is None:
            raise no_such_tool(name)
        tool, source = found
        self._tool = replace(tool, source=values.put(source))
        return source

    async def _advance(self, source: ToolSource) -> Returned | Raised | e.ToolCallsRequested:
        command, exchanges, programs = self._command, self._job.exchanges, self._run_ctx.programs
        key = (self._run_ctx.values.run, command.job.task, exchanges[0].call if exchanges else command.call)
        program: Program | None = programs.take(key)
        try:
            if program and [each.call for each in exchanges[program.requests - 1 :][:1]] != [program.call]:
                await program.close()  # Its last request is not the one on record.
                program = None
            if program is None:
                await (program := Program(self._limits.seconds)).start(self._limits.max_memory)
            report = await self._catch_up(program, source)
            if not isinstance(report, Request):
                return report
            if len(report.calls) > self._job.calls_left:
                return Raised(f"One turn's tools may make {MAX_INNER_CALLS:,} calls. Do less at a time.", refused=True)
            uses = tuple(self._inner_use(name, arguments) for name, arguments in report.calls)
            readings = self._run_ctx.values.put(report.readings) if report.readings else None
            event = e.ToolCallsRequested(command.job.task, command.call, uses, _asked(report), readings, self._tool)
            program.call = command.call
            programs.keep(key, program)
            program = None
            return event
        finally:
            if program is not None:
                await program.close()

    async def _catch_up(self, program: Program, source: ToolSource) -> Report:
        """Gives the program all the results that it has not had, and returns what it does after the last."""
        exchanges, values = self._job.exchanges, self._run_ctx.values
        while True:
            done = program.requests
            message = (
                {"results": list(map(self._for_code, exchanges[done - 1].results))} if done else self._opening(source)
            )
            recorded = exchanges[done] if done < len(exchanges) else None
            message["readings"] = (recorded and values.get(recorded.readings)) or []
            report = await program.exchange(message)
            if isinstance(report, Request) and not report.calls:
                return Raised("It asked for no calls.")
            if recorded is None or isinstance(report, Raised):
                return report
            if not isinstance(report, Request) or _asked(report) != recorded.request:
                return _DIVERGED

    def _opening(self, source: ToolSource) -> dict[str, Any]:
        own = self._run_ctx.allowed_tools(self._command.job)
        # A tool that this task lacks still gets its function, so that calling it is a refusal and not a NameError.
        tools: dict[str, Any] = dict.fromkeys(source.calls, ()) | {
            name: list(tool.spec.parameters.get("properties", ()))
            for name, tool in own.items()
            if not isinstance(tool, CatalogTool)
        }
        return {
            "name": source.name,
            "code": source.code,
            "tests": source.tests if self._testing else None,
            "arguments": self._arguments.get("arguments") or {},
            "tools": tools,
            "seconds": self._limits.seconds,
            "max_memory": self._limits.max_memory,
        }

    def _inner_use(self, name: str, arguments: dict[str, Any]) -> ToolUse:
        """A call that the code asks for, checked as a model's is when its reply is read."""
        run_ctx, job = self._run_ctx, self._command.job
        own = run_ctx.member(job).tools
        try:
            if name in _RESERVED:
                raise ToolError(f"a made tool can't call {name}.")
            if name in own and self._job.in_tests and not only_reads(own[name]):
                raise ToolError(f"tests may call only tools that read. Define a function `{name}` in the tests.")
            if name in own:
                return checked_use(run_ctx, job, "", name, json.dumps(arguments))
            if self._job.depth + 1 >= MAX_DEPTH:
                raise ToolError(f"made tools may be nested only {MAX_DEPTH} deep.")
            return checked_use(run_ctx, job, "", USE_TOOL, json.dumps({"name": name, "arguments": arguments}))
        except (ToolError, ValueError) as error:
            shown = run_ctx.redact_error(name, 100)
            return ToolUse("", shown, run_ctx.values.put(arguments), run_ctx.redact_error(str(error)))

    def _for_code(self, result: InnerResult) -> dict[str, Any]:
        """A result as the code gets it. Like a model, a model's code is never given a secret."""
        if result.message is None:
            failed = result.text.partition(ERROR_PREFIX)
            return {"error": failed[2]} if failed[1] else {"value": result.text}
        message = self._run_ctx.values.typed(result.message, Message)
        if _is_error(message):
            return {"error": error_cause(message.content)}
        if message.is_json:
            with suppress(ValueError):  # A guardrail may have rewritten it.
                return {"value": msgspec.json.decode(message.content)}
        empty = message.content == NO_OUTPUT and not any(each.text for each in message.passages)
        return {"value": "" if empty else message.content}

    def _tested(self, source: ToolSource, report: Returned) -> e.ToolReturned:
        try:
            checked = msgspec.convert(report.value, _Checked)
        except msgspec.ValidationError:
            return self._raised(source.name, Raised("The tests did not run to their end."))
        calls = tuple(name for name in checked.calls if name in self._run_ctx.member(self._command.job).tools)
        source = replace(source, signature=" ".join(checked.signature.split())[:MAX_DESCRIPTION_CHARS], calls=calls)
        # What the tests have read does not count, since the code was written before.
        untrusted = self._job.after_untrusted
        tool = MadeTool(source.name, _digest(source), self._run_ctx.values.put(source), untrusted)
        kept = " It was written after untrusted text was read, so later runs get it only once a person approves it."
        text = f"The tests passed. Call {source.name}{source.signature} with {USE_TOOL}.{kept * untrusted}"
        return replace(self._event(text), tested=tool)

    def _returned(self, name: str, report: Returned) -> e.ToolReturned:
        value = report.printed if report.value is None and report.printed and not self._job.depth else report.value
        text = value if isinstance(value, str) else encode(value)
        passages = (*self._inner_passages(), *quotes.to_passages(name, text, value))
        # They come first, so that they are on the first page of a long result.
        notes = "" if self._job.depth else self._notes()
        event = self._event(notes + (text or NO_OUTPUT), passages, is_json=not isinstance(value, str))
        return replace(event, used=self._tool)

    def _raised(self, name: str, report: Raised) -> e.ToolReturned:
        if report.rejected and not self._results:
            return self._refused(f"{name} was not registered: {report.message}" if self._testing else report.message)
        what = f"{name} was not registered. Correct its code or its tests." if self._testing else f"{name} failed."
        printed = f"\nIt printed:\n{report.printed}" if report.printed else ""
        made = Counter(each.tool for each in (*self._results, *self._job.nested) if not each.refused)
        calls = f"\nBefore that it made these calls: {', '.join(f'{n} to {tool}' for tool, n in made.items())}."
        text = error_result(f"{what}\n{report.message}{printed}{calls if made else ''}")
        return replace(self._event(text), ending="raised", used=self._tool if self._is_at_fault(report) else None)

    def _is_at_fault(self, report: Raised) -> bool:
        """Whether a failure counts toward withdrawal. Another tool's outage or refusal says nothing about this code."""
        errors = [found["error"] for found in map(self._for_code, self._results) if "error" in found]
        return not self._job.in_tests and (all(map(_WRONG_PARAMETERS.match, errors)) if errors else not report.refused)

    def _refused(self, cause: str) -> e.ToolReturned:
        cause = self._run_ctx.redact_error(cause)
        return replace(self._event(error_result(cause)), ending="refused", refusal=cause)

    def _event(self, text: str, passages: tuple[Passage, ...] = (), *, is_json: bool = False) -> e.ToolReturned:
        untrusted = bool(self._tool and self._tool.untrusted) or any(each.untrusted for each in self._results)
        message = Message("tool", text, passages=passages, untrusted=untrusted, is_json=is_json)
        return returned(self._run_ctx, self._command, message)

    def _inner_passages(self) -> list[Passage]:
        """What the inner calls returned, so that a quote from the result is traced to the file or tool that had it."""
        run_ctx, command = self._run_ctx, self._command
        if ExpectedOutput(run_ctx, command.job, run_ctx.compiled.models[command.model].profile.style).numbers:
            return []  # A model that cites by number can name only the sentences that it is shown.
        found, size = [], 0
        for ref in dict.fromkeys(each.message for each in self._results if each.message):
            for passage in run_ctx.values.typed(ref, Message).passages:
                if not passage.image and (size := size + len(passage.text)) <= MAX_QUOTABLE_CHARS:
                    found.append(passage)
        return found

    def _notes(self) -> str:
        """What the model would have been told had it made the calls itself: errors, gaps, edits, recorded outcomes."""
        notes, results = Counter[str](), [*self._results, *self._job.nested]
        for result in results:
            message = self._run_ctx.values.typed(result.message, Message) if result.message else None
            said = "" if message is None else message.content if _is_error(message) else message.unread
            if note := (result.text + said).strip():
                notes[f"{result.tool}: {note[:300]}"] += 1
        if not notes:
            return ""
        lines = [f"{count} x {note}" for note, count in notes.most_common(_MOST_NOTES)]
        heading = f"Notes on {notes.total():,} of the {len(results):,} calls that it made:"
        return "\n".join([heading, *lines, *(["..."] if len(notes) > _MOST_NOTES else []), "", "Its result:", ""])


def _is_error(message: Message) -> bool:
    """Text that a tool returned can be quoted, even if it begins as an error does."""
    return message.content.startswith(ERROR_PREFIX) and not message.passages


def _digest(source: ToolSource) -> str:
    return digest(source.name, source.code)


def _asked(request: Request) -> str:
    return digest(request.calls)
