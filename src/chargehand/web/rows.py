"""A run as the lists, the graph and the timeline need it: a heading, and a short row for each task."""

import time
from collections.abc import Iterable
from functools import cache
from typing import Any

from chargehand.contracts.policies import HELP
from chargehand.contracts.values import Ref
from chargehand.core.jobs import item_of
from chargehand.core.ledger import spent
from chargehand.core.state import TaskState
from chargehand.store import Store
from chargehand.store.values import PREFIX
from chargehand.trace.spans import LAYERS, Span
from chargehand.trace.unmetered import unmetered_workers
from chargehand.web.standing import Command, Needs, needs_of, standing
from chargehand.web.texts import line, shown
from chargehand.web.watched import Watched

MOST_BARS = 200
"""For one task, and for the pauses of a run."""
_DUTIES = {
    "plan": "Split the goal into tasks",
    "review": "Look at the results, and decide what else is needed",
    "merge": "Merge results that are too long for one prompt",
    "answer": "Write the answer",
}
_WHOLE = ("run", "team", "fan", "attempt", "settled")


def heading(store: Store, run: Watched, command: Command) -> dict[str, Any]:
    state, trace = run.state, run.trace
    stands = standing(store, run.journal, run.once(_needs), command)
    now = _offset(run, max(trace.at, time.time()) if stands["live"] and state.status == "running" else trace.at)
    usage = spent(state.root)
    return stands | {
        "team": state.origin.name,
        "goal": shown(run.journal.values.get(state.root.packet)["objective"], 2000),
        "started": trace.spans[0].start,
        "now": now,
        "tasks": run.once(_count),
        "tokens": usage.tokens,
        "usd": usage.usd,
        "unmetered": unmetered_workers(state),
        "budget": state.root.budget or {},
        "pauses": [[_offset(run, each.start), each.seconds, each.name] for each in run.pauses[:MOST_BARS] if each.end],
    }


def rows(run: Watched, ids: Iterable[str]) -> list[dict[str, Any]]:
    """What is empty or zero is left out. Times are seconds of running, from the run's start."""

    @cache
    def objective(packet: Ref) -> str:
        return line(run.journal.values.get(packet)["objective"])

    tasks = (task for id in ids if (task := run.state.tasks[id]).role != "recalled")
    return [_row(run, task, _title(run, task) or objective(task.packet)) for task in tasks]


def _row(run: Watched, task: TaskState, title: str) -> dict[str, Any]:
    spans, usage = run.spans.get(task.id, []), spent(task)
    own = [span for span in spans if span.kind in _WHOLE and span.kind != "settled"]
    row = {
        "parent": task.parent,
        "kind": task.kind,
        "role": task.role,
        "layer": LAYERS[task.role],
        "worker": task.shown_worker if task.role == "work" and task.id else "supervisor",
        "status": task.status,
        "title": title,
        "attempts": task.attempts,
        "after": task.after or [*dict.fromkeys(part.task for part in task.parts if task.role == "merge")],
        "tokens": usage.tokens,
        "usd": usage.usd,
        "error": task.ended and task.failure and line(task.failure.message),
        "background": task.background,
        "trigger": task.link and task.link.kind,
        "source": task.link and task.link.source,
        "replaced_by": task.replaced_by,
        "absent": task.later and {task.status if task.ended else "pending": task.later},
        "bars": [_bar(run, span) for span in _drawn(spans)],
    }
    times = {"start": _offset(run, own[0].start)} if own else {}
    if own and own[-1].end is not None:
        times["end"] = _offset(run, own[-1].end)
    return {"id": task.id, **times} | {name: value for name, value in row.items() if value}


def _drawn(spans: list[Span]) -> list[Span]:
    if len(spans) <= MOST_BARS:
        return spans
    kept = sorted(spans, key=lambda span: (span.kind not in _WHOLE, span.end is not None, -span.seconds))[:MOST_BARS]
    return sorted(kept, key=lambda span: span.id)


def _bar(run: Watched, span: Span) -> list[object]:
    end = None if span.end is None else _offset(run, span.end)
    name = f"attempt {span.attempt}" if span.kind == "attempt" else line(span.name, 60)
    return [span.kind, _offset(run, span.ready), _offset(run, span.start), end, span.status, name]


def _title(run: Watched, task: TaskState) -> str:
    """Empty where its objective says it best."""
    if task.link is not None and task.link.kind != HELP:
        return f"On {task.link.kind}{f' of {task.link.source}' * bool(task.link.source)}"
    return _DUTIES.get(task.role) or _item(run, task)


def _item(run: Watched, task: TaskState) -> str:
    """A long item would cost a read of the store for each row."""
    item = item_of(run.state, task)[1] if task.index is not None else None
    if not isinstance(item, str) or item.startswith(PREFIX):
        return ""
    return line(run.journal.values.get(item) if item.startswith('"') else item)


def _offset(run: Watched, at: float) -> float:
    return round(run.trace.running(run.trace.spans[0].start, at), 4)


def _needs(run: Watched) -> Needs:
    return needs_of(run.state, run.journal)


def _count(run: Watched) -> int:
    return sum(task.role == "work" for task in run.state.tasks.values()) - 1 + run.state.later
