"""The diagnosis, and what each of the four layers did and got wrong."""

from typing import Any

from chargehand.trace.critical import critical_path
from chargehand.trace.diagnosis import bare_statements, diagnose
from chargehand.trace.figures import counted
from chargehand.trace.metrics import verdict_on
from chargehand.trace.spans import Span
from chargehand.web.watched import Watched


def diagnosis(run: Watched) -> dict[str, Any]:
    spans: dict[str, list[Span]] = {"planning": [], "worker": [], "tool": [], "synthesis": []}
    for span in run.trace.spans:
        if span.kind in ("attempt", "tool"):
            spans[span.layer].append(span)
    layers = {name: _layer(run, each) for name, each in spans.items()}
    if bare := [
        task.id
        for task in run.state.tasks.values()
        if task.leaf and task.role == "work" and task.outcome and task.outcome.unchecked
    ]:
        layers["worker"]["troubles"].append((f"{counted(len(bare), 'result')} without evidence", bare[0]))
    if spans["synthesis"] and (count := bare_statements(run.trace)):
        doubt = f"{counted(count, 'statement')} without evidence"
        layers["synthesis"]["troubles"].append((doubt, spans["synthesis"][-1].task))
    return {"findings": diagnose(run.trace), "critical": critical_path(run.trace), "layers": layers}


def _layer(run: Watched, spans: list[Span]) -> dict[str, Any]:
    """Each trouble is some words, and the first task that had it."""
    kinds = {
        ("failed attempt", ""): [
            each for each in spans if each.kind == "attempt" and verdict_on(each) in ("error", "failed_check")
        ],
        ("correction", " asked for"): [each for each in spans for _ in range(each.repairs)],
        ("failed call", ""): [each for each in spans if each.kind == "tool" and each.status == "failed"],
        ("refused call", ""): [each for each in spans if each.kind == "tool" and each.status == "refused"],
    }
    return {
        "count": len(spans),
        "running": sum(each.end is None for each in spans),
        "seconds": sum(run.trace.running(each.start, None) if each.end is None else each.seconds for each in spans),
        "tokens": sum(each.usage.tokens for each in spans if each.usage),
        "task": spans[-1].task if spans else None,
        "troubles": [(counted(len(some), noun) + more, some[0].task) for (noun, more), some in kinds.items() if some],
    }
