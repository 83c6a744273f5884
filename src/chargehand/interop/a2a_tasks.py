"""Translates between A2A's messages and tasks, and the service's submissions and runs."""

from typing import Any

from a2a import types as a2a
from a2a.helpers import get_data_parts, get_text_parts, new_data_part, new_text_part
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToDict

from chargehand.adapters.remote_parts import LARGEST_WHOLE, whole_numbers
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.results import Update
from chargehand.interop.bodies import Answer, Approval, Body, Note, Submission, read
from chargehand.interop.service import Decision
from chargehand.interop.standing import Standing
from chargehand.store.values import encode

_STATES = {
    "queued": a2a.TaskState.TASK_STATE_SUBMITTED,
    "running": a2a.TaskState.TASK_STATE_WORKING,
    "waiting": a2a.TaskState.TASK_STATE_INPUT_REQUIRED,
    "succeeded": a2a.TaskState.TASK_STATE_COMPLETED,
    "partial": a2a.TaskState.TASK_STATE_FAILED,
    "failed": a2a.TaskState.TASK_STATE_FAILED,
    "cancelled": a2a.TaskState.TASK_STATE_CANCELED,
}
_HOW = 'Reply with a data part: {"request": ID, "decision": "approve", "deny" or "answer", "value": ..., "note": ...}.'
_DEEPEST = 20
"""Protocol Buffers refuse deep nesting, and a level of JSON takes several of theirs."""


class _Reply(Body):
    request: str
    decision: Decision
    note: str = ""
    value: Any = None
    for_run: bool = False


def submission_of(request: a2a.SendMessageRequest) -> Submission:
    """The text is the goal, and the data is the inputs."""
    text, data = _content(request.message)
    if not text.strip():
        raise ConfigError("The message needs a text part, with the goal.")
    metadata = MessageToDict(request.metadata)
    budget = whole_numbers(metadata.get("budget", {}))
    return read(Submission, {"goal": text, "inputs": data, "budget": budget, "user": metadata.get("user")})


def reply_of(message: a2a.Message, standing: Standing) -> tuple[str, Decision, Note]:
    """Words can answer a question. They never approve, since "no" would do as well as "yes"."""
    text, data = _content(message)
    if data:
        reply = read(_Reply, data)
        if reply.decision != "answer" and "value" in data:
            raise ConfigError('A value goes only with the decision "answer".')
        if reply.for_run:
            if reply.decision != "approve":
                raise ConfigError('for_run goes only with the decision "approve".')
            return reply.request, reply.decision, read(Approval, {"note": reply.note, "for_run": True})
        given = {name: data[name] for name in ("note", "value") if name in data}
        return reply.request, reply.decision, read(Answer if reply.decision == "answer" else Note, given)
    if not text.strip() or len(standing.requests) != 1 or standing.requests[0].kind not in ("question", "task"):
        raise ConfigError(f"Text alone can only answer a run's one open question. {_HOW}")
    return standing.requests[0].id, "answer", read(Answer, {"value": text})


def task_of(standing: Standing, *, artifacts: bool = True) -> a2a.Task:
    row, plain = standing.row, standing.to_dict()
    parts = [new_text_part(f"{standing.account()}\n{_HOW}" if standing.requests else standing.account())]
    parts += [_part({"waiting": plain["waiting"]})] if plain["waiting"] else []
    metadata = {key: plain[key] for key in ("status", "usage", "unmetered") if key in plain}
    task = a2a.Task(id=row.id, context_id=row.context or row.id, metadata=metadata)
    task.status.CopyFrom(_status(task, _STATES[standing.status], f"{row.seq}-{standing.status}", row.updated, parts))
    if artifacts and standing.ended and (standing.status == "succeeded" or plain["output"] not in (None, {})):
        task.artifacts.append(a2a.Artifact(artifact_id="output", name="output", parts=[_part(plain["output"])]))
    return task


def progress_of(task: a2a.Task, place: object, update: Update, words: str) -> a2a.TaskStatusUpdateEvent:
    status = _status(task, a2a.TaskState.TASK_STATE_WORKING, str(place), update.at, [new_text_part(words)])
    return a2a.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=status)


def _status(task: a2a.Task, state: a2a.TaskState, name: str, at: float, parts: list[a2a.Part]) -> a2a.TaskStatus:
    message = a2a.Message(message_id=f"{task.id}-{name}", role=a2a.Role.ROLE_AGENT, parts=parts)
    message.task_id, message.context_id = task.id, task.context_id
    status = a2a.TaskStatus(state=state, message=message)
    status.timestamp.FromMicroseconds(round(at * 1e6))
    return status


def _content(message: a2a.Message) -> tuple[str, dict[str, Any]]:
    if any(part.WhichOneof("content") not in ("text", "data") for part in message.parts):
        raise ContentTypeNotSupportedError("This agent takes text and data parts, and no files.")
    data = get_data_parts(message.parts)
    if not all(isinstance(each, dict) for each in data):
        raise ConfigError("A data part must be a JSON object.")
    merged = {key: each[key] for each in data for key in each}
    return "\n".join(get_text_parts(message.parts)), whole_numbers(merged)


def _part(value: Any) -> a2a.Part:
    if isinstance(value, str):
        return new_text_part(value)
    return new_data_part(value) if _fits(value, _DEEPEST) else new_text_part(encode(value), "application/json")


def _fits(value: Any, depth: int) -> bool:
    """Whether a data part would carry it unchanged."""
    if isinstance(value, dict | list):
        return depth > 0 and all(
            _fits(each, depth - 1) for each in (value.values() if isinstance(value, dict) else value)
        )
    return not isinstance(value, int) or abs(value) <= LARGEST_WHOLE
