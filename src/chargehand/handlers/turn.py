"""Briefs a model, takes its turns and reports what each reply led to. What follows is for the core to decide."""

from collections.abc import Sequence

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.evidence import quotes
from chargehand.agent.messages import build_messages, pager_tool, requested_page
from chargehand.agent.roles.base import PrefetchCall, Role
from chargehand.agent.roles.worker import SEARCH_TOOL, WorkerRole
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import compact_json
from chargehand.contracts import events as e
from chargehand.contracts.commands import BuildPrompt, CallModel, Job, ToolUse, TranscriptEntry
from chargehand.contracts.errors import Failure, FailureKind
from chargehand.contracts.messages import Message, ModelError, ModelReply, ModelRequest, ToolCall, ToolSpec
from chargehand.contracts.plans import Outcome, digest
from chargehand.contracts.tools import ToolContext, ToolError
from chargehand.handlers.tool import checked_arguments, list_scope, result_size
from chargehand.models.errors import checked_cost, checked_tokens
from chargehand.store.blobs import encode
from chargehand.tools import Tool

TOOL_PREAMBLE = 400
"""Tokens that a provider may spend on explaining tool calls to its model."""
MOST_CALLS = 64
SHORTEST_PREFIX = 4096
"""In characters: about the 1,024 tokens below which providers cache nothing."""
_NO_USAGE = (
    'The server of "{}" reports no usage, so each call counts as the most that it could have cost. '
    "A lower `max_output_tokens` for the model lowers that."
)


async def build_prompt(run_ctx: RunContext, command: BuildPrompt) -> e.CallEvent:
    job = command.job
    role = _role(run_ctx, job, command.model)
    try:
        opening = await role.opening()
    except InvalidValue as error:
        return e.CallFailed(job.task, command.call, Failure(error.kind, run_ctx.values.redact(str(error))))
    if isinstance(opening, Outcome):
        return e.PromptBuilt(job.task, command.call, outcome=opening)
    handed = opening.handed if role.member.evidence != "off" else ()
    # Secrets come out as a message is stored, which would move the end of the common part.
    common = opening.common and f"{run_ctx.values.redact(opening.common)}\n\n"
    system, user = opening.system, common + opening.user
    # With no common part, the system prompt is where what a fan-out's tasks share ends.
    alone = len(run_ctx.values.redact(system)) if job.has_item and not common and isinstance(role, WorkerRole) else 0
    messages = (Message("system", system, shared=alone), Message("user", user, passages=handed, shared=len(common)))
    specs, schema = tuple(tool.spec for tool in role.tools().values()), role.schema(())
    # No tokenizer makes more than one token of a byte, so bytes are an upper bound.
    sent = system + user + (encode(specs) if specs else "") + (encode(schema) if schema else "")
    size = len(sent.encode(errors="replace")) + (TOOL_PREAMBLE if specs else 0)
    size += quotes.numbering_overhead(handed) if role.numbers else 0
    uses = tuple(_looking_up(run_ctx, each) for each in opening.lookups)
    entries = tuple(TranscriptEntry(run_ctx.values.put(each)) for each in messages)
    folder, listing = await list_scope(run_ctx, job)
    prefix = _prefix(role, messages, specs)
    prefix = prefix and digest(command.model, prefix, schema)
    return e.PromptBuilt(job.task, command.call, entries, size, uses, None, folder, listing, prefix)


async def call_model(run_ctx: RunContext, command: CallModel) -> e.CallEvent:
    job = command.job
    role = _role(run_ctx, job, command.model)
    pager = pager_tool(role.member.tools)
    conversation = build_messages(run_ctx.values, command.transcript, numbers=role.numbers, pager=pager)
    messages, role.sentences, role.task = conversation.messages, conversation.sentences, conversation.task
    seen = quotes.quotable_passages(messages)
    role.history, role.last = messages, command.last
    tools = role.tools()
    if conversation.abridged and tools:
        tools[pager.name] = pager
    if command.last and not role.style.tools_on_last_turn:
        tools = {}
    specs = tuple(tool.spec for tool in tools.values())
    request = ModelRequest(role.shown(messages), command.max_output_tokens, specs, role.schema(seen))
    cache = run_ctx.replies if role.member.cache else None
    key = cache.key(command, request) if cache else ""
    recalled = await cache.recall(command, key) if cache else None
    try:
        reply = recalled or await _ask(role, command, request)
    except ModelError as error:
        failure = Failure("silent" if error.kind == "timeout" else error.kind, run_ctx.values.redact(str(error)))
        return e.CallFailed(job.task, command.call, failure, error.billed, error.retry_after)

    message, usage = _with_ids(reply.message, len(messages)), reply.usage
    if cache and not recalled:
        cache.note(command, key, replace(reply, message=message))
    if usage is not None and usage.usd is None and role.profile.price is not None:
        usage = replace(usage, usd=role.profile.price.of(usage.input_tokens, usage.output_tokens))
    size = len(encode((message.content, message.tool_calls)).encode())
    # Providers reject a transcript with an empty message in it.
    entries = (TranscriptEntry(run_ctx.values.put(message)),) if message.content.strip() or message.tool_calls else ()
    warning = reply.warning or ("" if usage else _NO_USAGE.format(command.model))
    event = e.ModelReplied(job.task, command.call, entries, size, usage, warning=warning, cached=recalled is not None)
    try:
        _check_finish(reply, command)
        if message.tool_calls:
            return replace(event, uses=tuple(_guard(run_ctx, command, call, tools) for call in message.tool_calls))
        read = role.read(message.content, seen)
        if isinstance(read, PrefetchCall):
            return replace(event, uses=(_looking_up(run_ctx, read),))
        return replace(event, outcome=read)
    except Exception as error:  # The reply is paid for, so it is recorded even if a user's validator breaks.
        kind: FailureKind = error.kind if isinstance(error, InvalidValue) else "check_error"
        text = str(error) if isinstance(error, InvalidValue) else repr(error)
        return replace(event, failure=Failure(kind, run_ctx.values.redact(text)))


