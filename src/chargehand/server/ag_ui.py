"""The service as an AG-UI agent. Sub-tasks are steps and subagents, and requests to people are interrupts."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

import msgspec
from ag_ui import core as ui
from fastapi import APIRouter, Response

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.contracts.ids import parent_id
from chargehand.contracts.messages import Usage
from chargehand.contracts.results import Update, Waiting
from chargehand.server.bodies import Answer, Approval, Body, Note, Submission, parse_body
from chargehand.server.errors import NotFound, StateConflict
from chargehand.server.feed import START, FeedCursor
from chargehand.server.http import CallersService, event_stream
from chargehand.server.service import QUESTIONS, Decision, ServedRun, Service
from chargehand.server.turns import ChatMessage, conclude, decode_image, output_text, read_chat, shortfall
from chargehand.store.blobs import encode

BY = "ag-ui"
PATH = "/ag-ui"
MAX_ID_CHARS = 255
_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "note": {"type": "string"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}


def routes() -> APIRouter:
    router = APIRouter()

    @router.post(PATH)
    async def run_agent(service: CallersService, given: ui.RunAgentInput) -> Response:
        if not all(0 < len(each) <= MAX_ID_CHARS and each.isprintable() for each in (given.thread_id, given.run_id)):
            raise ConfigError(f"A threadId and a runId have 1 to {MAX_ID_CHARS} printable characters.")
        if given.resume:
            paused = await _resume(service, given.thread_id, given.resume)
            return event_stream(_events(service, given, paused.row.id, paused))
        goal, chat = read_chat(list(_messages(given)))
        props = given.forwarded_props if isinstance(given.forwarded_props, dict) else {}
        body = parse_body(Submission, {"goal": goal} | {key: props.get(key) for key in ("inputs", "budget", "user")})
        id, _ = await service.submit(body, f"{BY} {given.thread_id!r} {given.run_id}", given.thread_id, chat)
        return event_stream(_events(service, given, id, None))

    return router


def _messages(given: ui.RunAgentInput) -> Iterator[ChatMessage]:
    yield from (ChatMessage("system", f"{each.description}: {each.value}") for each in given.context or ())
    for message in given.messages:
        if isinstance(message, ui.UserMessage) and isinstance(parts := message.content, list):
            text = "\n".join(part.text for part in parts if isinstance(part, ui.TextPart))
            yield ChatMessage("user", text, [_image(part) for part in parts if not isinstance(part, ui.TextPart)])
        elif message.role in ("user", "assistant", "system", "developer") and isinstance(message.content, str):
            yield ChatMessage(message.role, message.content)


def _image(part: object) -> bytes:
    if not isinstance(part, ui.ImagePart):
        raise ConfigError("A message can have text and image parts, and no others.")
    return decode_image(f"{'data:;base64,' if isinstance(part.source, ui.DataSource) else ''}{part.source.value}")


class _Ruling(Body):
    approved: bool
    note: str = ""
    editedArgs: dict[str, Any] | None = None
    forRun: bool = False


async def _resume(service: Service, thread: str, entries: list[ui.ResumeEntry]) -> ServedRun:
    """Answers a run's requests, or none if any entry is wrong. Returns the run as it was before."""
    run = await service.show(entries[0].interrupt_id.partition(".")[0])
    if run.row.context != thread:
        raise NotFound(f"The thread {thread!r} has no run {run.row.id}.")
    open_ = {_interrupt_id(run.row.id, each): each for each in run.requests}
    answers = []
    for entry in entries:
        if (request := open_.pop(entry.interrupt_id, None)) is None:
            raise StateConflict(f"The interrupt {entry.interrupt_id[:80]!r} is not open.")
        answers.append((request.id, *_decision(request, entry)))
    for answer in answers:
        await service.respond(run.row.id, *answer, by=BY)
    return run


