"""Builds a task's transcript from the journal: its attempts, and the messages, tool calls and checks in each.

`build_transcript` is the only reader of events for this purpose. `chargehand show` and the viewer format its steps.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from chargehand.contracts import events as e
from chargehand.contracts.commands import ToolUse, TranscriptEntry
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import slot_kind
from chargehand.contracts.made_tools import MadeTool, ToolSource
from chargehand.contracts.messages import Attachment, Message, ToolCall, Usage
from chargehand.contracts.plans import Ref
from chargehand.contracts.policies import tool_name
from chargehand.core.state import OnceCall
from chargehand.store import BlobStore, Journal, Record
from chargehand.store.blobs import encode


@dataclass
class MessageStep:
    """A message that the model was sent."""

    role: str
    text: str
    images: Sequence[Attachment] = ()


@dataclass
class ReplyStep:
    """A model's reply."""

    text: str
    tool_calls: Sequence[ToolCall]
    model: str
    seconds: float
    usage: Usage | None
    cached: bool
    failure: Failure | None
    """Why the reply was not accepted."""
    seq: int = 0


@dataclass
class ToolStep:
    """A tool call, at the place where it was asked for. Later events fill in its status and its result."""

    tool: str
    arguments: Any
    status: str = "asked"
    prefetched: bool = False
    """Code made the call while it built the prompt."""
    replayed: bool = False
    """The call was not made, as the record of an earlier one answered it."""
    edits: list[Any] = field(default_factory=list)
    """The arguments that a person put in place of `arguments`, oldest first."""
    result: str = ""
    seconds: float | None = None
    traceback: str = ""
    images: Sequence[Attachment] = ()
    seq: int = 0
    """The number of the event that began the call, which is the `first_seq` of its span. Other steps have one too."""
    source: ToolSource | None = None
    """For a call to a made tool, its code and tests."""
    version: int = 0
    """The made tool's version in the library, or 0 if this run made it."""
    inner: "list[ToolStep]" = field(default_factory=list)
    """The calls that a made tool, or its tests, made to other tools."""


@dataclass
class ToolUpdateStep:
    """What became of an earlier `ToolStep`, at the place where that happened."""

    kind: Literal["tool", "error", "note"]
    text: str


@dataclass
class OutputStep:
    """What a function worker returned."""

    value: Any
    seconds: float


@dataclass
class ErrorStep:
    """A failed call to a model or a function."""

    text: str
    seconds: float
    seq: int = 0


@dataclass
class GuardrailStep:
    """A guardrail objected, or rewrote the output, in which case `reason` may be empty."""

    ruling: str
    reason: str


@dataclass
class UsageStep:
    """Tokens that a function worker reported."""

    model: str
    usage: Usage


@dataclass
class NoteStep:
    """Something that happened to the task outside its conversation."""

    kind: Literal["note", "check"]
    text: str


@dataclass
class StatusStep:
    """An attempt started or failed, or the task ended. `Attempt` has the same facts as fields."""

    subject: Literal["attempt", "task"]
    text: str


Step = (
    MessageStep
    | ReplyStep
    | ToolStep
    | ToolUpdateStep
    | OutputStep
    | ErrorStep
    | GuardrailStep
    | UsageStep
    | NoteStep
    | StatusStep
)


@dataclass
class Attempt:
    number: int
    """Attempt 0 holds what came before any attempt, such as routing."""
    steps: list[Step] = field(default_factory=list)
    start: float | None = None
    end: float | None = None
    status: str | None = None
    failure: Failure | None = None
    next: str | None = None
    """The recovery action that followed the failure."""
    process: str | None = None
    seq: int = 0
    reruns: int = 0
    """How often the task had ended before this attempt, as it does in each round of a loop."""


def build_transcript(records: Iterable[Record], values: BlobStore, once_calls: Mapping[int, OnceCall]) -> list[Attempt]:
    """The attempts of the one task that `records` are about. Any of the run's `once_calls` may have answered it."""
    builder = _Builder(values, once_calls)
    for seq, at, event in records:
        builder.add(event, at, seq)
    return builder.attempts


def transcript(journal: Journal, task: str, once_calls: Mapping[int, OnceCall]) -> Iterator[tuple[str, str]]:
    """A task's transcript as pairs of a speaker and a text, in the order of the journal."""
    for attempt in build_transcript(_records_of(journal, task), journal.values, once_calls):
        for step in attempt.steps:
            if line := _line(step):
                yield line


