"""Briefs a model, takes its turns and reports what each reply led to. What follows is for the core to decide."""

from collections.abc import Sequence
from importlib import import_module

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import Brief, Entry, Job, TakeTurn, ToolUse
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Message, ModelError, ModelReply, ModelRequest, ToolCall, ToolSpec
from chargehand.contracts.plans import Outcome
from chargehand.contracts.tooling import ToolContext, ToolError
from chargehand.contracts.values import digest
from chargehand.models.failures import checked_cost, checked_tokens
from chargehand.steps import evidence, numbering, paging
from chargehand.steps.desk import Desk
from chargehand.steps.errand import Errand, Lookup
from chargehand.steps.listing import in_scope
from chargehand.steps.shapes import Invalid
from chargehand.steps.tool_calls import checked_arguments, result_size
from chargehand.steps.transcripts import transcript
from chargehand.steps.wording import compact
from chargehand.steps.working import SEARCH_TOOL, Working
from chargehand.store.values import encode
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


async def brief(desk: Desk, command: Brief) -> e.CallEvent:
    job = command.job
    errand = _errand(desk, job, command.model)
    try:
        opening = await errand.opening()
    except Invalid as error:
        return e.CallFailed(job.task, command.call, Failure(error.kind, desk.values.redact(str(error))))
    if isinstance(opening, Outcome):
        return e.Briefed(job.task, command.call, outcome=opening)
    handed = opening.handed if errand.member.evidence != "off" else ()
    # Secrets come out as a message is stored, which would move the end of the common part.
    common = opening.common and f"{desk.values.redact(opening.common)}\n\n"
    system, user = opening.system, common + opening.user
    # With no common part, the system prompt is where what a fan-out's tasks share ends.
    alone = len(desk.values.redact(system)) if job.has_item and not common and isinstance(errand, Working) else 0
    messages = (Message("system", system, shared=alone), Message("user", user, passages=handed, shared=len(common)))
    specs, schema = tuple(tool.spec for tool in errand.tools().values()), errand.schema(())
    # No tokenizer makes more than one token of a byte, so bytes are an upper bound.
    sent = system + user + (encode(specs) if specs else "") + (encode(schema) if schema else "")
    size = len(sent.encode(errors="replace")) + (TOOL_PREAMBLE if specs else 0)
    size += numbering.overhead(handed) if errand.numbers else 0
    uses = tuple(_looking_up(desk, each) for each in opening.lookups)
    entries = tuple(Entry(desk.values.put(each)) for each in messages)
    folder, listing = await in_scope(desk, job)
    prefix = _prefix(errand, messages, specs)
    prefix = prefix and digest(command.model, prefix, schema)
    return e.Briefed(job.task, command.call, entries, size, uses, None, folder, listing, prefix)


async def take_turn(desk: Desk, command: TakeTurn) -> e.CallEvent:
    job = command.job
    errand = _errand(desk, job, command.model)
    pager = paging.pager_among(errand.member.tools)
    said = transcript(desk.values, command.transcript, numbers=errand.numbers, pager=pager)
    messages, errand.sentences, errand.task = said.messages, said.sentences, said.task
    seen = evidence.passages(messages)
    errand.history, errand.last = messages, command.last
    # Hosted models must be offered the tools that their transcript uses. A small one is made to answer in the end.
    tools = errand.tools()
    if said.abridged and tools:
        tools[pager.name] = pager
    tools = {} if command.last and errand.small else tools
    specs = tuple(tool.spec for tool in tools.values())
    request = ModelRequest(errand.shown(messages), command.max_output_tokens, specs, errand.schema(seen))
    cache = desk.replies if errand.member.cache else None
    key = cache.key(command, request) if cache else ""
    recalled = await cache.recall(command, key) if cache else None
    try:
        reply = recalled or await _ask(errand, command, request)
    except ModelError as error:
        failure = Failure("silent" if error.kind == "timeout" else error.kind, desk.values.redact(str(error)))
        return e.CallFailed(job.task, command.call, failure, error.billed, error.retry_after)

    message, usage = _with_ids(reply.message, len(messages)), reply.usage
    if cache and not recalled:
        cache.note(command, key, replace(reply, message=message))
    if usage is not None and usage.usd is None and errand.profile.price is not None:
        usage = replace(usage, usd=errand.profile.price.of(usage.input_tokens, usage.output_tokens))
    size = len(encode((message.content, message.tool_calls)).encode())
    # Providers reject a transcript with an empty message in it.
    entries = (Entry(desk.values.put(message)),) if message.content.strip() or message.tool_calls else ()
    warning = reply.warning or ("" if usage else _NO_USAGE.format(command.model))
    event = e.ModelReplied(job.task, command.call, entries, size, usage, warning=warning, cached=recalled is not None)
    try:
        _check_finish(reply, command)
        if message.tool_calls:
            return replace(event, uses=tuple(_guard(desk, command, call, tools) for call in message.tool_calls))
        read = errand.read(message.content, seen)
        if isinstance(read, Lookup):
            return replace(event, uses=(_looking_up(desk, read),))
        return replace(event, outcome=read)
    except Exception as error:  # The reply is paid for, so it is recorded even if a user's validator breaks.
        kind, text = (error.kind, str(error)) if isinstance(error, Invalid) else ("check_error", repr(error))
        return replace(event, failure=Failure(kind, desk.values.redact(text)))