def _decision(request: Waiting, entry: ui.ResumeEntry) -> tuple[Decision, Note]:
    if entry.status == "cancelled":
        return "deny", Note(note="")
    if request.kind in QUESTIONS:
        return "answer", parse_body(Answer, {"value": entry.payload})
    if not isinstance(entry.payload, dict):
        raise ConfigError(
            f'The payload for {entry.interrupt_id} must be {{"approved": true}} or {{"approved": false}}.'
        )
    ruling = parse_body(_Ruling, entry.payload)
    if not ruling.approved:
        return "deny", parse_body(Note, {"note": ruling.note})
    if ruling.editedArgs is not None:
        return "answer", parse_body(Answer, {"value": ruling.editedArgs, "note": ruling.note})
    return "approve", parse_body(Approval, {"note": ruling.note, "for_run": ruling.forRun})


def _interrupt_id(run: str, request: Waiting) -> str:
    return f"{run}.{request.id}"


async def _events(
    service: Service, given: ui.RunAgentInput, id: str, paused: ServedRun | None
) -> AsyncIterator[dict[str, str]]:
    """The events of a new run, or of one that was `paused`. A caller that leaves cancels a new run."""

    def data(event: ui.BaseEvent) -> dict[str, str]:
        return {"data": event.model_dump_json(by_alias=True)}

    translator = _Translator(given, id, paused)
    after = FeedCursor(paused.row.seq + 1, 0) if paused else START
    try:
        yield data(translator.started())
        async with aclosing(service.follow(id, after, past_waits=False)) as updates:
            async for _, update in updates:
                for event in translator.translate(update):
                    yield data(event)
        run, failure = await conclude(service, id, by=BY)
    except ChargehandError as error:
        yield data(ui.RunErrorEvent(message=f"{error} The run is {id}.", code="unavailable"))
        return
    except (asyncio.CancelledError, GeneratorExit):
        if paused is None:
            service.abandon(id, by=BY)
        raise
    for event in translator.close(run, "" if failure or run.requests else output_text(run) + shortfall(run)):
        yield data(event)
    if failure and failure.code != "run_cancelled":
        yield data(ui.RunErrorEvent(message=failure.message, code=failure.code, usage=translator.usage(run)))
    elif run.ended and run.status not in ("succeeded", "cancelled"):
        code = "declined" if run.result.declined else f"run_{run.status}"
        yield data(ui.RunErrorEvent(message=run.summary(), code=code, usage=translator.usage(run)))
    else:
        yield data(translator.finished(run))


