"""Carries out one command, and turns however it ends into one event."""

from collections.abc import Awaitable, Callable
from typing import Any

from chargehand.contracts import commands as c
from chargehand.contracts.errors import Failure, StoreError
from chargehand.contracts.events import CallEvent, CallFailed
from chargehand.steps import expanding, guarding, stations, tool_calls, turns, undoing
from chargehand.steps.desk import Desk


def _route(desk: Desk, command: c.Route) -> Awaitable[CallEvent]:
    from chargehand.steps.routing import route  # It brings in the planner, which many runs do without.

    return route(desk, command)


_STEPS: dict[type[c.Call], Callable[[Desk, Any], Awaitable[CallEvent]]] = {
    c.Brief: turns.brief,
    c.TakeTurn: turns.take_turn,
    c.CallTool: tool_calls.call_tool,
    c.CallFunction: stations.call_function,
    c.Check: guarding.check,
    c.Expand: expanding.expand,
    c.Route: _route,
    c.Undo: undoing.undo,
}


async def perform(desk: Desk, command: c.Call) -> CallEvent:
    try:
        return await _STEPS[type(command)](desk if _is_for_model(command) else desk.exact, command)
    except StoreError:
        raise
    except Exception as error:  # Users' validators and models run here too. A fault in one costs only its call.
        message = desk.tellable(f"{type(error).__name__}: {error}")
        return CallFailed(command.job.task, command.call, Failure("error", message), unknown=True)


def _is_for_model(command: c.Call) -> bool:
    """Such a step reads values redacted. Any other hands them to code, which gets them as they were put."""
    return isinstance(command, c.Brief | c.TakeTurn) or (isinstance(command, c.Check) and command.point is None)
