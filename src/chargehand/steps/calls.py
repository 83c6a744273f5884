"""Calls users' code: tools, function workers and compensations."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, CallFunction, CallTool, Job, Request, Undo
from chargehand.contracts.errors import SENT_BACK, Cannot, ChargehandError, ConfigError, Failure, StoreError
from chargehand.contracts.messages import Message
from chargehand.contracts.policies import PEER_TOOL
from chargehand.contracts.tooling import Serve, Shown, ToolContext, ToolError, ToolOutput
from chargehand.contracts.values import Ref, digest
from chargehand.steps import evidence, helping, numbering, paging
from chargehand.steps.desk import Desk
from chargehand.steps.outputs import Expected, accept_object
from chargehand.steps.shapes import Invalid
from chargehand.steps.spending import Purse
from chargehand.steps.transcripts import size_of
from chargehand.steps.wording import preview
from chargehand.store.values import encode
from chargehand.tools import Tool
from chargehand.tools.pool import Crashed, Raised
from chargehand.tools.task import Task

LONGEST_ERROR = 2000


class Question(ChargehandError):
    """The function asked something that no person, or no peer, has answered yet."""

    def __init__(self, unanswered: list[str | Request]) -> None:
        super().__init__(next((each for each in unanswered if isinstance(each, str)), ""))
        self.requests = tuple(dict.fromkeys(each for each in unanswered if isinstance(each, Request)))


async def call_tool(desk: Desk, command: CallTool) -> e.CallEvent:
    job, tool = command.job, desk.member(command.job).tool(command.tool)
    profile = desk.crew.models[command.model].profile
    context = _context(desk, job, tool, command.arguments, small=profile.small)
    value, kept, from_outside = None, None, False
    try:
        arguments = tool.bind(desk.values.raw(command.arguments).decode(), context)
        if command.tool == PEER_TOOL and desk.member(job).peers:
            request = helping.request_of(desk, job, arguments["peer"], {"objective": arguments["request"]})
            if (reply := helping.reply_to(job, request)) is None:
                return e.HelpWanted(job.task, command.call, (request,))
            value, from_outside = helping.as_result(desk, request, reply), reply.untrusted
        else:
            value = await run_code(desk, command, tool.function, (), arguments, thread=tool.thread)
    except Crashed as error:
        return failed(desk, command, error)
    except StoreError:
        raise
    except ChargehandError as error:
        cause, refused = (
            preview(desk.values.redact(describe(error)), LONGEST_ERROR),
            isinstance(error, ToolError | ConfigError),
        )
        message = Message("tool", f"Error: {cause}", untrusted=tool.trusted is False and not refused)
        ending: Any = "refused" if refused else "raised"
        return e.ToolReturned(
            job.task, command.call, desk.values.put(message), size_of(message), ending, refusal=cause * refused
        )
    output = value if isinstance(value, ToolOutput) else _as_output(tool.name, value)
    if tool.undo is not None:
        kept = desk.values.put(value if _is_json(value) else output.text)
    # A message's role marks any result as data. Text from outside, which may pose as something else, is also fenced.
    fenced = from_outside or tool.trusted is False or (tool.taints and isinstance(value, ToolOutput))
    page = size if len(output.text) > (size := paging.page_size(profile, output.text)) else 0
    result = desk.values.put(Message("tool", output.text, passages=output.passages, untrusted=fenced, page_size=page))
    size = result_size(desk, job, desk.values.typed(result, Message), small=profile.small)
    wordless = tool.trusted is None and isinstance(value, bool | int | float | None)
    shown = tuple(Shown(each.path) for each in output.shown) if page else output.shown
    return e.ToolReturned(
        job.task, command.call, result, size, "returned", kept, output.unreadable, shown, wordless=wordless
    )


def result_size(desk: Desk, job: Job, result: Message, *, small: bool = True) -> int:
    """With room for its sentences' numbers, unless the model is known to do without."""
    numbers = (
        numbering.overhead(paging.page_of(result, 1, 0).passages) if Expected(desk, job, small=small).numbers else 0
    )
    return size_of(result) + numbers


def checked_arguments(desk: Desk, job: Job, name: str, arguments: str) -> Ref:
    """Raises ToolError unless they fit the tool and the task's scope.

    They are stored in one spelling for equal arguments, since a `once` call is known again by them.
    """
    tool = desk.member(job).tool(name)
    tool.bind(arguments, _context(desk, job, tool, "", small=False))
    value = json.loads(arguments.strip() or "{}")
    return desk.values.put(json.loads(json.dumps(value, sort_keys=True), parse_float=_number))


async def call_function(desk: Desk, command: CallFunction) -> e.CallEvent:
    job, member = command.job, desk.member(command.job)
    assert member.function is not None
    try:
        args = (task_of(desk, job),)
        value = await run_code(desk, command, member.function, args, {}, thread=member.thread, own_task=True)
        return e.FunctionReturned(job.task, command.call, accept_object(desk, job, value))
    except StoreError:
        raise
    except (ChargehandError, Invalid) as error:
        return cut_short(desk, command, error)


