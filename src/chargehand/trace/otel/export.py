"""Exports a trace's spans as they end, for a live run or a recorded one."""

import asyncio
import logging
import re
import shlex
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from copy import copy

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    get_current_span,
    set_span_in_context,
)

from chargehand.contracts.plans import digest
from chargehand.store import Journal, Store
from chargehand.store.redaction import Redactor
from chargehand.trace.build import Trace
from chargehand.trace.otel.metrics import Instruments
from chargehand.trace.otel.sinks import MetricSink, SpanSink, capture_exporter_logs
from chargehand.trace.otel.spans import MAX_TEXT_CHARS, describe_span, is_failed
from chargehand.trace.spans import Span

SEND_SECONDS = 1.0
METRICS_SECONDS = 10.0
RETRY_SECONDS = 10.0
FLUSH_SECONDS = 3.0
"""The longest that a run which is over waits for its last spans to be delivered."""
MOST_SPANS = 512
MOST_CHARACTERS = 2**20


@asynccontextmanager
async def export_live(store: Store, journal: Journal, *, content: bool) -> AsyncIterator[None]:
    """Sends the spans that end from now on. Earlier sessions of the run have sent their own."""
    exporter = _LiveExporter(store, journal, content, get_current_span().get_span_context())
    exporter.start()
    try:
        yield
    finally:
        exporter.run_over.set()
        deadline = time.monotonic() + FLUSH_SECONDS
        while exporter.is_alive() and not exporter.failing and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        if exporter.is_alive():
            exporter.warn(f"sending took more than {FLUSH_SECONDS:g} s")


class TraceExporter:
    """Sends a trace's spans and metrics, under ids that are the same whichever process sends them.

    The journal is the only buffer: a span that the collector does not take is built again at the next call.
    """

    def __init__(
        self,
        trace: Trace,
        *,
        content: bool,
        on_error: Callable[[str], None],
        after: int = 0,
        caller: SpanContext | None = None,
    ) -> None:
        """Spans that had ended by event `after` are left out. `on_error` is called for each try that fails."""
        self.sent = 0
        self._trace, self._content, self._after, self._on_error = trace, content, after, on_error
        self._links = [Link(caller)] if caller is not None and caller.is_valid else []
        self._delivered = self._counted = 0
        self._refused = False
        self._spans, self._metrics, self._ids = SpanSink(), MetricSink(), _Ids()
        self._instruments = Instruments(self._metrics.meter)
        # A copy, so that an application's tracer keeps its own ids, and still has its sampler and its exporters.
        self._tracer = copy(self._spans.tracer) if isinstance(self._spans.tracer, Tracer) else None
        if self._tracer is not None:
            self._tracer.id_generator = self._ids

    @property
    def trace_id(self) -> str:
        """Uses both the nonce and the run's id: a fork has its source's nonce, and two stores may share an id."""
        return digest(self._trace.state.nonce, self._trace.journal.id)

    def send_spans(self) -> bool:
        """Returns True if every span that has ended is delivered."""
        ended, tracer = self._trace.ended, self._tracer
        self._ids.trace_id = int(self.trace_id, 16)
        sampling = tracer.sampler.should_sample(Context(), self._ids.trace_id, "") if tracer else None
        if tracer is None or sampling is None or sampling.decision is not Decision.RECORD_AND_SAMPLE:
            return True
        while self._delivered < len(ended):
            index, count, size = self._delivered, 0, 0
            while index < len(ended) and count < MOST_SPANS and size < MOST_CHARACTERS:
                if ended[index].last_seq > self._after:
                    count, size = count + 1, size + self._emit(tracer, ended[index])
                index += 1
            with capture_exporter_logs(self._on_span_log):
                if count and not self._spans.deliver():
                    return False
            self._delivered, self.sent = index, self.sent + count
        return True

    def send_metrics(self) -> bool:
        """Returns False if the collector refused the metrics."""
        new = [span for span in self._trace.ended[self._counted :] if span.last_seq > self._after]
        self._counted = len(self._trace.ended)
        for span in new:
            self._instruments.record(self._trace, span)
        if new or self._refused:
            self._refused = False
            with capture_exporter_logs(self._on_metrics_log):
                self._metrics.deliver()
        return not self._refused

    def close(self) -> None:
        self._spans.close()

    def _emit(self, tracer: Tracer, span: Span) -> int:
        """Hands one span to the SDK, and returns its rough size in characters."""
        assert span.end is not None
        name, attributes = describe_span(self._trace, span, content=self._content)
        context = Context()
        if span.parent is not None:
            flags = TraceFlags(TraceFlags.SAMPLED)
            parent = SpanContext(self._ids.trace_id, self._span_id(self._trace.spans[span.parent]), False, flags)
            context = set_span_in_context(NonRecordingSpan(parent), context)
        self._ids.span_id = self._span_id(span)
        kind = SpanKind.CLIENT if span.kind == "model" else SpanKind.INTERNAL
        links = self._links if span.kind == "run" else ()
        made = tracer.start_span(name, context, kind, attributes, links, round(span.start * 1e6) * 1000)
        if is_failed(span):
            # An error may repeat what a document or a model said.
            made.set_status(
                StatusCode.ERROR, span.error.message[:MAX_TEXT_CHARS] if span.error and self._content else None
            )
        made.end(round(span.end * 1e6) * 1000)
        return sum(len(each) for each in attributes.values() if isinstance(each, str))

    def _span_id(self, span: Span) -> int:
        return int(digest(self._ids.trace_id, span.first_seq, span.kind, span.task)[:16], 16)

    def _on_span_log(self, record: logging.LogRecord) -> None:
        self._on_error(_cause(record))

    def _on_metrics_log(self, record: logging.LogRecord) -> None:
        self._refused |= record.levelno >= logging.ERROR
        self._on_error(f"{_cause(record)}, for metrics, which OTEL_METRICS_EXPORTER=none turns off")


