"""Calls users' code: tools, function workers and compensations."""

from collections.abc import Callable
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, CallFunction, CallTool, Job, Undo
from chargehand.contracts.errors import Cannot, ChargehandError, ConfigError, Failure, StoreError
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.tooling import ToolContext, ToolError, ToolOutput
from chargehand.contracts.values import digest
from chargehand.steps import evidence
from chargehand.steps.desk import Desk
from chargehand.steps.outputs import Expected
from chargehand.steps.shapes import Invalid
from chargehand.steps.wording import preview
from chargehand.store.values import encode
from chargehand.tools.pool import Crashed, Raised
from chargehand.tools.task import Task

LONGEST_ERROR = 2000


class _Question(ChargehandError):
    """The function asked something that no person has answered yet."""


async def call_tool(desk: Desk, command: CallTool) -> e.CallEvent:
    job, tool = command.job, desk.member(command.job).tool(command.tool)
    context = _context(desk, job, tool.name, command.arguments, small=desk.crew.models[command.model].profile.small)
    value, kept = None, None
    try:
        arguments = tool.bind(desk.values.raw(command.arguments).decode(), context)
        value = await _run(desk, command, tool.function, (), arguments, thread=tool.thread)
    except Crashed as error:
        return _failed(desk, command, error)
    except StoreError:
        raise
    except ChargehandError as error:
        result = desk.values.put(
            Message("tool", f"Error: {preview(desk.values.redact(_describe(error)), LONGEST_ERROR)}")
        )
        ending: Any = "refused" if isinstance(error, ToolError | ConfigError) else "raised"
        return e.ToolReturned(job.task, command.call, result, len(desk.values.raw(result)), ending)
    output = value if isinstance(value, ToolOutput) else _as_output(tool.name, value)
    if tool.undo is not None:
        kept = desk.values.put(value if _is_json(value) else output.text)
    result = desk.values.put(Message("tool", output.text, passages=output.passages))
    size = len(output.text.encode(errors="replace"))
    return e.ToolReturned(job.task, command.call, result, size, value=kept, unreadable=output.unreadable)


async def call_function(desk: Desk, command: CallFunction) -> e.CallEvent:
    job, member = command.job, desk.member(command.job)
    assert member.function is not None
    try:
        value = await _run(desk, command, member.function, (_task(desk, job),), {}, thread=member.thread)
        return e.FunctionReturned(job.task, command.call, Expected(desk, job).accept_object(value))
    except StoreError:
        raise
    except (ChargehandError, Invalid) as error:
        return _failed(desk, command, error)


async def undo(desk: Desk, command: Undo) -> e.CallEvent:
    """A tool's compensation gets its result and then its arguments. A task's gets the task and its output."""
    job, member, result = command.job, desk.member(command.job), desk.values.get(command.result)
    try:
        holder = member.tool(command.tool) if command.tool else member
        if holder.undo is None:
            raise ConfigError("The team no longer declares this compensation.")
        if command.tool and command.arguments:
            context = _context(desk, job, f"undo {command.tool}", command.arguments, small=False)
            arguments = member.tool(command.tool).bind(desk.values.raw(command.arguments).decode(), context)
            await _run(desk, command, holder.undo, (result,), arguments, thread=holder.thread)
        else:
            await _run(desk, command, holder.undo, (_task(desk, job), result), {}, thread=holder.thread)
    except StoreError:
        raise
    except ChargehandError as error:
        return _failed(desk, command, error)
    return e.Undone(job.task, command.call)


async def _run(
    desk: Desk, command: Call, code: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], *, thread: bool
) -> Any:
    job, unanswered = command.job, []

    def pulse() -> None:
        desk.report(e.Pulse(job.task, command.call))

    def serve(kind: str, payload: Any) -> Any:
        if kind == "results":
            return {id: desk.values.get(value) for id, value in job.results.items()}
        if kind == "answer":
            if not isinstance(command, CallFunction) or not isinstance(payload, str):
                raise ConfigError("Only a worker's own function can ask, and the question must be text.")
            if desk.member(job).only_once:
                raise ConfigError("A `once` worker can't ask, since its function would have to run again.")
            asked = desk.values.redact(payload)
            if asked not in job.answers:
                unanswered.append(asked)
            return asked in job.answers, desk.values.get(job.answers.get(asked))
        if kind == "save":
            return desk.report(e.CheckpointSaved(job.task, command.call, desk.values.put(payload)))
        return pulse()

    try:
        value = await desk.runner.call(code, args, kwargs, thread=thread, began=pulse, serve=serve)
    except ChargehandError:
        if not unanswered:
            raise
    if unanswered:  # However the function ended, it did so without what it asked for.
        raise _Question(unanswered[0])
    return value


def _task(desk: Desk, job: Job) -> Task:
    packet = desk.packet(job)
    return Task(
        id=job.task,
        objective=packet.objective,
        inputs=desk.inputs(job),
        attempt=job.attempt,
        item=desk.values.get(job.item),
        scope=tuple(packet.scope),
        constraints=tuple(packet.constraints),
        folder=desk.crew.folder_of(desk.member(job)),
        key=digest(job.key),
        checkpoint=desk.values.get(job.checkpoint),
        notes=job.notes,
        deps=desk.deps,
    )


def _context(desk: Desk, job: Job, tool: str, arguments: str, *, small: bool) -> ToolContext:
    return ToolContext(
        task_id=job.task,
        key=digest(job.key, tool, arguments),
        deps=desk.deps,
        scope=desk.scope(job),
        folder=str(desk.crew.folder) if desk.crew.folder else None,
        cache=desk.cache,
        small=small,
    )


def _is_json(value: object) -> bool:
    try:
        encode(value)
    except ValueError:
        return False
    return True


def _as_output(tool: str, value: object) -> ToolOutput:
    text = value if isinstance(value, str) else encode(value) if _is_json(value) else str(value)
    # A quote from a structured result is of its text, which JSON spells with escapes.
    quotable = "\n".join([text, *evidence.strings(value)]) if "\\" in text and not isinstance(value, str) else text
    return ToolOutput(text or "(no output)", (Passage(tool, quotable),))


def _describe(error: Exception) -> str:
    text = f"{error.type_name}: {error.message}".removesuffix(": ") if isinstance(error, Raised) else str(error)
    return text.encode(errors="replace").decode()


def _failed(desk: Desk, command: Call, error: Exception) -> e.CallFailed:
    kinds = {Crashed: "crashed", Cannot: "cannot", _Question: "question", Invalid: "invalid_output"}
    kind = next((kind for type_, kind in kinds.items() if isinstance(error, type_)), "error")
    message = desk.values.redact(_describe(error))
    failure = Failure(kind, message if kind == "question" else preview(message, LONGEST_ERROR))
    traceback = desk.values.put(error.traceback) if isinstance(error, Raised) else None
    return e.CallFailed(command.job.task, command.call, failure, kind == "crashed", traceback=traceback)
