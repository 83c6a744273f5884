"""Where spans and metrics go: to the application's own providers if it has set any, and otherwise out by OTLP."""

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
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

SCOPE = "chargehand"
_listener = threading.local()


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
        """Returns True if the spans since the last call were delivered. An application's provider always counts."""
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
        """Returns nothing, because the SDK reports a failure only in its log."""
        if self._own is not None:
            self._own.force_flush()


@contextmanager
def capture_exporter_logs(listen: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Takes over what the exporters log on this thread, which is a line for each try at each batch."""
    for exporter in (OTLPSpanExporter, OTLPMetricExporter):
        logging.getLogger(exporter.__module__).addFilter(_divert_log)
    _listener.listen = listen
    try:
        yield
    finally:
        del _listener.listen


def _application_has_providers() -> bool:
    """An application that has set up only traces counts too: it has not said that a collector takes metrics."""
    return isinstance(metrics.get_meter_provider(), MeterProvider) or isinstance(
        trace.get_tracer_provider(), TracerProvider
    )


@lru_cache(maxsize=1)
def _meter_provider(settings: object) -> MeterProvider:
    """One provider serves all the runs of a process, since its totals must never go down. `settings` keys the cache."""
    reader = PeriodicExportingMetricReader(OTLPMetricExporter(), export_interval_millis=math.inf)
    return MeterProvider([reader], _resource(), shutdown_on_exit=False)


def _resource() -> Resource:
    named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    return Resource.create({} if named else {SERVICE_NAME: SCOPE})


def _divert_log(record: logging.LogRecord) -> bool:
    if (listen := getattr(_listener, "listen", None)) is None or record.levelno < logging.WARNING:
        return True
    listen(record)
    return False
