"""A trace as `show --trace` prints it: a tree in text, or a list as data."""

from collections.abc import Iterator
from typing import Any

import msgspec

from chargehand.cli.text import one_line, spend, table
from chargehand.trace.critical import critical_spans
from chargehand.trace.faults import told
from chargehand.trace.figures import duration
from chargehand.trace.spans import Span
from chargehand.trace.tracing import Trace

_DATA = ("id", "parent", "layer", "kind", "name", "task", "worker", "attempt", "start", "end", "status", "usage")


def span_data(trace: Trace) -> list[dict[str, Any]]:
    critical = {span.id for span in critical_spans(trace)}
    return [
        msgspec.to_builtins({name: getattr(span, name) for name in _DATA})
        | {"error": span.error and {"kind": span.error.kind, "message": told(trace, span)}}
        | {"process": span.process or None, "critical": span.id in critical}
        for span in trace.spans
    ]


def span_lines(trace: Trace) -> list[str]:
    critical = {span.id for span in critical_spans(trace)}
    rows = [
        (
            # `table` would squeeze plain spaces.
            f"{'· ' * depth}{one_line(_title(span), 70)}{' *' * (span.id in critical)}",
            span.layer,
            duration(span.start - trace.spans[0].start),
            "" if span.end is None else duration(span.end - span.start),
            "open" if span.end is None else span.status,
            one_line(", ".join(filter(None, _notes(trace, span))), 100),
        )
        for depth, span in _tree(trace)
    ]
    return table([("SPAN", "LAYER", "AT", "TOOK", "STATUS", "NOTES"), *rows])


def _tree(trace: Trace) -> Iterator[tuple[int, Span]]:
    children: dict[int | None, list[Span]] = {}
    for span in reversed(trace.spans):
        children.setdefault(span.parent, []).append(span)
    stack = [(0, span) for span in children[None]]
    while stack:
        depth, span = stack.pop()
        yield depth, span
        stack += ((depth + 1, each) for each in children.get(span.id, ()))


def _title(span: Span) -> str:
    if span.kind not in ("attempt", "team", "fan", "settled"):
        return span.kind if span.name == span.kind else f"{span.kind} {span.name}"
    again = f" #{span.attempt}" * (span.attempt > 1 and span.kind == "attempt")
    return f"{span.task} ({span.name}){again}" if span.role == "work" else f"{span.task}{again}"


def _notes(trace: Trace, span: Span) -> Iterator[str]:
    yield spend(span.usage)
    yield "from the record" * span.cached
    yield f"in a batch of {span.batch:,}" * (span.batch > 1)
    yield span.process and f"on {span.process}"
    yield span.by and f"by {span.by}"
    yield told(trace, span)
