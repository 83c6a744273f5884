"""Carries out one command, and turns however it ends into one event."""

from collections.abc import Awaitable, Callable
from typing import Any

from chargehand.contracts import commands as c
from chargehand.contracts.errors import Failure, StoreError
from chargehand.contracts.events import CallEvent, CallFailed
from chargehand.steps import calls, expanding, guarding, stations, turns
from chargehand.steps.desk import Desk


def _route(desk: Desk, command: c.Route) -> Awaitable[CallEvent]:
    from chargehand.steps.routing import route  # It brings in the planner, which many runs do without.

    return route(desk, command)


_STEPS: dict[type[c.Call], Callable[[Desk, Any], Awaitable[CallEvent]]] = {
    c.Brief: turns.brief,
    c.TakeTurn: turns.take_turn,
    c.CallTool: calls.call_tool,
    c.CallFunction: stations.call_function,
    c.Check: guarding.check,
    c.Expand: expanding.expand,
    c.Route: _route,
    c.Undo: calls.undo,
}


async def perform(desk: Desk, command: c.Call) -> CallEvent:
    try:
        return await _STEPS[type(command)](desk, command)
    except StoreError:
        raise
    except Exception as error:  # Users' validators and models run here too. A fault in one costs only its call.
        message = desk.values.redact(f"{type(error).__name__}: {error}").encode(errors="replace").decode()
        return CallFailed(command.job.task, command.call, Failure("error", message[:2000]), unknown=True)