async def _ask(role: Role, command: CallModel, request: ModelRequest) -> ModelReply:
    """Once the model writes, its provider has read the prefix. A pulse lets the calls go that waited for that."""
    run_ctx, task = role.run_ctx, command.job.task
    first = all(message.role != "assistant" for message in role.history)
    awaited = first and bool(_prefix(role, request.messages, request.tools))

    def progress(read: int, written: int) -> None:
        nonlocal awaited
        if awaited and written:
            awaited = False
            run_ctx.report(e.Heartbeat(task, command.call))
        run_ctx.progress(task, read, written)

    reply = await run_ctx.compiled.models[command.model].complete(request, progress)
    if (usage := reply.usage) is not None:  # A model of the user's own has had no such check.
        checked_tokens("input_tokens", usage.input_tokens)
        checked_tokens("output_tokens", usage.output_tokens)
        checked_cost(usage.usd or 0)
    return reply


def _prefix(role: Role, messages: Sequence[Message], specs: Sequence[ToolSpec]) -> str:
    """All that a worker's request shares with those of like tasks, or nothing if no provider would cache it."""
    if not isinstance(role, WorkerRole):
        return ""
    system, user = messages[:2]
    text = (encode(specs) if specs else "") + system.content + user.content[: user.shared]
    return text if len(text) >= SHORTEST_PREFIX else ""


def _role(run_ctx: RunContext, job: Job, model: str) -> Role:
    """The role for a job. Most runs need few roles, and importing them all would slow every start."""
    member, style = run_ctx.member(job), run_ctx.compiled.models[model].profile.style
    if job.draft is not None:
        from chargehand.agent.roles.verifier import VerifierRole

        return VerifierRole(run_ctx, job, model)
    if job.role in ("plan", "review") and style.planner == "objectives":
        from chargehand.agent.roles.objective_planner import ObjectivePlannerRole

        return ObjectivePlannerRole(run_ctx, job, model)
    if job.role in ("plan", "review"):
        from chargehand.agent.roles.planner import PlannerRole

        return PlannerRole(run_ctx, job, model)
    if job.role != "work":
        from chargehand.agent.roles.synthesizer import SynthesizerRole

        return SynthesizerRole(run_ctx, job, model)
    if member.read_first:
        from chargehand.agent.roles.extractor.role import ExtractorRole

        return ExtractorRole(run_ctx, job, model)
    if style.code_searches and member.search_first and SEARCH_TOOL in run_ctx.allowed_tools(job):
        from chargehand.agent.roles.passage_reader import PassageReaderRole

        return PassageReaderRole(run_ctx, job, model)
    return WorkerRole(run_ctx, job, model)


def _looking_up(run_ctx: RunContext, lookup: PrefetchCall) -> ToolUse:
    return ToolUse("", lookup.tool, run_ctx.values.put(lookup.arguments))


def _check_finish(reply: ModelReply, command: CallModel) -> None:
    if reply.finish == "length":
        raise InvalidValue(
            f"The reply was truncated at the limit of {command.max_output_tokens:,} output tokens.", "truncated"
        )
    if reply.finish == "refusal":
        raise InvalidValue(f"The model refused. {reply.message.content[:300]}".strip(), "refusal")
    if len(reply.message.tool_calls) > MOST_CALLS:
        raise InvalidValue(f"The reply had more than {MOST_CALLS} tool calls.", "bad_reply")


def _with_ids(message: Message, place: int) -> Message:
    """Ids go by the place in the transcript, so that one from a cached reply never meets its twin in a new reply."""
    if all(each.id for each in message.tool_calls):
        return message
    calls = (replace(each, id=each.id or f"call_{place}_{index}") for index, each in enumerate(message.tool_calls))
    return replace(message, tool_calls=tuple(calls))


def _guard(run_ctx: RunContext, command: CallModel, call: ToolCall, tools: dict[str, Tool]) -> ToolUse:
    """A call that can't run is turned down here, before a person is asked to approve it."""
    try:
        if call.name not in tools:
            raise ToolError(
                f"there is no tool {compact_json(call.name)} for this task. Tools: {', '.join(tools) or 'none'}."
            )
        if call.name in run_ctx.member(command.job).tools:
            return ToolUse(call.id, call.name, checked_arguments(run_ctx, command.job, call.name, call.arguments))
        asked = tools[call.name].bind(call.arguments, ToolContext())
        page = requested_page(run_ctx.values, command.transcript, tools[call.name], **asked)
        found = Outcome(run_ctx.values.put(page), result_size(run_ctx, command.job, page))
        return ToolUse(call.id, call.name, run_ctx.values.put(asked), page=found)
    except (ToolError, ValueError) as error:
        return ToolUse(call.id, call.name, run_ctx.values.put(call.arguments), run_ctx.values.redact(str(error)))
