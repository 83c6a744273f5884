"""The `Role` interface, through which every kind of model turn builds its prompt and reads its reply."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from chargehand.agent.context import RunContext
from chargehand.agent.draft import AnswerForm
from chargehand.agent.output import ExpectedOutput
from chargehand.agent.roles.inputs import PromptInputs
from chargehand.agent.templates import StyledText, as_text, compact_json, in_style, prompt, section, substitute_results
from chargehand.contracts.commands import Job, TranscriptEntry
from chargehand.contracts.errors import rule_for
from chargehand.contracts.messages import Attachment, Message, Passage, Schema
from chargehand.contracts.plans import Outcome, Packet, Ref
from chargehand.contracts.tools import ToolContext, ToolOutput
from chargehand.tools import Tool

_NO_TASK = Message("user")


class PrefetchCall(NamedTuple):
    """A tool call that code makes on the model's behalf."""

    tool: str
    arguments: dict[str, Any]
    result: Message | None = None
    """The result, if code has it already. The model then takes another turn, and no tool is run."""


class InitialPrompt(NamedTuple):
    """The first messages of an attempt."""

    system: str
    user: str
    passages: tuple[Passage, ...] = ()
    """The parts of `common` and `user` that a worker may quote."""
    lookups: tuple[PrefetchCall, ...] = ()
    """Tool calls to make before the first turn. Their results go between `common` and `user`."""
    common: str = ""
    """Text that similar tasks share. It goes ahead of `user`, where a provider can cache it."""
    images: tuple[Attachment, ...] = ()


class Role(ABC):
    """One kind of job for a model. An instance lasts for one command, so all its state comes from the journal."""

    takes_history = True
    """Whether a conversation's earlier messages go into its requests, if its task is given them."""

    def __init__(self, run_ctx: RunContext, job: Job, model: str) -> None:
        self.run_ctx, self.job = run_ctx, job
        self.profile = run_ctx.compiled.models[model].profile
        self.style = self.profile.style
        self.sees = run_ctx.sees(model)
        self.cites = False
        """True if the reply is to have quotes."""
        self.member = run_ctx.member(job)
        self.packet = run_ctx.packet(job)
        self.history: Sequence[Message] = ()
        self.transcript: Sequence[TranscriptEntry] = ()
        """The recorded entries that `history` was built from."""
        self.task = _NO_TASK
        """The first user message of `history`, without what code looked up for it."""
        self.numbers = False
        """True if passages are shown with their sentences numbered."""
        self.sentences: Sequence[Passage] = ()
        self.last = False
        """True if no turn can follow this one."""

    def shortcut(self) -> Outcome | None:
        """An outcome that spares every style of this role its call."""
        return None

    @abstractmethod
    async def initial_prompt(self) -> InitialPrompt | Outcome:
        """The first messages, or the outcome itself if no model is needed for it."""

    @abstractmethod
    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        """The shape of the final reply, given the passages shown so far."""

    @abstractmethod
    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        """Reads a reply that has no tool calls.

        Raises InvalidValue. After a `PrefetchCall`, the model takes another turn.
        """

    def stop(self) -> tuple[str, ...]:
        """Texts at which the reply may be ended, because `read` needs nothing from there on."""
        return ()

    def reads_truncated(self, limit: int) -> bool:
        """Whether `read` is given a reply that was cut off at `limit` tokens, because the role can ask for less."""
        return False

    def answer_form(self) -> AnswerForm | None:
        """Where a reply has the task's output, or None if no part of a reply is to be shown as it is written."""
        return ExpectedOutput(self.run_ctx, self.job).answer_form() if self.job.role == "answer" else None

    def tools(self) -> dict[str, Tool]:
        return {}

    async def call_unrecorded(self, tool: Tool, arguments: dict[str, Any]) -> ToolOutput:
        """Calls a built-in tool that only reads. No model sees the result, so it is not recorded."""
        run_ctx = self.run_ctx
        context = ToolContext(
            scope=run_ctx.exact.scope(self.job),
            folder=str(run_ctx.compiled.folder) if run_ctx.compiled.folder else None,
            cache=run_ctx.cache,
            redact=run_ctx.values.redact,
            small=self.style.small,
        )
        output: ToolOutput = await run_ctx.runner.call(
            tool.function, (), {"context": context, **arguments}, thread=tool.thread, began=lambda: None
        )
        return output

    def conclusion(self) -> Outcome | None:
        """The outcome, if the results so far leave the model nothing to say. That saves the call."""
        return None

    def check_turn(self, seen: Sequence[Passage]) -> None:
        """Raises InvalidValue if no reply could be accepted, which saves the call."""
        return

    def visible_messages(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """The messages that the model is sent. They must be no larger than `messages`, which were reserved for."""
        return messages

    def packet_details(self) -> str:
        """The prompt sections for what a team's own packet adds to its goal."""
        job, packet, values = self.job, self.packet, self.run_ctx.values
        given = {id: job.outcomes.get(id, Outcome()) for id in job.results if id != job.source}
        results = PromptInputs(values).results(given)
        parts = (
            section("Item", as_text(values.get(self.job.item)) if self.job.has_item else ""),
            section("Inputs", compact_json(packet.inputs) if packet.inputs else ""),
            section("Given", results),
            section("Constraints", "; ".join(self.constraints())),
            section("Done when", packet.done_criteria),
        )
        return "\n\n".join(part for part in parts if part)

    def instructions(self) -> str:
        """The worker's or team's own instructions, then those of each team whose answer it writes."""
        own, members = in_style(self.member.instructions, self.style), self.run_ctx.compiled.members
        teams = dict.fromkeys(members[key].instructions for key in self.job.answers_for)
        # A built-in team's workers have their own instructions for the answer.
        given = "\n\n".join(each for each in teams if each and each != own and not isinstance(each, StyledText))
        if given and self.style.team_instructions_prompt:
            given = prompt(self.style.team_instructions_prompt, instructions=given)
        return "\n\n".join(filter(None, (own, given)))

    def constraints(self) -> list[str]:
        """The worker's rules, then the constraints of each packet from the run's own down."""
        packets = self.run_ctx.packets(self.job)
        return list(dict.fromkeys([*self.member.rules, *(each for packet in packets for each in packet.constraints)]))

    def objective(self) -> str:
        """The task's objective, with short results in place of `#ID`."""
        results = {
            id: self.run_ctx.values.get(value) for id, value in self.job.results.items() if id != self.job.source
        }
        return substitute_results(self.packet.objective, results)[0]

    def objective_of(self, ref: Ref) -> str:
        """The objective of one of the team's tasks, as its worker read it."""
        packet = self.run_ctx.values.typed(ref, Packet)
        if "#" not in packet.objective:
            return packet.objective
        summaries = {each.id: each for each in self.job.standings}
        results = {}
        for id in packet.after:
            each = summaries.get(id)
            while each is not None and each.replaced_by:
                each = summaries[each.replaced_by]
            if each is not None and not each.fans_out:
                results[id] = self.run_ctx.values.get(each.output)
        return substitute_results(packet.objective, results)[0]

    def feedback(self) -> str:
        """A sentence about the last attempt's failure, if the model could avoid it."""
        failure = self.job.feedback
        advice = rule_for(failure).advice if failure else ""
        return f"An earlier attempt failed: {failure.message} {advice}" if failure and advice else ""
