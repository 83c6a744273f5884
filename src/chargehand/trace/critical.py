"""The chain of tasks that decided how long a run took, as it happened and not as it was estimated."""

from chargehand.contracts.policies import ROOT
from chargehand.trace.spans import Span
from chargehand.trace.tracing import Trace


def critical_spans(trace: Trace) -> list[Span]:
    """Attempts and waits, each of which let the next start. In an open run it leads to the oldest under way."""
    under_way = next((span for span in trace.current.values() if span.kind == "attempt" and not span.unplanned), None)
    id = under_way.id if under_way else trace.causes.latest.get(ROOT)
    chain = []
    while id is not None:
        chain.append(trace.spans[id])
        id = chain[-1].after
    return chain[::-1]


def critical_path(trace: Trace) -> list[str]:
    """Task ids in order, with the supervisor's own. A team or a fan is there by those of its tasks that held it up."""
    return list(dict.fromkeys(span.task for span in critical_spans(trace) if span.kind == "attempt"))