async def undo(desk: Desk, command: Undo) -> e.CallEvent:
    """A tool's compensation gets its result and then its arguments. A task's gets the task and its output."""
    job, member, result = command.job, desk.member(command.job), desk.values.get(command.result)
    try:
        holder = member.tool(command.tool) if command.tool else member
        if holder.undo is None:
            raise ConfigError("The team no longer declares this compensation.")
        if command.tool and command.arguments:
            key = digest(job.key, f"undo {command.tool}", command.arguments)
            context = replace(_context(desk, job, member.tool(command.tool), "", small=False), key=key)
            arguments = member.tool(command.tool).bind(desk.values.raw(command.arguments).decode(), context)
            await run_code(desk, command, holder.undo, (result,), arguments, thread=holder.thread)
        else:
            await run_code(desk, command, holder.undo, (task_of(desk, job), result), {}, thread=holder.thread)
    except StoreError:
        raise
    except ChargehandError as error:
        return failed(desk, command, error)
    return e.Undone(job.task, command.call)


async def run_code(
    desk: Desk,
    command: Call,
    code: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    thread: bool = False,
    own_task: bool = False,
) -> Any:
    unanswered: list[str | Request] = []
    serve = serving(desk, command, unanswered)
    began = partial(serve, "began", None)
    try:
        value = await desk.runner.call(code, args, kwargs, thread=thread, began=began, serve=serve, own_task=own_task)
    except ChargehandError:
        if not unanswered:
            raise
    if unanswered:  # However the function ended, it did so without what it asked for.
        raise Question(unanswered)
    return value


def serving(desk: Desk, command: Call, unanswered: list[str | Request]) -> Serve:
    """Answers what running code asks, and takes anything else that it says as a sign of life."""
    job, began = command.job, time.monotonic()
    purse: Purse | None = None

    def serve(kind: str, payload: Any) -> Any:
        nonlocal purse
        if kind in ("spend", "budget"):
            purse = purse or Purse(desk, command, began)
            return purse.spend(*payload) if kind == "spend" else purse.left()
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
        if kind == "help":
            if not isinstance(command, CallFunction):
                raise ConfigError("Only a worker's own function can ask a peer.")
            request = helping.request_of(desk, job, *payload)
            if (reply := helping.reply_to(job, request)) is None:
                return unanswered.append(request)
            return helping.lack(request, reply), desk.values.get(reply.outcome.output if reply.outcome else None)
        if kind == "save":
            return desk.report(e.CheckpointSaved(job.task, command.call, desk.values.put(payload)))
        return desk.report(e.Pulse(job.task, command.call))

    return serve


def task_of(desk: Desk, job: Job) -> Task:
    packet, task = desk.packet(job), object.__new__(Task)
    # A frozen dataclass's own constructor takes three times as long.
    vars(task).update(
        id=job.task,
        objective=packet.objective,
        inputs=desk.inputs(job),
        attempt=job.attempt,
        item=desk.values.get(job.item),
        scope=tuple(packet.scope),
        constraints=tuple(packet.constraints),
        expected_output=packet.expected_output,
        done_criteria=packet.done_criteria,
        folder=desk.crew.folder_of(desk.member(job)),
        key=digest(job.key),
        checkpoint=desk.values.get(job.checkpoint),
        notes=job.notes,
        feedback=job.feedback.message if job.feedback and job.feedback.kind in SENT_BACK else "",
        deps=desk.deps,
    )
    return task


def _context(desk: Desk, job: Job, tool: Tool, arguments: str, *, small: bool) -> ToolContext:
    """The paths of a user's tool, like its task's scope, are relative to its worker's folder."""
    folder = desk.crew.folder or (desk.member(job).folder if tool.scope else None)
    return ToolContext(
        task_id=job.task,
        key=digest(job.key, tool.name, arguments),
        deps=desk.deps,
        scope=desk.scope(job),
        folder=str(folder) if folder else None,
        cache=desk.cache,
        small=small,
    )


def _number(text: str) -> float | int:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _is_json(value: object) -> bool:
    try:
        encode(value)
    except ValueError:
        return False
    return True


def _as_output(tool: str, value: object) -> ToolOutput:
    text = value if isinstance(value, str) else encode(value) if _is_json(value) else str(value)
    return ToolOutput(text or "(no output)", tuple(evidence.quotable(tool, text, value)))


def describe(error: Exception) -> str:
    text = f"{error.type_name}: {error.message}".removesuffix(": ") if isinstance(error, Raised) else str(error)
    return text.encode(errors="replace").decode()


def cut_short(desk: Desk, command: Call, error: Exception) -> e.CallEvent:
    """For a worker's own function, which alone can want help."""
    if isinstance(error, Question) and error.requests:
        return e.HelpWanted(command.job.task, command.call, error.requests)
    return failed(desk, command, error)


def failed(desk: Desk, command: Call, error: Exception) -> e.CallFailed:
    kinds = {Crashed: "crashed", Cannot: "cannot", Question: "question", Invalid: "invalid_output"}
    kind = next((kind for type_, kind in kinds.items() if isinstance(error, type_)), "error")
    message = desk.values.redact(describe(error))
    failure = Failure(kind, message if kind == "question" else preview(message, LONGEST_ERROR))
    traceback = desk.values.put(error.traceback) if isinstance(error, Raised) else None
    return e.CallFailed(command.job.task, command.call, failure, kind == "crashed", traceback=traceback)
