"""The data of a run's pages: its heading, and a short row for each task."""

import time
from collections.abc import Iterable
from functools import cache
from typing import Any

from chargehand.contracts.errors import for_people
from chargehand.contracts.plans import Ref
from chargehand.contracts.policies import HELP
from chargehand.core.jobs import item_of
from chargehand.core.limits.budget import spent
from chargehand.core.state import TaskState
from chargehand.store import Store
from chargehand.store.blobs import PREFIX
from chargehand.trace.spans import LAYERS, Span, attempt_name, attempts_by_round
from chargehand.trace.unmetered import unmetered_workers
from chargehand.viewer.cache import CachedRun, pending_work_in
from chargehand.viewer.status import CommandFormatter, run_status
from chargehand.viewer.summary import run_summary, task_summary
from chargehand.viewer.transcript import display_text, one_line

MOST_BARS = 200
"""The most timeline bars for one task, and for the pauses of a run."""
_SUPERVISOR_TITLES = {
    "summary": "Summarize the start of the conversation",
    "plan": "Split the goal into tasks",
    "review": "Look at the results, and decide what else is needed",
    "merge": "Merge results that are too long for one prompt",
    "answer": "Write the answer",
}
_TASK_SPAN_KINDS = ("run", "team", "fan", "attempt", "settled")


def heading(store: Store, run: CachedRun, command: CommandFormatter) -> dict[str, Any]:
    state, trace = run.state, run.trace
    status = run_status(store, run.journal, run.once(pending_work_in), command)
    now = _offset(run, max(trace.at, time.time()) if status["live"] and state.status == "running" else trace.at)
    usage = spent(state.root)
    return status | {
        "team": state.origin.name,
        "goal": display_text(run.journal.values.get(state.root.packet)["objective"], 2000),
        "started": trace.spans[0].start,
        "now": now,
        "tasks": run.roles["work"] - 1 + state.later,
        "own_tasks": sum(run.roles[role] for role in _SUPERVISOR_TITLES),
        "tokens": usage.tokens,
        **run_summary(run, command),
        "unmetered": unmetered_workers(state),
        "budget": state.root.budget or {},
        "pauses": [[_offset(run, each.start), each.seconds, each.name] for each in run.pauses[:MOST_BARS] if each.end],
    }


def rows(run: CachedRun, ids: Iterable[str]) -> list[dict[str, Any]]:
    """A row for each task, without empty or zero fields. Times are seconds of running since the run's start."""

    @cache
    def objective(packet: Ref) -> str:
        return one_line(run.journal.values.get(packet)["objective"])

    tasks = (task for id in ids if (task := run.state.tasks[id]).role != "recalled")
    return [_row(run, task, _title(run, task) or objective(task.packet)) for task in tasks]


def _row(run: CachedRun, task: TaskState, title: str) -> dict[str, Any]:
    spans, usage = run.spans.get(task.id, []), spent(task)
    own = [span for span in spans if span.kind in _TASK_SPAN_KINDS and span.kind != "settled"]
    row = {
        "parent": task.parent,
        "kind": task.kind,
        "role": task.role,
        "layer": LAYERS[task.role],
        "worker": task.shown_worker if task.role == "work" and task.id else "supervisor",
        "status": task.status,
        "title": title,
        "item": task.index is not None,
        "attempts": max(attempts_by_round(spans).values(), default=task.attempts),
        "after": task.after or [*dict.fromkeys(part.task for part in task.origin.parts if task.role == "merge")],
        "tokens": usage.tokens,
        **task_summary(run, task),
        "error": task.ended and task.failure and one_line(for_people(task.failure)),
        "background": task.origin.background,
        "trigger": task.origin.link and task.origin.link.kind,
        "source": task.origin.link and task.origin.link.source,
        "replaced_by": task.end.replaced_by,
        "absent": task.fan.later and {task.status if task.ended else "pending": task.fan.later},
        "bars": [_bar(run, span) for span in _drawn(spans)],
    }
    times = {"start": _offset(run, own[0].start)} if own else {}
    if own and own[-1].end is not None:
        times["end"] = _offset(run, own[-1].end)
    return {"id": task.id, **times} | {name: value for name, value in row.items() if value}


def _drawn(spans: list[Span]) -> list[Span]:
    if len(spans) <= MOST_BARS:
        return spans
    kept = sorted(spans, key=lambda span: (span.kind not in _TASK_SPAN_KINDS, span.end is not None, -span.seconds))[
        :MOST_BARS
    ]
    return sorted(kept, key=lambda span: span.id)


def _bar(run: CachedRun, span: Span) -> list[object]:
    end = None if span.end is None else _offset(run, span.end)
    name = attempt_name(span) if span.kind == "attempt" else one_line(span.name, 60)
    return [span.kind, _offset(run, span.ready), _offset(run, span.start), end, span.status, name]


def _title(run: CachedRun, task: TaskState) -> str:
    """The title of a task's row, or "" where the task's objective should be used."""
    if task.origin.link is not None and task.origin.link.kind != HELP:
        return f"On {task.origin.link.kind}{f' of {task.origin.link.source}' if task.origin.link.source else ''}"
    return _SUPERVISOR_TITLES.get(task.role) or _item(run, task)


def _item(run: CachedRun, task: TaskState) -> str:
    """A fan-out item as text, or "" for a long one, which would cost a read of the store for each row."""
    item = item_of(run.state, task)[1] if task.index is not None else None
    if not isinstance(item, str) or item.startswith(PREFIX):
        return ""
    return one_line(run.journal.values.get(item) if item.startswith('"') else item, len(item))


def _offset(run: CachedRun, at: float) -> float:
    return round(run.trace.running(run.trace.spans[0].start, at), 4)
