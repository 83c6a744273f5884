"""All that one task said and was told, attempt by attempt, as the journal has it."""

from collections.abc import Iterator

from chargehand.contracts import events as e
from chargehand.contracts.messages import Message
from chargehand.store import Journal
from chargehand.store.values import encode


def transcript(journal: Journal, task: str) -> Iterator[tuple[str, str]]:
    """Pairs of a speaker and their words."""
    for _, _, event in journal.records():
        if isinstance(event, e.TaskEvent) and event.task == task:
            yield from _lines(journal, event)


def _lines(journal: Journal, event: e.TaskEvent) -> Iterator[tuple[str, str]]:
    values = journal.values
    match event:
        case e.AttemptStarted():
            yield "attempt", "started"
        case e.Briefed(entries=entries) | e.ModelReplied(entries=entries):
            for message in (values.typed(entry.message, Message) for entry in entries if entry.message):
                calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
                yield message.role, "\n".join([message.content, *calls]).strip()
            if isinstance(event, e.Briefed):
                yield from (("lookup", f"{use.tool}({values.raw(use.arguments).decode()})") for use in event.uses)
        case e.ModelTold(text=text):
            yield "user", text
        case e.ToolReturned(result=result):
            yield "tool", values.typed(result, Message).content
        case e.ToolAnswered(text=text, result=earlier):
            yield "tool", text + (values.typed(earlier, Message).content if earlier else "")
        case e.Checked(ruling=ruling, reason=reason, outcome=rewritten, detail=detail) if reason or rewritten:
            yield "check", f"{reason}\n{detail}".strip() or f"{ruling}, as rewritten by a guardrail"
        case e.Verifying():
            yield "check", "the verifier's transcript follows"
        case e.Compacted(entries=aside):
            yield "check", f"results set aside to make room: {len(aside)}"
        case e.FunctionReturned(outcome=outcome):
            yield "output", encode(values.get(outcome.output))
        case e.CallFailed(failure=failure, traceback=traceback):
            yield "error", values.get(traceback) or failure.message
        case e.AttemptFailed(failure=failure, rung=rung):
            yield "attempt", f"failed, next is {rung}: {failure.message}"
        case e.TaskEnded(status=status, failure=cause):
            yield "task", f"{status}: {cause.message}" if cause else status
