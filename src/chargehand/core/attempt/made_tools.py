"""The core's decisions about made tools: what a call to one is told, and when one is registered or withdrawn."""

from chargehand.contracts import events as e
from chargehand.contracts.made_tools import MAX_FAILURES, MAX_INNER_CALLS, ToolsmithJob
from chargehand.contracts.policies import MAKE_TOOL
from chargehand.core.state import Attempt, State, ToolCallState
from chargehand.core.step import Step


def toolsmith_job(state: State, attempt: Attempt, use: ToolCallState) -> ToolsmithJob:
    above, depth = _outermost(attempt, use)
    own = next((at for at, each in enumerate(attempt.uses) if each.parent is not None), len(attempt.uses))
    inside = [each.made for each in attempt.uses[own:] if each.made and _outermost(attempt, each)[0] is use]
    return ToolsmithJob(
        (state.origin.name, state.origin.user or ""),
        tuple(state.made_tools.values()),
        tuple(state.withdrawn_tools),
        above.after_untrusted,
        not use.asked.id and use.parent is None,
        use.made.tool if use.made else None,
        tuple(use.made.exchanges) if use.made else (),
        depth,
        MAX_INNER_CALLS - (len(attempt.uses) - own),
        above.asked.tool == MAKE_TOOL,
        tuple(result for run in inside for exchange in run.exchanges for result in exchange.results),
    )


def _outermost(attempt: Attempt, use: ToolCallState) -> tuple[ToolCallState, int]:
    """The model's call that a call is inside, and how many made tools deep."""
    depth = 0
    while use.parent is not None:
        use, depth = attempt.uses[use.parent], depth + 1
    return use, depth


def note_result(step: Step, event: e.ToolReturned) -> None:
    """Registers a tool whose tests have passed, or withdraws one that has failed too often."""
    state, tool = step.state, event.used
    if event.tested is not None:
        step.emit(e.ToolDefined(event.task, event.tested))
    elif tool and state.tool_failures[tool.digest] >= MAX_FAILURES and tool.digest not in state.withdrawn_tools:
        step.emit(e.ToolWithdrawn(event.task, tool.name, tool.digest))
        step.warn(f'The tool "{tool.name}" failed {MAX_FAILURES} times in a row, and was withdrawn.')
