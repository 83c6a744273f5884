"""What a task's row and a run's heading say about cost, branches, loops and the way that each ended."""

from typing import Any

from chargehand.contracts.errors import kinds_blamed_on
from chargehand.contracts.plans import Condition
from chargehand.contracts.policies import qualify
from chargehand.core.state import TaskState
from chargehand.trace.diagnosis import is_failed_call, is_refused_call
from chargehand.viewer.cache import CachedRun
from chargehand.viewer.status import CommandFormatter


def task_summary(run: CachedRun, task: TaskState) -> dict[str, Any]:
    spec, flow = task.spec, task.flow
    summary = _cost(task) | {
        "failed_calls": sum(map(is_failed_call, run.spans.get(task.id, ()))),
        "refused_calls": sum(map(is_refused_call, run.spans.get(task.id, ()))),
        "failed_inside": task.status == "failed" and _has_failed_subtasks(task),
        "reason": task.end.reason,
        "round": flow and flow.loops and len(flow.earlier) + 1,
    }
    if spec.when is not None and task.index is None:
        summary["when"] = {"text": _condition(spec.when), "source": qualify(task.team or "", spec.when.source)}
    if spec.loop is not None and task.index is None:
        summary["loop"] = {
            "from": qualify(task.team or "", spec.loop.tasks[0]),
            "until": _condition(spec.loop.until),
            "round": flow.repeats + 1 if flow else 1,
            "max": spec.loop.max_rounds,
        }
    return summary


def run_summary(run: CachedRun, command: CommandFormatter) -> dict[str, Any]:
    state, failure = run.state, run.state.root.failure
    return _cost(state.root) | {
        "declined": state.ended and failure is not None and failure.kind == "declined",
        "workspace": state.workspace is not None,
        "apply": command("apply", run.journal.id) if state.merged and state.status == "succeeded" else "",
    }


def _cost(task: TaskState) -> dict[str, Any]:
    """What the priced calls cost, and whether there were others."""
    if (account := task.account) is None or not (account.calls or account.input_tokens or account.usd):
        return {"usd": None, "unpriced": False}
    return {"usd": round(account.usd, 9) or (None if account.unpriced else 0.0), "unpriced": account.unpriced}


def _has_failed_subtasks(task: TaskState) -> bool:
    return not task.leaf and task.failure is not None and task.failure.kind in kinds_blamed_on("subtasks")


def _condition(condition: Condition) -> str:
    return f"not {condition.name}" if condition.negated else condition.name