class _LiveExporter(threading.Thread):
    """Follows a live run's journal on a thread of its own, so that no collector can hold the run up."""

    def __init__(self, store: Store, journal: Journal, content: bool, caller: SpanContext) -> None:
        super().__init__(name="chargehand-otel", daemon=True)
        self.run_over = threading.Event()
        self.failing = False
        """True if a try in the current round has failed, so that the round is not worth waiting for."""
        self._location, self._journal, self._after = store.location, journal, journal.seq
        self._content, self._caller = content, caller
        self._warned = threading.Lock()

    def run(self) -> None:
        try:
            # A new run is not in the store until its first commit.
            while not self._journal.run and not self.run_over.wait(SEND_SECONDS / 10):
                pass
            if self._journal.run:
                with Store(self._location) as store:
                    self._follow(Trace(store.open(self._journal.id)))
        except Exception as error:  # Whatever it is, such as a mistyped OTEL_ setting, it is no reason to stop a run.
            self.warn(str(error).removesuffix("."))

    def _follow(self, trace: Trace) -> None:
        sender = TraceExporter(trace, content=self._content, after=self._after, caller=self._caller, on_error=self.warn)
        last, delivered, due = False, True, time.monotonic() + METRICS_SECONDS
        try:
            while not last:
                self.failing = False
                last = self.run_over.wait(SEND_SECONDS if delivered else RETRY_SECONDS)
                trace.advance()
                delivered = sender.send_spans()
                if delivered and (last or time.monotonic() >= due):
                    sender.send_metrics()
                    due = time.monotonic() + METRICS_SECONDS
        finally:
            sender.close()

    def warn(self, cause: str) -> None:
        if self._warned.acquire(blocking=False):
            again = shlex.join(["chargehand", "export", self._journal.id, "--otel"])
            message = "OpenTelemetry may not get all of this run: %s. The run is not affected, and `%s` sends it again."
            logging.getLogger("chargehand").warning(message, cause, again)
        self.failing = True


class _Ids(IdGenerator):
    """Hands the SDK the ids that were worked out for the next span."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


def _cause(record: logging.LogRecord) -> str:
    """The few words that matter in what an exporter logs, which may be a whole chain of exceptions."""
    message = record.getMessage()
    if found := re.search(
        r"Errno -?\d+\] ([\w ]+)|(timed out)|code: (\d+, reason: .*)|error ([\w ]+) encount", message
    ):
        message = next(filter(None, found.groups())).replace(", reason:", "")
    return Redactor()(message)[:200].strip().removesuffix(".")
