"""Where spans and metrics go: to the application's own providers if it has set any, and otherwise out by OTLP.

Records a run's metrics on OpenTelemetry's instruments, span by span.
"""

import logging
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.metadata import version

from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.metrics import Histogram, Meter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from chargehand.trace.build import Trace
from chargehand.trace.metrics import WorkerCounts, count_attempt, is_work, metrics_of
from chargehand.trace.otel.spans import Attributes, model_attributes
from chargehand.trace.spans import BILLED_KINDS, Span

SCOPE = "chargehand"
_listener = threading.local()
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


class SpanSink(SpanProcessor):
    def __init__(self) -> None:
        self._ended: list[ReadableSpan] = []
        self._exporter: SpanExporter | None = None
        provider = trace.get_tracer_provider()
        if not isinstance(provider, TracerProvider):
            self._exporter = OTLPSpanExporter()
            provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
            provider.add_span_processor(self)
        self._provider = provider
        self.tracer = provider.get_tracer(SCOPE, version(SCOPE))

    def on_end(self, span: ReadableSpan) -> None:
        self._ended.append(span)

    def deliver(self) -> bool:
        """Says whether the spans since the last call got through. An application's provider answers for its own."""
        if self._exporter is None:
            self._provider.force_flush()  # Its queue would drop most of a burst.
            return True
        batch, self._ended = self._ended, []
        return not batch or self._exporter.export(batch) is SpanExportResult.SUCCESS

    def close(self) -> None:
        if self._exporter is not None:
            self._exporter.shutdown()


class MetricSink:
    def __init__(self) -> None:
        self._own: MeterProvider | None = None
        provider = metrics.get_meter_provider()
        if os.environ.get("OTEL_METRICS_EXPORTER", "").strip().lower() != "none" and not _application_has_providers():
            settings = frozenset(each for each in os.environ.items() if each[0].startswith("OTEL_"))
            provider = self._own = _meter_provider(settings)
        self.meter = provider.get_meter(SCOPE, version(SCOPE))

    def deliver(self) -> None:
        """The SDK tells of a failure only in its log."""
        if self._own is not None:
            self._own.force_flush()


def _application_has_providers() -> bool:
    """One that has set up only traces has not said that any collector takes metrics."""
    return isinstance(metrics.get_meter_provider(), MeterProvider) or isinstance(
        trace.get_tracer_provider(), TracerProvider
    )


@lru_cache(maxsize=1)
def _meter_provider(settings: object) -> MeterProvider:
    """One for all the runs of a process, since its totals must never go down."""
    reader = PeriodicExportingMetricReader(OTLPMetricExporter(), export_interval_millis=math.inf)
    return MeterProvider([reader], _resource(), shutdown_on_exit=False)


def _resource() -> Resource:
    named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    return Resource.create({} if named else {SERVICE_NAME: SCOPE})


@contextmanager
def capture_exporter_logs(listen: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Takes over what the exporters log on this thread, which is a line for each try at each batch."""
    for exporter in (OTLPSpanExporter, OTLPMetricExporter):
        logging.getLogger(exporter.__module__).addFilter(_unheard)
    _listener.listen = listen
    try:
        yield
    finally:
        del _listener.listen


def _unheard(record: logging.LogRecord) -> bool:
    if (listen := getattr(_listener, "listen", None)) is None or record.levelno < logging.WARNING:
        return True
    listen(record)
    return False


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
