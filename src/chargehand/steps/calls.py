"""Runs users' code, answers what it asks while it runs, and turns how it ends into an event."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, CallFunction, Job, Request
from chargehand.contracts.errors import SENT_BACK, Cannot, ChargehandError, ConfigError, Failure, StoreError
from chargehand.contracts.json_data import json_data
from chargehand.contracts.tooling import Serve
from chargehand.contracts.values import digest
from chargehand.steps import helping
from chargehand.steps.desk import Desk
from chargehand.steps.outputs import accept_object
from chargehand.steps.shapes import Invalid
from chargehand.steps.spending import Purse
from chargehand.tools.pool import Crashed, Raised
from chargehand.tools.task import Task


class Question(ChargehandError):
    """The function asked something that no person, or no peer, has answered yet."""

    def __init__(self, unanswered: list[str | Request]) -> None:
        super().__init__(next((each for each in unanswered if isinstance(each, str)), ""))
        self.requests = tuple(dict.fromkeys(each for each in unanswered if isinstance(each, Request)))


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
            saved = desk.values.put(json_data(payload, "checkpoint"))
            return desk.report(e.CheckpointSaved(job.task, command.call, saved))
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
    failure = Failure(kind, (desk.values.redact if kind == "question" else desk.tellable)(describe(error)))
    traceback = desk.values.put(error.traceback) if isinstance(error, Raised) else None
    return e.CallFailed(command.job.task, command.call, failure, kind == "crashed", traceback=traceback)