class _Builder:
    def __init__(self, values: BlobStore, once_calls: Mapping[int, OnceCall]) -> None:
        self._values, self._once_calls = values, once_calls
        self.attempts = [Attempt(0)]
        self._tool_steps: list[ToolStep] = []
        """The calls of the latest turn, which events name by their index."""
        self._started: dict[int, tuple[e.CallStarted, float, int]] = {}
        self._callers: dict[int, ToolStep] = {}
        """For each of those calls that a made tool asked for, that tool's call."""
        self._began: dict[int, float] = {}
        self._replayed: dict[int, ToolUse | None] = {}
        """By index in the turn, the follow-up of the recorded call that is about to answer it."""
        self._ends = 0

    def add(self, event: e.Event, at: float, seq: int) -> None:
        attempt = self.attempts[-1]
        match event:
            case e.AttemptStarted():
                self.attempts.append(
                    Attempt(len(self.attempts), start=at, status="running", seq=seq, reruns=self._ends)
                )
                self._append(StatusStep("attempt", "started"))
            case e.AttemptFailed(failure=failure, rung=action):
                attempt.end, attempt.status, attempt.failure, attempt.next = at, "failed", failure, action
                self._append(StatusStep("attempt", f"failed, next is {action}: {failure.message}"))
            case e.TaskEnded(status=status, failure=cause, reason=reason):
                self._ends += 1
                if attempt.status == "running":
                    attempt.end, attempt.status, attempt.failure = at, status, cause
                why = cause.message if cause else reason
                self._append(StatusStep("task", f"{status}: {why}" if why else status))
            case e.CallStarted():
                self._call_started(event, at, seq)
            case e.CallClaimed(by=by):
                attempt.process = by or attempt.process
            case e.UsageReported(usage=usage, model=model):
                self._append(UsageStep(model, usage))
            case e.CallEvent(call=call) if call in self._started:
                started, began, first_seq = self._started[call]
                self._call_ended(event, started, at - began, first_seq)
            case e.ToolEdited(use=use, arguments=arguments):
                self._tool_steps[use].edits.append(edited := self._values.get(arguments))
                self._append(ToolUpdateStep("note", f"The arguments were changed to {encode(edited)}"))
            case e.ToolAnswered():
                self._tool_answered(event, seq)
                if follow_up := self._replayed.pop(event.use, None):
                    self._follow(event.use, follow_up)
            case e.Replayed(call=call, use=use) if (recorded := self._once_calls.get(call)) and recorded.tool:
                self._tool_steps[use].replayed, self._replayed[use] = True, recorded.follow_up
            case e.MessageInjected(text=text):
                self._append(MessageStep("user", text))
            case e.VerificationStarted() | e.TranscriptCompacted():
                self._append(NoteStep("check", _describe_event(event)))
            case _ if note := _describe_event(event):
                self._append(NoteStep("note", note))

    def _call_started(self, event: e.CallStarted, at: float, seq: int) -> None:
        if event.continues:
            self._tool_steps[event.use].status = "running"
        elif event.kind == "tool":
            self._began[event.use] = at
            self._tool_started(event.use, tool_name(event.name), seq)
        self._started[event.call] = event, self._began[event.use] if event.continues else at, seq

    def _call_ended(self, event: e.CallEvent, started: e.CallStarted, seconds: float, seq: int) -> None:
        values = self._values
        match event:
            case e.PromptBuilt(entries=entries, uses=uses):
                for message in _messages_in(values, entries):
                    self._append(MessageStep(message.role, message.content, message.attachments))
                self._tools_requested(uses, prefetched=True)
            case e.ModelReplied(entries=entries, uses=uses):
                messages = _messages_in(values, entries)
                text = "\n".join(message.content for message in messages)
                calls = [call for message in messages for call in message.tool_calls]
                figures = seconds, event.usage, event.cached
                self._append(ReplyStep(text, calls, started.name, *figures, event.failure, seq))
                self._tools_requested(uses, prefetched=False)
            case e.ToolReturned(result=result, ending=ending):
                step, message = self._tool_steps[started.use], values.typed(result, Message)
                step.status, step.result, step.seconds = ending, message.content, seconds
                step.images, step.traceback = message.attachments, values.get(event.traceback) or ""
                self._append(ToolUpdateStep("tool", step.result))
                if step.traceback:
                    self._append(ToolUpdateStep("error", step.traceback))
                self._note_made_tool(step, event.used)
                if event.follow_up is not None:
                    self._follow(started.use, event.follow_up)
            case e.ToolCallsRequested(uses=uses, tool=tool):
                self._note_made_tool(caller := self._tool_steps[started.use], tool)
                for use in uses:
                    self._callers[len(self._tool_steps)] = caller
                    self._tool_steps.append(step := ToolStep(use.tool, values.get(use.arguments)))
                    caller.inner.append(step)
                    who = f"The made tool {tool.name}" if tool else "A test"
                    self._append(ToolUpdateStep("note", f"{who} calls {step.tool}({encode(step.arguments)})"))
            case e.FunctionReturned(outcome=outcome):
                self._append(OutputStep(values.get(outcome.output), seconds))
            case e.CallFailed(failure=failure, traceback=traceback):
                text = values.get(traceback) or failure.message
                if started.kind == "tool":
                    step = self._tool_steps[started.use]
                    step.status, step.result, step.seconds = "failed", text, seconds
                    self._append(ToolUpdateStep("error", text))
                else:
                    self._append(ErrorStep(text, seconds, seq))
            case e.GuardrailsChecked() if slot_kind(started.name) == "condition":
                pass  # The decision that follows says what was read.
            case e.GuardrailsChecked(ruling=ruling, reason=reason, detail=detail) if reason or event.outcome:
                self._append(GuardrailStep(ruling, f"{reason}\n{detail}".strip()))

    def _note_made_tool(self, step: ToolStep, tool: MadeTool | None) -> None:
        if tool is not None and step.source is None:
            step.source, step.version = self._values.typed(tool.source, ToolSource), tool.version

    def _tools_requested(self, uses: Sequence[ToolUse], *, prefetched: bool) -> None:
        self._callers = {}
        self._tool_steps = [ToolStep(use.tool, self._values.get(use.arguments), prefetched=prefetched) for use in uses]
        self.attempts[-1].steps += self._tool_steps

    def _tool_started(self, use: int, tool: str, seq: int) -> None:
        """A call that is made again, as after a crash, is a step of its own."""
        if (step := self._tool_steps[use]).status != "asked":
            step = self._replace_step(use, ToolStep(tool, step.edits[-1] if step.edits else step.arguments))
        step.status, step.tool, step.seq = "running", tool, seq

    def _follow(self, use: int, follow_up: ToolUse) -> None:
        step = self._replace_step(use, ToolStep(follow_up.tool, self._values.get(follow_up.arguments)))
        self._append(ToolUpdateStep("note", f"It leads to {step.tool}({encode(step.arguments)})"))

    def _replace_step(self, use: int, step: ToolStep) -> ToolStep:
        self._tool_steps[use] = step
        if use in self._callers:
            self._callers[use].inner.append(step)
        else:
            self._append(step)
        return step

    def _tool_answered(self, event: e.ToolAnswered, seq: int) -> None:
        step, text = self._tool_steps[event.use], event.text + _content_of(self._values, event.result)
        refused, step.seq = event.refused or event.result is None, step.seq or seq
        if event.result and not step.images:
            step.images = self._values.typed(event.result, Message).attachments
        # A failed call keeps its traceback, which says more than the core's message about the failure.
        if step.status != "failed" or not refused:
            step.status = "raised" if step.status == "raised" else "refused" if refused else "returned"
            step.result = text
        self._append(ToolUpdateStep("tool", text))

    def _append(self, step: Step) -> None:
        self.attempts[-1].steps.append(step)


