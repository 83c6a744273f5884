"""A span's name and attributes, by OpenTelemetry's conventions for GenAI."""

from typing import Any

from chargehand.contracts.commands import TranscriptEntry
from chargehand.contracts.messages import Message
from chargehand.contracts.plans import Bundle, Ref, Value
from chargehand.store import BlobStore
from chargehand.store.blobs import encode
from chargehand.trace.build import Trace
from chargehand.trace.spans import BILLED_KINDS, Span
from chargehand.trace.unmetered import unmetered_workers

Attributes = dict[str, str | int | float | bool]

MAX_TEXT_CHARS = 16_000
"""The limit for one message, argument list or output. Collectors refuse a request of more than a few megabytes."""
LONGEST_NAME = 200
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_FINISHES = {"truncated": "length", "refusal": "content_filter"}


def describe_span(trace: Trace, span: Span, *, content: bool) -> tuple[str, Attributes]:
    """The name and attributes of a span. Prompts, arguments and outputs are included only with `content`."""
    name, attributes = _operation(trace, span)
    ours = {
        "run": trace.journal.id,
        "team": trace.state.origin.name,
        "layer": span.layer,
        "kind": span.kind,
        "status": span.status,
        "task": span.task,
        "worker": span.worker,
        "attempt": span.attempt,
        "seq": span.first_seq,
        "queue_seconds": trace.running(span.ready, span.start),
        "tokens": span.usage and span.usage.tokens,
        "usd": span.usage and span.usage.usd,
        "unmetered": span.kind == "run" and ",".join(unmetered_workers(trace.state)),
        "process": span.process,
        "next": span.recovery,
        "repairs": span.repairs,
        "cached": span.cached,
        "batch": span.batch,
    }
    attributes |= {
        f"chargehand.{key}": value for key, value in ours.items() if isinstance(value, str | int | float) and value
    }
    if is_failed(span):
        attributes["error.type"] = span.error.kind if span.error else span.status
    return name, attributes | _content(trace.values, span) if content else attributes


def is_failed(span: Span) -> bool:
    return span.status in ("failed", "partial") or (span.status == "refused" and span.kind != "wait")


def model_attributes(trace: Trace, span: Span) -> Attributes:
    """The attributes that the spans and the metrics of model calls share."""
    profile = trace.state.policy.models.get(span.name)
    prefix, named, model = span.name.partition(":")
    provider = profile.provider if profile else prefix if named else "unknown"
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model if named and prefix.startswith(provider) else span.name,
    }


def _operation(trace: Trace, span: Span) -> tuple[str, Attributes]:
    # A model may have made up the name of a tool.
    name = span.name[:LONGEST_NAME]
    attributes: Attributes = {"gen_ai.conversation.id": trace.journal.id}
    if span.kind in ("run", "team"):
        operation, attributes["gen_ai.workflow.name"] = "invoke_workflow", name
    elif span.kind == "attempt":
        name = name if span.role == "work" else f"supervisor.{name}"
        operation, attributes["gen_ai.agent.name"] = "invoke_agent", name
    elif span.kind == "tool":
        operation = "execute_tool"
        attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.call.id": span.key, "gen_ai.tool.type": "function"}
    elif span.kind in BILLED_KINDS:
        attributes |= model_attributes(trace, span)
        operation, name = "chat", str(attributes["gen_ai.request.model"])
        # Only here, since a backend adds these up over the whole trace.
        if span.usage is not None:
            attributes["gen_ai.usage.input_tokens"] = span.usage.input_tokens
            attributes["gen_ai.usage.output_tokens"] = span.usage.output_tokens
    else:
        return span.kind if name == span.kind else f"{span.kind} {name}", {}
    return f"{operation} {name}", attributes | {"gen_ai.operation.name": operation}


def _content(values: BlobStore, span: Span) -> Attributes:
    found: dict[str, Any] = {"chargehand.by": span.by}
    if span.kind == "model":
        found["gen_ai.input.messages"] = encode([_sent(values, entry) for entry in span.prompt])
        if isinstance(span.output, Bundle):
            replies = (_read(values, ref) for ref in span.output.values if isinstance(ref, str))
            found["gen_ai.output.messages"] = encode(
                [_reply(each, span) for each in replies if each.role == "assistant"]
            )
    elif span.kind == "tool":
        found["gen_ai.tool.call.arguments"] = _json(values, span.input)
        found["gen_ai.tool.call.result"] = isinstance(span.output, str) and _cut(_read(values, span.output).content)
    else:
        # The output of a fan, or of a team with no model, is only those of its tasks again.
        output = None if isinstance(span.output, Bundle) else span.output
        found |= {"chargehand.input": _json(values, span.input), "chargehand.output": _json(values, output)}
    return {key: value for key, value in found.items() if value}


def _read(values: BlobStore, ref: Ref) -> Message:
    return values.typed(ref, Message)


def _sent(values: BlobStore, entry: TranscriptEntry) -> dict[str, Any]:
    message = _read(values, entry.message) if entry.message and not entry.aside else Message("user")
    text = _cut(entry.text + message.content) or ("[set aside]" if entry.aside else "")
    if entry.tool:
        return {"role": "tool", "parts": [{"type": "tool_call_response", "id": entry.call_id, "response": text}]}
    return {"role": message.role, "parts": _parts(text, message)}


def _reply(message: Message, span: Span) -> dict[str, Any]:
    finish = "tool_call" if message.tool_calls else _FINISHES.get(span.error.kind if span.error else "", "stop")
    return {"role": message.role, "parts": _parts(_cut(message.content), message), "finish_reason": finish}


def _parts(text: str, message: Message) -> list[dict[str, str]]:
    calls = [
        {"type": "tool_call", "id": each.id, "name": each.name, "arguments": _cut(each.arguments)}
        for each in message.tool_calls
    ]
    return [{"type": "text", "content": text}, *calls] if text else calls


def _json(values: BlobStore, value: Value) -> str:
    return "" if value is None else _cut(encode(values.get(value)))


def _cut(text: str) -> str:
    return text if len(text) <= MAX_TEXT_CHARS else f"{text[:MAX_TEXT_CHARS]}[{len(text) - MAX_TEXT_CHARS:,} more]"
