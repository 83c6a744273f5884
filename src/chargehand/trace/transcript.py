"""All that one task said and was told, attempt by attempt, as the journal has it."""

from collections.abc import Iterator, Sequence

from chargehand.contracts import events as e
from chargehand.contracts.commands import TranscriptEntry
from chargehand.contracts.messages import Message
from chargehand.contracts.plans import Ref
from chargehand.store import BlobStore, Journal
from chargehand.store.blobs import encode


def transcript(journal: Journal, task: str) -> Iterator[tuple[str, str]]:
    """Pairs of a speaker and their words."""
    requests = set()
    for _, _, event in journal.records():
        if isinstance(event, e.RequestOpened) and event.task == task:
            requests.add(event.request)
        if (isinstance(event, e.TaskEvent) and event.task == task) or (
            isinstance(event, e.RequestAnswered) and event.request in requests
        ):
            yield from _lines(journal.values, event)


def messages_in(values: BlobStore, entries: Sequence[TranscriptEntry]) -> list[Message]:
    return [values.typed(entry.message, Message) for entry in entries if entry.message]


def content_of(values: BlobStore, message: Ref | None) -> str:
    return values.typed(message, Message).content if message else ""


def describe_event(event: e.Event) -> str:
    """Words for what happened to a task outside its conversation. Empty for any other event."""
    match event:
        case e.TaskRouted(worker=worker, reason=reason):
            return f"Routed to {worker}: {reason}"
        case e.RequestOpened(request=request, message=message):
            return f"Asked a person ({request}): {message}"
        case e.RequestAnswered(request=request, approved=approved, given=given, by=by, note=note):
            verb = "Answered" if given else "Approved" if approved else "Denied"
            return f"{verb} {request}{f', by {by}' if by else ''}{f': {note}' if note else '.'}"
        case e.HelperAdded(helper=helper):
            return f"Asked for help, which is task {helper}."
        case e.HelpRefused(failure=cause):
            return f"Help was refused: {cause.message}"
        case e.VerificationStarted():
            return "The verifier judges the draft. Its transcript follows."
        case e.OutcomeJudged(failure=cause):
            return f"Sent back: {cause.message}" if cause else "The verifier accepted it."
        case e.TranscriptCompacted(entries=aside):
            return f"Results set aside to make room: {len(aside)}."
    return ""


def _lines(values: BlobStore, event: e.Event) -> Iterator[tuple[str, str]]:
    match event:
        case e.AttemptStarted():
            yield "attempt", "started"
        case e.PromptBuilt(entries=entries) | e.ModelReplied(entries=entries):
            for message in messages_in(values, entries):
                calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
                yield message.role, "\n".join([message.content, *calls]).strip()
            if isinstance(event, e.PromptBuilt):
                yield from (("lookup", f"{use.tool}({values.raw(use.arguments).decode()})") for use in event.uses)
        case e.MessageInjected(text=text):
            yield "user", text
        case e.ToolReturned(result=result):
            yield "tool", content_of(values, result)
        case e.ToolAnswered(text=text, result=earlier):
            yield "tool", text + content_of(values, earlier)
        case e.GuardrailsChecked(ruling=ruling, reason=reason, outcome=rewritten, detail=detail) if reason or rewritten:
            yield "check", f"{reason}\n{detail}".strip() or f"{ruling}, as rewritten by a guardrail"
        case e.VerificationStarted() | e.TranscriptCompacted():
            yield "check", describe_event(event)
        case e.ToolEdited(arguments=arguments):
            yield "note", f"The arguments were changed to {encode(values.get(arguments))}"
        case e.FunctionReturned(outcome=outcome):
            yield "output", encode(values.get(outcome.output))
        case e.CallFailed(failure=failure, traceback=traceback):
            yield "error", values.get(traceback) or failure.message
        case e.AttemptFailed(failure=failure, rung=rung):
            yield "attempt", f"failed, next is {rung}: {failure.message}"
        case e.TaskEnded(status=status, failure=cause):
            yield "task", f"{status}: {cause.message}" if cause else status
        case _ if note := describe_event(event):
            yield "note", note
