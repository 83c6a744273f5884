"""The data of a run's diagnosis: the findings, the critical path, and what each of the four layers got wrong."""

from typing import Any

from chargehand.core.state import State, TaskState
from chargehand.text.format import pluralize
from chargehand.trace.delays import critical_path
from chargehand.trace.diagnosis import (
    answer_problems,
    diagnose,
    first_failure,
    is_failed_call,
    is_refused_call,
    visible_error,
)
from chargehand.trace.metrics import verdict_on
from chargehand.trace.spans import Span
from chargehand.viewer.cache import CachedRun
from chargehand.viewer.transcript import one_line

MOST_INCIDENTS = 2000
"""The most that are listed for one layer. Its problems count them all."""
_CAUSE_CHARS = 100


def diagnosis(run: CachedRun) -> dict[str, Any]:
    spans: dict[str, list[Span]] = {"planning": [], "worker": [], "tool": [], "synthesis": []}
    for span in run.trace.spans:
        if span.kind in ("attempt", "tool"):
            spans[span.layer].append(span)
    layers = {name: _layer(run, each) for name, each in spans.items()}
    if (fault := first_failure(run.trace)) and (span := fault[1]).layer in layers:
        _add_fault(run, layers[span.layer], span)
    if ids := [task.id for task in run.state.tasks.values() if _lacks_evidence(run.state, task)]:
        incidents = [_incident(id, "no evidence", "A model said it with no quote.") for id in ids]
        _add(layers["worker"], f"{pluralize(len(ids), 'result')} without evidence", incidents)
    for problem in answer_problems(run.trace):
        _add(layers["synthesis"], problem.summary, [_incident(problem.task, "no evidence", problem.message)])
    for layer in layers.values():
        layer |= {"incidents": layer["incidents"][:MOST_INCIDENTS], "incident_count": len(layer["incidents"])}
    return {
        "findings": diagnose(run.trace),
        "fault_step": fault and fault[1].first_seq,
        "critical": critical_path(run.trace),
        "layers": layers,
    }


def _lacks_evidence(state: State, task: TaskState) -> bool:
    """Whether a worker's model gave no evidence, though it had a tool or an earlier task's quotes to draw on."""
    outcome = task.outcome
    # A function's result is also unchecked if its input was, but the fault is the model's.
    if not (task.leaf and task.role == "work" and outcome and outcome.unchecked and outcome.said):
        return False
    given = (state.current_task(id).outcome for each in state.self_and_ancestors(task) for id in each.after)
    return task.kind != "model" or bool(state.worker(task).tools) or any(each and each.evidence for each in given)


def _layer(run: CachedRun, spans: list[Span]) -> dict[str, Any]:
    """One layer's figures. Each problem is a phrase and the first task that had it. `incidents` lists every case."""
    layer: dict[str, Any] = {
        "count": len(spans),
        "running": sum(each.end is None for each in spans),
        "seconds": sum(run.trace.running(each.start, None) if each.end is None else each.seconds for each in spans),
        "tokens": sum(each.usage.tokens for each in spans if each.usage),
        "task": spans[-1].task if spans else None,
        "problems": [],
        "incidents": [],
    }
    kinds = {
        ("failed attempt", ""): [
            each for each in spans if each.kind == "attempt" and verdict_on(each) in ("error", "failed_check")
        ],
        ("correction", " asked for"): [each for each in spans for _ in range(each.repairs)],
        ("failed call", ""): list(filter(is_failed_call, spans)),
        ("refused call", ""): list(filter(is_refused_call, spans)),
    }
    for (noun, more), some in kinds.items():
        if some:
            _add(layer, pluralize(len(some), noun) + more, [_span_incident(run, noun, each) for each in some])
    return layer


def _add_fault(run: CachedRun, layer: dict[str, Any], span: Span) -> None:
    """A fault need not be an attempt's or a call's, as when a patch fails its check or a loop runs out of rounds."""
    if all(each["task"] != span.task for each in layer["incidents"]):
        incident = _span_incident(run, "failed", span)
        layer["problems"].insert(0, (one_line(incident["message"], _CAUSE_CHARS).removesuffix("."), span.task))
        layer["incidents"].insert(0, incident)


def _add(layer: dict[str, Any], phrase: str, incidents: list[dict[str, Any]]) -> None:
    layer["problems"].append((phrase, incidents[0]["task"]))
    layer["incidents"] += incidents


def _span_incident(run: CachedRun, kind: str, span: Span) -> dict[str, Any]:
    cause = "A reply was sent back to be corrected." if kind == "correction" else visible_error(run.trace, span)
    return _incident(span.task, kind, f"{span.name}: {cause}" if span.kind == "tool" else cause, span.first_seq)


def _incident(task: str, kind: str, message: str, step: int | None = None) -> dict[str, Any]:
    return {"task": task, "kind": kind, "message": one_line(message), "step": step}
