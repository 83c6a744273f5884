"""Applies the events of made tools: their definitions, their requests for calls, and the results of those calls."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.made_tools import Exchange, InnerResult
from chargehand.core.apply import taint
from chargehand.core.apply.calls import attempt_of, finish_call
from chargehand.core.state import Attempt, MadeToolRun, State, TaskState, ToolCallState


def _calls_requested(state: State, event: e.ToolCallsRequested) -> None:
    """The calls join those of the turn, so that the core decides about them as about a model's."""
    index, attempt = finish_call(state, event).use, attempt_of(state, event)
    use, first = attempt.uses[index], len(attempt.uses)
    run = use.made = use.made or MadeToolRun(event.tool)
    use.running, run.waits_for = False, tuple(range(first, first + len(event.uses)))
    run.exchanges.append(Exchange(event.call, event.request, event.readings))
    attempt.uses += [ToolCallState(each, parent=index) for each in event.uses]
    if event.tool is not None and event.tool.untrusted:
        taint.mark_tainted(state, state.tasks[event.task], event.tool.name)


def inner_call_finished(state: State, task: TaskState, attempt: Attempt, index: int) -> None:
    """Gives the made tool at `index` its results, once all that it waits for are in."""
    run = attempt.uses[index].made
    assert run is not None
    calls = [attempt.uses[each] for each in run.waits_for]
    results = tuple(
        InnerResult(each.entry.tool, each.entry.message, each.entry.text, each.taints, each.refused)
        for each in calls
        if each.entry
    )
    if len(results) == len(calls):
        run.exchanges[-1], run.waits_for = replace(run.exchanges[-1], results=results), ()
        # Code can pass a stranger's text to its next call at once, with no turn of the model in between.
        if source := next((each.asked.tool for each in calls if each.taints), None):
            taint.mark_tainted(state, task, source)


def count_result(state: State, event: e.ToolReturned) -> None:
    """Keeps the count of a made tool's failures in a row."""
    if (tool := event.used) is not None:
        before = state.tool_failures.get(tool.digest, tool.failures)
        state.tool_failures[tool.digest] = 0 if event.ending == "returned" else before + 1


def _tool_defined(state: State, event: e.ToolDefined) -> None:
    state.made_tools[event.tool.name] = event.tool


def _tool_withdrawn(state: State, event: e.ToolWithdrawn) -> None:
    state.withdrawn_tools[event.digest] = None


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.ToolCallsRequested: _calls_requested,
    e.ToolDefined: _tool_defined,
    e.ToolWithdrawn: _tool_withdrawn,
}
