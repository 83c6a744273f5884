"""Turns a packet into A2A messages, and an A2A task's events and parts into an output."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from a2a import types
from a2a.helpers import get_data_parts, new_data_part, new_text_part

from chargehand.adapters.assignment import Assignment, Wanted
from chargehand.contracts.errors import ChargehandError

Parts = Sequence[types.Part]

LARGEST_WHOLE = 2**53
"""Above it, a float can't hold every integer."""


def opening(assignment: Assignment, card: types.AgentCard) -> types.Message:
    """Its id is the same after a crash, so that a server can tell that it has had it."""
    parts = [new_text_part(assignment.prompt)]
    if "application/json" in card.default_input_modes:
        parts.append(new_data_part(assignment.packet, "application/json"))
    return types.Message(message_id=assignment.key, role=types.Role.ROLE_USER, parts=parts)


def answering(task: types.Task, answer: Any, id: str) -> types.Message:
    part = new_data_part(answer, "application/json") if isinstance(answer, dict | list) else new_text_part(str(answer))
    return types.Message(
        message_id=id, task_id=task.id, context_id=task.context_id, role=types.Role.ROLE_USER, parts=[part]
    )


def take_in(task: types.Task, event: types.StreamResponse) -> None:
    if event.HasField("task"):
        task.CopyFrom(event.task)
    elif event.HasField("status_update"):
        task.id, task.context_id = event.status_update.task_id, event.status_update.context_id
        task.status.CopyFrom(event.status_update.status)
    elif event.HasField("artifact_update"):
        update = event.artifact_update
        task.id, task.context_id = update.task_id, update.context_id
        known = next(
            (each for each in reversed(task.artifacts) if each.artifact_id == update.artifact.artifact_id), None
        )
        if known is None:
            task.artifacts.append(update.artifact)
        elif update.append:
            known.parts.extend(update.artifact.parts)
        else:
            known.CopyFrom(update.artifact)


def text_of(message: types.Message) -> str:
    return "\n".join(map(str, _values(message.parts)))


def delivered(task: types.Task) -> list[Parts]:
    """Its artifacts or, with none, the agent's last words."""
    said = [each for each in (*task.history, task.status.message) if each.role == types.Role.ROLE_AGENT]
    return [each.parts for each in task.artifacts] or [each.parts for each in said[-1:]]


def output_of(groups: Sequence[Parts], wanted: Wanted) -> Any:
    values = [value for parts in groups for value in _values(parts)]
    if not values:
        raise ChargehandError("The remote agent finished with no artifact and no message.")
    data = [each for each in values if not isinstance(each, str)]
    if not data:
        return "\n\n".join(values)
    chosen = data if wanted.data else values
    return chosen[0] if len(chosen) == 1 else chosen


def _values(parts: Parts) -> list[Any]:
    """Text that follows text is joined to it, since a stream cuts it anywhere."""
    values: list[Any] = []
    for kind, run in groupby(parts, lambda part: part.WhichOneof("content")):
        if kind == "text":
            values.append("".join(part.text for part in run))
        elif kind == "data":
            values += map(whole_numbers, get_data_parts(list(run)))
        elif kind is not None:  # A file: its `url`, or its `raw` bytes, which are stored as base64.
            values += (
                {"filename": each.filename, "media_type": each.media_type, kind: getattr(each, kind)} for each in run
            )
    return values


def whole_numbers(value: Any) -> Any:
    """A2A carries every number as a float."""
    if isinstance(value, dict):
        return {key: whole_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= LARGEST_WHOLE else value
