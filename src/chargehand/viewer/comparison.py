"""The data of the page that compares two runs."""

from collections.abc import Sequence
from typing import Any

from chargehand.trace.compare import RunSide, TaskSide, compare
from chargehand.trace.differences import Difference
from chargehand.viewer.cache import CachedRun
from chargehand.viewer.output import rendered
from chargehand.viewer.transcript import display_text

MOST_DIFFERENCES = 30


def comparison(a: CachedRun, b: CachedRun) -> dict[str, Any]:
    """Two runs side by side, cut to what a page shows."""
    found = compare(a.trace, b.trace)
    return {
        "a": _run(found.a),
        "b": _run(found.b),
        "divergence": found.parting,
        "setup": _differences([*found.goal, *found.team]),
        "patch": _differences(found.patch),
        "tasks": [
            {"a": _task(pair.a), "b": _task(pair.b), "differences": _differences(pair.differences)}
            for pair in found.tasks
        ],
    }


def _run(side: RunSide) -> dict[str, Any]:
    output = side.error.message if side.error and side.output in (None, {}) else side.output
    shown = None if output in (None, "", {}) else rendered(output, longest=8000)
    declined = side.error is not None and side.error.kind == "declined"
    return {"id": side.id, "status": side.status, "declined": declined, "output": shown, "metrics": side.metrics}


def _task(side: TaskSide | None) -> dict[str, Any] | None:
    if side is None:
        return None
    return {"id": side.id, "status": side.status, "seconds": side.seconds, "tokens": side.usage.tokens}


def _differences(found: Sequence[Difference]) -> list[list[str | None]]:
    cut = [
        [each.what, *(None if side is None else display_text(side, 2000) for side in (each.a, each.b))]
        for each in found[:MOST_DIFFERENCES]
    ]
    if len(found) > len(cut):
        cut.append([f"and {len(found) - len(cut):,} more", None, None])
    return cut
