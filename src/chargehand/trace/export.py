"""Exports a run: its events as self-contained data for an audit, and files that are written atomically."""

import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from msgspec import NODEFAULT, Struct
from msgspec.structs import fields

from chargehand.contracts import events as e
from chargehand.contracts.changes import WorkspaceOrigin
from chargehand.contracts.commands import EnvironmentState, HelpRequest, ToolUse, TranscriptEntry
from chargehand.contracts.conversations import TurnStart
from chargehand.contracts.made_tools import MadeTool
from chargehand.contracts.plans import Outcome, PriorResult, ResultPart, TaskSpec
from chargehand.contracts.policies import tool_name
from chargehand.core import State, apply_event
from chargehand.store import BlobStore, Journal
from chargehand.trace.build import REPLAY_ERRORS, replay_error

REFERENCES: dict[type[Struct], tuple[str, ...]] = {
    e.RunStarted: ("goal", "listings"),
    e.PromptBuilt: ("listing",),
    e.ToolReturned: ("result", "value", "traceback"),
    e.ItemsListed: ("items", "listing"),
    e.RequestAnswered: ("value",),
    e.Confirmed: ("value",),
    e.CallFailed: ("traceback",),
    e.CheckpointSaved: ("value",),
    e.SubscriberNotified: ("packet",),
    e.ToolAnswered: ("result",),
    e.ToolEdited: ("arguments",),
    e.ToolCallsRequested: ("readings",),
    MadeTool: ("source",),
    e.GoalCleared: ("packet",),
    e.HistorySummarized: ("packet",),
    TurnStart: ("goal",),
    e.ChangesMerged: ("changes", "delivery"),
    EnvironmentState: ("checkpoint",),
    WorkspaceOrigin: ("base", "check"),
    e.RequestOpened: ("detail",),
    TranscriptEntry: ("message",),
    ToolUse: ("arguments",),
    HelpRequest: ("packet",),
    TaskSpec: ("packet",),
    Outcome: ("output", "evidence"),
    PriorResult: ("packet", "reads"),
    ResultPart: ("output", "packet", "item", "evidence"),
}
"""The fields that hold a `Ref` or a `Value`. At run time these can't be told from plain text."""


def audit(journal: Journal) -> Iterator[dict[str, Any]]:
    """Each event as plain data, with values in place of references, and with requests beside their answers."""
    state, values = State(), journal.values
    for seq, at, event in journal.records():
        line = {"run": journal.id, "seq": seq, "time": _time(at), "type": event.__struct_config__.tag}
        try:
            line |= _context(event, state, values) | _plain(event, values)
            if isinstance(event, e.RequestAnswered):
                line["at"] = _time(event.at or at)
            apply_event(state, event, at)
        except REPLAY_ERRORS as error:
            raise replay_error(journal, seq) from error
        yield line


def save(path: Path, data: bytes) -> None:
    """Writes a file so that a failure or a crash leaves the earlier one whole. Raises OSError.

    A pipe or a device can only be written in place.
    """
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        temporary.write_bytes(data)
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _context(event: e.Event, state: State, values: BlobStore) -> dict[str, Any]:
    """The facts from earlier events that are needed to read this one by itself."""
    if isinstance(event, e.RequestAnswered):
        asked = state.requests[event.request]
        context: dict[str, Any] = {"by": event.by, "approved": event.approved, "kind": asked.kind}
        context |= {"task": asked.about or asked.task, "message": asked.message, "detail": values.get(asked.detail)}
        if asked.tool:
            edited = event.given if asked.kind == "approval" else None
            context["tool"] = tool_name(asked.tool)
            context["arguments"] = values.get(edited.output if edited else asked.detail)
        return context
    if isinstance(event, e.AttemptStarted):
        task = state.tasks[event.task]
        return {"worker": task.worker, "attempt": task.attempts + 1}
    active_call = state.in_flight.get(event.call) if isinstance(event, e.ToolReturned | e.CallFailed) else None
    started = active_call.started if active_call else event
    if isinstance(started, e.ToolAnswered) or (isinstance(started, e.CallStarted) and started.kind == "tool"):
        attempt = state.tasks[started.task].attempt
        assert attempt is not None
        use = attempt.uses[started.use].asked
        name = started.name if isinstance(started, e.CallStarted) else use.tool
        return {"tool": tool_name(name), "arguments": values.get(use.arguments)}
    return {}


def _plain(data: Any, values: BlobStore) -> Any:
    if isinstance(data, Struct):
        return {
            name: _resolved(value, values) if refers else _plain(value, values)
            for name, default, refers in _layout(type(data))
            if (value := getattr(data, name)) != default
        }
    if isinstance(data, tuple | list):
        return [_plain(each, values) for each in data]
    return {key: _plain(each, values) for key, each in data.items()} if isinstance(data, dict) else data


def _resolved(value: Any, values: BlobStore) -> Any:
    if isinstance(value, dict):
        return {key: values.get(each) for key, each in value.items()}
    return list(map(values.get, value)) if isinstance(value, tuple) else values.get(value)


@cache
def _layout(kind: type[Struct]) -> list[tuple[str, object, bool]]:
    """Each field's name, the default that is left out as it is in the store, and whether it is a reference."""
    return [
        (
            each.name,
            each.default if kind.__struct_config__.omit_defaults else NODEFAULT,
            each.name in REFERENCES.get(kind, ()),
        )
        for each in fields(kind)
    ]


@lru_cache(maxsize=1)
def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
