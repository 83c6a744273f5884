"""Records a run's metrics on OpenTelemetry's instruments, span by span."""

from opentelemetry.metrics import Histogram, Meter

from chargehand.trace.build import Trace
from chargehand.trace.metrics import WorkerCounts, count_attempt, is_work, metrics_of
from chargehand.trace.otel.spans import Attributes, model_attributes
from chargehand.trace.spans import BILLED_KINDS, Span

_SECONDS = [0.01 * 2**power for power in range(14)]
_LONG_SECONDS = [0.01 * 2**power for power in range(18)]
_TOKENS = [4**power for power in range(14)]
_SHARES = [0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1]
_OF_RUNS: dict[str, tuple[str, list[float]]] = {
    "worker_calls_per_task": ("{call}", [1, 1.05, 1.1, 1.25, 1.5, 2, 3, 5]),
    "duplicate_delegations": ("{task}", [0, 1, 2, 5, 10, 100]),
    "planning_token_share": ("1", _SHARES),
    "retry_rate": ("1", _SHARES),
    "slowest_worker_wait_seconds": ("s", _LONG_SECONDS),
    "correction_rate": ("1", _SHARES),
    "seconds": ("s", _LONG_SECONDS),
}
_OF_ATTEMPTS = ("attempts", "successes", "retries", "errors", "failed_checks")


class Instruments:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, bounds: list[float]) -> Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)

        self._call_seconds = histogram("gen_ai.client.operation.duration", "s", _SECONDS)
        self._call_tokens = histogram("gen_ai.client.token.usage", "{token}", _TOKENS)
        self._of_runs = {name: histogram(f"chargehand.run.{name}", *shape) for name, shape in _OF_RUNS.items()}
        self._of_attempts = {name: meter.create_counter(f"chargehand.worker.{name}") for name in _OF_ATTEMPTS}
        self._latency = histogram("chargehand.worker.latency", "s", _LONG_SECONDS)
        self._queue_seconds = meter.create_counter("chargehand.worker.queue_seconds", "s")
        self._queue_depth = meter.create_gauge("chargehand.worker.queue_depth", "{task}")
        self._tokens = meter.create_counter("chargehand.worker.tokens", "{token}")
        self._usd = meter.create_counter("chargehand.worker.usd", "{USD}")

    def record(self, trace: Trace, span: Span) -> None:
        team: Attributes = {"chargehand.team": trace.state.origin.name}
        worker = team | {"chargehand.worker": span.worker}
        if is_work(span):
            self._attempt(trace, span, worker)
        elif span.kind in BILLED_KINDS and not span.cached:
            self._call(span, model_attributes(trace, span) | team | {"chargehand.layer": span.layer})
            if span.usage is not None and span.role == "work":
                self._tokens.add(span.usage.tokens, worker)
                if span.usage.usd is not None:
                    self._usd.add(span.usage.usd, worker)
        elif span is trace.last_run:
            metrics = metrics_of(trace)
            for name, histogram in self._of_runs.items():
                histogram.record(getattr(metrics, name), team | {"chargehand.status": span.status})
            for name, each in metrics.workers.items():
                self._queue_depth.set(each.queue_depth, team | {"chargehand.worker": name})

    def _attempt(self, trace: Trace, span: Span, labels: Attributes) -> None:
        count_attempt(trace, counts := WorkerCounts(), span)
        for name, counter in self._of_attempts.items():
            counter.add(getattr(counts, name), labels)
        self._queue_seconds.add(counts.queue_seconds, labels)
        for seconds in counts.latencies:
            self._latency.record(seconds, labels)

    def _call(self, span: Span, labels: Attributes) -> None:
        if span.kind == "model":
            self._call_seconds.record(span.seconds, labels | ({"error.type": span.error.kind} if span.error else {}))
        if span.usage is not None and span.usage.tokens:
            self._call_tokens.record(span.usage.input_tokens, labels | {"gen_ai.token.type": "input"})
            self._call_tokens.record(span.usage.output_tokens, labels | {"gen_ai.token.type": "output"})