def _records_of(journal: Journal, task: str) -> Iterator[Record]:
    """A task's own events, and the answers to its requests."""
    requests = set()
    for record in journal.records():
        _, _, event = record
        if isinstance(event, e.RequestOpened) and event.task == task:
            requests.add(event.request)
        if (isinstance(event, e.TaskEvent) and event.task == task) or (
            isinstance(event, e.RequestAnswered) and event.request in requests
        ):
            yield record


def _line(step: Step) -> tuple[str, str] | None:
    match step:
        case MessageStep(role, text):
            return role, text.strip()
        case ReplyStep(text, tool_calls) if text or tool_calls:
            return "assistant", "\n".join([text, *(f"{call.name}({call.arguments})" for call in tool_calls)]).strip()
        case ToolStep(tool, arguments, prefetched=True):
            return "lookup", f"{tool}({encode(arguments)})"
        case ToolUpdateStep(speaker, text) | NoteStep(speaker, text) | StatusStep(speaker, text):
            return speaker, text
        case OutputStep(value):
            return "output", encode(value)
        case ErrorStep(text):
            return "error", text
        case GuardrailStep(ruling, reason):
            return "check", reason or f"{ruling}, as rewritten by a guardrail"
    return None


def _messages_in(values: BlobStore, entries: Sequence[TranscriptEntry]) -> list[Message]:
    return [values.typed(entry.message, Message) for entry in entries if entry.message]


def _content_of(values: BlobStore, message: Ref | None) -> str:
    return values.typed(message, Message).content if message else ""


def _describe_event(event: e.Event) -> str:
    """A sentence for what happened to a task outside its conversation. Empty for any other event."""
    match event:
        case e.RoundEnded(message=message):
            return message
        case e.ConditionMet():
            return "Its `when` is true."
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
        case e.ToolDefined(tool=tool):
            caveat = (
                " It was written after untrusted text, so other runs need a person's approval."
                if tool.untrusted
                else ""
            )
            return f"The tests of {tool.name} passed, and the tool is registered.{caveat}"
        case e.ToolWithdrawn(name=name):
            return f"The tool {name} kept failing, and was withdrawn."
        case e.TranscriptCompacted(entries=compacted):
            return f"Results set aside to make room: {len(compacted)}."
    return ""
