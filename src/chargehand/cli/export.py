"""The subcommand `export`, which prints a run's events for an audit, or sends its trace to OpenTelemetry."""

from argparse import Namespace
from itertools import islice

from chargehand.cli.output import Streams
from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.store import Journal, Store
from chargehand.team.runs import StoredRun
from chargehand.text.format import pluralize
from chargehand.text.terminal import as_json
from chargehand.trace.build import trace_of
from chargehand.trace.export import audit
from chargehand.trace.otel import setting_of

LINES_PER_WRITE = 200


def export(args: Namespace, streams: Streams) -> int:
    stored = StoredRun(args.store)
    setting = setting_of(args.otel or False)
    with Store(stored.location) as store:
        journal = store.open(args.id)
        if setting:
            return _send(journal, streams, content=setting == "content")
        _print(journal, streams)
        if controls := journal.inbox():
            wait = f"Left out: what is in the run's inbox ({len(controls):,}), which it has not acted on yet."
            streams.print_stderr(wait, f"Next: {stored.command('resume', args.id)}")
    return 0


def _print(journal: Journal, streams: Streams) -> None:
    lines = (f"{as_json(each, ascii=not streams.out.unicode)}\n" for each in audit(journal))
    try:
        while text := "".join(islice(lines, LINES_PER_WRITE)):
            streams.out.write(text)
    except BrokenPipeError:
        pass  # as with `| head`, so the rest need not be read
    except OSError as error:
        raise ChargehandError(f"Can't write to stdout: {error.strerror}.") from None


def _send(journal: Journal, streams: Streams, *, content: bool) -> int:
    from chargehand.trace.otel.export import TraceExporter

    trace, causes = trace_of(journal), list[str]()
    try:
        sender = TraceExporter(trace, content=content, on_error=causes.append)
    except (ValueError, OSError, RuntimeError) as error:
        raise ConfigError(f"An OTEL_ variable can't be used: {error}") from None
    if not sender.send_spans():
        cause = causes[0] if causes else "no reason given"
        advice = "Check OTEL_EXPORTER_OTLP_ENDPOINT, which must take OTLP over HTTP, usually on port 4318."
        streams.print_stderr(
            f"error: The collector took {sender.sent:,} of {len(trace.ended):,} spans: {cause}. {advice}"
        )
        return 1
    notes = [f"Sent {pluralize(sender.sent, 'span')}, as trace {sender.trace_id}."]
    if trace.ended and not sender.sent:
        notes.append("OTEL_SDK_DISABLED or OTEL_TRACES_SAMPLER leaves this run out.")
    if unsent := len(trace.spans) - len(trace.ended):
        notes.append(f"The run has not ended, which leaves {pluralize(unsent, 'span')} to be sent when it does.")
    causes.clear()
    if not sender.send_metrics():
        streams.print_stderr(*notes, f"error: The collector gave {causes[0]}.")
        return 1
    streams.print_stderr(*notes)
    return 0