async def _ask(errand: Errand, command: TakeTurn, request: ModelRequest) -> ModelReply:
    """Once the model writes, its provider has read the prefix. A pulse lets the calls go that waited for that."""
    desk, task = errand.desk, command.job.task
    first = all(message.role != "assistant" for message in errand.history)
    awaited = first and bool(_prefix(errand, request.messages, request.tools))

    def progress(read: int, written: int) -> None:
        nonlocal awaited
        if awaited and written:
            awaited = False
            desk.report(e.Pulse(task, command.call))
        desk.progress(task, read, written)

    reply = await desk.crew.models[command.model].complete(request, progress)
    if (usage := reply.usage) is not None:  # A model of the user's own has had no such check.
        checked_tokens("input_tokens", usage.input_tokens)
        checked_tokens("output_tokens", usage.output_tokens)
        checked_cost(usage.usd or 0)
    return reply


def _prefix(errand: Errand, messages: Sequence[Message], specs: Sequence[ToolSpec]) -> str:
    """All that a worker's request shares with those of like tasks, or nothing if no provider would cache it."""
    if not isinstance(errand, Working):
        return ""
    system, user = messages[:2]
    text = (encode(specs) if specs else "") + system.content + user.content[: user.shared]
    return text if len(text) >= SHORTEST_PREFIX else ""


def _errand(desk: Desk, job: Job, model: str) -> Errand:
    member, small = desk.member(job), desk.crew.models[model].profile.small
    if job.draft is not None:
        kind = _loaded("verifying", "Verifying")
    elif job.role in ("plan", "review"):
        kind = _loaded("small_planning", "SmallPlanning") if small else _loaded("planning", "Planning")
    elif job.role != "work":
        kind = _loaded("answering", "Answering")
    elif member.read_first:
        kind = _loaded("extracting", "Extracting")
    elif small and member.search_first and SEARCH_TOOL in desk.allowed_tools(job):
        kind = _loaded("small_searching", "SmallSearching")
    else:
        kind = Working
    return kind(desk, job, model)


def _loaded(module: str, name: str) -> type[Errand]:
    """Most runs need few kinds of errand, and importing them all would slow every start."""
    kind: type[Errand] = getattr(import_module(f"chargehand.steps.{module}"), name)
    return kind


def _looking_up(desk: Desk, lookup: Lookup) -> ToolUse:
    return ToolUse("", lookup.tool, desk.values.put(lookup.arguments))


def _check_finish(reply: ModelReply, command: TakeTurn) -> None:
    if reply.finish == "length":
        raise Invalid(
            f"The reply was truncated at the limit of {command.max_output_tokens:,} output tokens.", "truncated"
        )
    if reply.finish == "refusal":
        raise Invalid(f"The model refused. {reply.message.content[:300]}".strip(), "refusal")
    if len(reply.message.tool_calls) > MOST_CALLS:
        raise Invalid(f"The reply had more than {MOST_CALLS} tool calls.", "bad_reply")


def _with_ids(message: Message, place: int) -> Message:
    """Ids go by the place in the transcript, so that one from a cached reply never meets its twin in a new reply."""
    if all(each.id for each in message.tool_calls):
        return message
    calls = (replace(each, id=each.id or f"call_{place}_{index}") for index, each in enumerate(message.tool_calls))
    return replace(message, tool_calls=tuple(calls))


def _guard(desk: Desk, command: TakeTurn, call: ToolCall, tools: dict[str, Tool]) -> ToolUse:
    """A call that can't run is turned down here, before a person is asked to approve it."""
    try:
        if call.name not in tools:
            raise ToolError(
                f"there is no tool {compact(call.name)} for this task. Tools: {', '.join(tools) or 'none'}."
            )
        if call.name in desk.member(command.job).tools:
            return ToolUse(call.id, call.name, checked_arguments(desk, command.job, call.name, call.arguments))
        asked = tools[call.name].bind(call.arguments, ToolContext())
        page = paging.page_asked(desk.values, command.transcript, tools[call.name], **asked)
        found = Outcome(desk.values.put(page), result_size(desk, command.job, page))
        return ToolUse(call.id, call.name, desk.values.put(asked), page=found)
    except (ToolError, ValueError) as error:
        return ToolUse(call.id, call.name, desk.values.put(call.arguments), desk.values.redact(str(error)))
