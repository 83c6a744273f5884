"""Carries out what a person does on a page, such as an approval or a retry, and says what happens next."""

from typing import Any, Literal

import msgspec

from chargehand.contracts.errors import ConfigError
from chargehand.team.runs import Runs
from chargehand.viewer.api import status_of
from chargehand.viewer.cache import RunCache


class Action(msgspec.Struct, forbid_unknown_fields=True):
    run: str
    kind: Literal["approve", "deny", "answer", "retry", "cancel"]
    request: str = ""
    note: str = ""
    text: str | None = None
    json: str | None = None
    """An answer as JSON text. It is parsed on the server, since a browser would round a long number."""
    tasks: list[str] = []
    for_run: bool = False
    digest: str | None = None
    """The digest of the request as the page showed it."""


def run_action(run_cache: RunCache, body: bytes) -> dict[str, Any]:
    try:
        action = msgspec.json.decode(body, type=Action)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"That is not an action: {error}.") from None
    if action.digest is not None:
        shown = {each["id"]: each["digest"] for each in status_of(run_cache, action.run)["requests"]}
        if shown.get(action.request) != action.digest:
            raise ConfigError(f"Request {action.request} is no longer open as it was shown, so nothing was sent.")
    done = _record(Runs(run_cache.store().location), action)
    now = status_of(run_cache, action.run)
    if now["ended"] and action.kind == "cancel":
        text = "The run has ended, and nothing more will run. To print what it got done:"
        return {"done": "Cancelled.", "text": text, "command": run_cache.command("resume", action.run)}
    return {"done": done} | (now["next"] or {"text": "The live run acts on it."})


def _record(runs: Runs, action: Action) -> str:
    if action.kind == "cancel":
        runs.cancel(action.run)
        return "Asked to cancel."
    if action.kind == "retry":
        runs.retry(action.run, action.tasks)
        return "Asked for a retry."
    # A page that is out of date must not answer whichever request happens to be open now.
    if not action.request:
        raise ConfigError("Name the request to answer.")
    if action.kind == "approve" and action.for_run:
        runs.approve(action.run, action.request, note=action.note, for_run=True)
        return f"Approved {action.request}, and allowed its tool for the rest of the run."
    if action.kind == "approve":
        return f"Approved {runs.approve(action.run, action.request, note=action.note)}."
    if action.kind == "deny":
        return f"Denied {runs.deny(action.run, action.request, note=action.note)}."
    return f"Answered {runs.answer(action.run, action.request, value=_value(action), note=action.note)}."


def _value(action: Action) -> Any:
    if action.json is None:
        if not action.text:
            raise ConfigError("The answer is empty, so nothing was sent.")
        return action.text
    try:
        return msgspec.json.decode(action.json)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{error}. Nothing was sent.") from None