class _Translator:
    """Turns updates into events, and closes every message, step and subagent that it opens."""

    def __init__(self, given: ui.RunAgentInput, id: str, paused: ServedRun | None) -> None:
        self._given, self._id, self._spent = given, id, paused.result.usage if paused else Usage()
        self._objectives: dict[str, str] = {}
        self._open: dict[str, str] = {}
        """The id of the subagent of each task that is under way."""
        self._starts: dict[str, int] = {}
        self._message: str | None = None
        self._sent: list[str] = []
        # A client from before 1.0 states no version, and fails on an event that it does not know.
        self._subagents = given.protocol_version is not None

    def started(self) -> ui.BaseEvent:
        version = ui.PROTOCOL_VERSION if self._subagents else None
        return ui.RunStartedEvent(thread_id=self._given.thread_id, run_id=self._given.run_id, protocol_version=version)

    def translate(self, update: Update) -> Iterator[ui.BaseEvent]:
        task = update.task or ""
        match update.kind:
            case "answer.delta":
                yield from self._write(update.text)
            case "answer.reset":
                yield from self._withdraw()
            case "task.added":
                self._objectives[task] = update.message
            case "task.started" if task not in self._open:
                yield from self._start(task, update.worker or task)
            case "task.succeeded" | "task.failed" | "task.cancelled" | "task.skipped" if task in self._open:
                yield from self._end(task, update.kind.removeprefix("task."), update.message)

    def close(self, run: ServedRun, reply: str) -> Iterator[ui.BaseEvent]:
        """Completes the message as `reply`, and ends the tasks that are still open."""
        if not reply.startswith("".join(self._sent)):
            yield from self._withdraw()
        yield from self._write(reply.removeprefix("".join(self._sent)))
        if self._message:
            yield ui.TextMessageEndEvent(message_id=self._message)
        for task in reversed(list(self._open)):
            yield from self._end(task, "cancelled" if run.ended else "waiting", "")

    def finished(self, run: ServedRun) -> ui.BaseEvent:
        event = ui.RunFinishedEvent(thread_id=self._given.thread_id, run_id=self._given.run_id, usage=self.usage(run))
        event.metadata = {"chargehand": {"run": self._id}}
        if run.requests:
            event.outcome = ui.RunFinishedInterruptOutcome(interrupts=[self._interrupt(each) for each in run.requests])
        elif run.status == "cancelled":
            event.outcome = ui.RunFinishedCancelledOutcome()
        else:
            event.outcome, event.result = ui.RunFinishedSuccessOutcome(), run.to_dict()["output"]
        return event

    def usage(self, run: ServedRun) -> list[ui.TokenUsage]:
        read = run.result.usage.input_tokens - self._spent.input_tokens
        written = run.result.usage.output_tokens - self._spent.output_tokens
        return [ui.TokenUsage(input_tokens=read, output_tokens=written, total_tokens=read + written)]

    def _interrupt(self, request: Waiting) -> ui.Interrupt:
        asks = request.kind in QUESTIONS
        return ui.Interrupt(
            id=_interrupt_id(self._id, request),
            reason="input_required" if asks else "confirmation",
            message=request.message if request.detail is None else f"{request.message}\n{encode(request.detail)}",
            response_schema=None if asks else _APPROVAL_SCHEMA,
            metadata={"chargehand": msgspec.to_builtins(request)},
        )

    def _write(self, text: str) -> Iterator[ui.BaseEvent]:
        if not text:
            return
        if self._message is None:
            self._message = f"{self._id}-{secrets.token_hex(4)}"
            yield ui.TextMessageStartEvent(message_id=self._message, role="assistant")
        self._sent.append(text)
        yield ui.TextMessageContentEvent(message_id=self._message, delta=text)

    def _withdraw(self) -> Iterator[ui.BaseEvent]:
        """A snapshot of the messages that the client sent removes the draft."""
        if self._message:
            yield ui.TextMessageEndEvent(message_id=self._message)
            yield ui.MessagesSnapshotEvent(messages=self._given.messages)
        self._message, self._sent = None, []

    def _start(self, task: str, worker: str) -> Iterator[ui.BaseEvent]:
        # A task that a loop runs again is another subagent.
        self._starts[task] = starts = self._starts.get(task, 0) + 1
        self._open[task] = id = f"{self._id}.{task}" + (f".{starts}" if starts > 1 else "")
        yield ui.StepStartedEvent(step_name=task)
        if self._subagents:
            parent, objective = self._open.get(parent_id(task)), self._objectives.get(task) or None
            yield ui.SubagentStartedEvent(
                subagent_run_id=id, name=worker, description=objective, parent_subagent_run_id=parent
            )

    def _end(self, task: str, status: str, cause: str) -> Iterator[ui.BaseEvent]:
        id = self._open.pop(task)
        if self._subagents and status in ("succeeded", "waiting"):
            outcome = ui.SubagentFinishedSuspendedOutcome() if status == "waiting" else None
            yield ui.SubagentFinishedEvent(subagent_run_id=id, outcome=outcome)
        elif self._subagents:
            yield ui.SubagentErrorEvent(subagent_run_id=id, message=cause or f"The task was {status}.", code=status)
        yield ui.StepFinishedEvent(step_name=task, metadata={"chargehand": {"status": status}})
