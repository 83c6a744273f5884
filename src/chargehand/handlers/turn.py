"""Handles `BuildPrompt` and `CallModel`: builds a model's prompt, makes one call, and reports what the reply led to."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.draft import Draft
from chargehand.agent.evidence import numbering, quotes
from chargehand.agent.images import images_size
from chargehand.agent.messages import build_messages, pager_tool, requested_page, size_of
from chargehand.agent.roles.attachments import with_attachments
from chargehand.agent.roles.base import PrefetchCall, Role
from chargehand.agent.roles.conversation import ReplyRole, SummaryRole, earlier_messages, is_direct_reply
from chargehand.agent.roles.worker import SEARCH_TOOL, WorkerRole
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import StyledText, compact_json
from chargehand.contracts import events as e
from chargehand.contracts.commands import BuildPrompt, CallModel, Job, ToolUse, TranscriptEntry
from chargehand.contracts.errors import Failure, FailureKind
from chargehand.contracts.messages import (
    Attachment,
    Message,
    ModelError,
    ModelReply,
    ModelRequest,
    ToolCall,
    ToolSpec,
    Usage,
)
from chargehand.contracts.plans import Outcome, digest
from chargehand.contracts.policies import USE_TOOL
from chargehand.contracts.tools import ToolContext, ToolError, UnreadableFile
from chargehand.core.apply.transcript import MESSAGE_OVERHEAD
from chargehand.handlers.catalog import checked_use
from chargehand.handlers.tool import list_scope, result_size
from chargehand.models.errors import checked_cost, checked_tokens
from chargehand.models.protocol import call_streaming
from chargehand.models.vision import refuses_images
from chargehand.store.blobs import encode
from chargehand.tools import Tool
from chargehand.tools.catalog import CatalogTool
from chargehand.tools.workspace import workspace_of

_TOOL_PREAMBLE_TOKENS = 400
"""Tokens that a provider may spend on explaining tool calls to its model."""
_MAX_TOOL_CALLS = 64
_MOST_OUTPUT_TOKENS = 64_000
"""How far an output limit is raised for thinking. Few models write more in one reply."""
_MIN_PREFIX_CHARS = 4096
"""About 1,024 tokens, below which providers cache nothing."""
_NO_USAGE = (
    'The server of "{}" reports no usage, so each call counts as the most that it could have cost. '
    "A lower `max_output_tokens` for the model lowers that."
)


async def build_prompt(run_ctx: RunContext, command: BuildPrompt) -> e.CallEvent:
    """Stores an attempt's first messages, and reports an upper bound on their tokens."""
    job = command.job
    role = _role(run_ctx, job, command.model)
    try:
        initial = role.shortcut() or await role.initial_prompt()
    except InvalidValue as error:
        return e.CallFailed(job.task, command.call, Failure(error.kind, run_ctx.values.redact(str(error))))
    if isinstance(initial, Outcome):
        return e.PromptBuilt(job.task, command.call, outcome=initial)
    initial = with_attachments(role, initial)
    passages = initial.passages if role.member.evidence != "off" else ()
    # Secrets come out as a message is stored, which would move the end of the common part.
    common = initial.common and f"{run_ctx.values.redact(initial.common)}\n\n"
    system, user = initial.system, common + initial.user
    # With no common part, the system prompt is where what a fan-out's tasks share ends.
    system_shared = (
        len(run_ctx.values.redact(system)) if job.has_item and not common and isinstance(role, WorkerRole) else 0
    )
    messages = (
        Message("system", system, shared=system_shared),
        Message("user", user, passages=passages, shared=len(common), attachments=initial.images),
    )
    specs, schema = tuple(tool.spec for tool in role.tools().values()), role.schema(())
    # No tokenizer makes more than one token of a byte, so bytes are an upper bound.
    sent = system + user + (encode(specs) if specs else "") + (encode(schema) if schema else "")
    size = len(sent.encode(errors="replace")) + (_TOOL_PREAMBLE_TOKENS if specs else 0)
    size += sum(len(each.content.encode()) + MESSAGE_OVERHEAD for each in _earlier(role))
    size += numbering.numbering_overhead(passages) if role.numbers else 0
    size += images_size(initial.images, run_ctx.compiled.models[command.model].name, sees=role.sees)
    uses = tuple(_prefetch_use(run_ctx, each) for each in initial.lookups)
    entries = tuple(TranscriptEntry(run_ctx.values.put(each)) for each in messages)
    folder, listing = await list_scope(run_ctx, job)
    prefix = _cacheable_prefix(role, messages, specs)
    prefix = prefix and digest(command.model, prefix, schema)
    return e.PromptBuilt(job.task, command.call, entries, size, uses, None, folder, listing, prefix)


async def call_model(run_ctx: RunContext, command: CallModel) -> e.CallEvent:
    """Takes one turn. The event has tool calls, an outcome or a failure, and the core decides what follows."""
    job = command.job
    role = _role(run_ctx, job, command.model)
    pager = pager_tool(role.member.tools)
    conversation = build_messages(
        run_ctx.values,
        command.transcript,
        numbers=role.numbers,
        pager=pager,
        sees=role.sees,
        cites=role.cites,
        max_images=role.profile.max_images,
    )
    unseen = conversation.unseen if job.role == "work" else ()
    if unseen and command.model in run_ctx.blind and (failure := _needs_vision(run_ctx, command, unseen)):
        return e.CallFailed(job.task, command.call, failure)
    messages, role.sentences, role.task = conversation.messages, conversation.sentences, conversation.task
    seen = quotes.quotable_passages(messages)
    role.history, role.transcript, role.last = messages, command.transcript, command.last
    if (outcome := role.conclusion()) is not None:
        return e.ModelReplied(job.task, command.call, (), 0, Usage(usd=0.0), outcome=outcome)
    try:
        role.check_turn(seen)
    except InvalidValue as error:
        return e.CallFailed(job.task, command.call, Failure(error.kind, run_ctx.values.redact(str(error))))
    tools = role.tools()
    if conversation.abridged and tools:
        tools[pager.name] = pager
    if command.last and not role.style.tools_on_last_turn:
        tools = {}
    specs = tuple(tool.spec for tool in tools.values())
    system, *own = role.visible_messages(messages)
    sent = (system, *_earlier(role), *own)
    request = ModelRequest(sent, command.max_output_tokens, specs, role.schema(seen), role.stop())
    cache = run_ctx.replies if role.member.cache else None
    key = cache.key(command, request) if cache else ""
    cached = await cache.recall(command, key) if cache else None
    try:
        reply = cached or await _complete(role, command, request)
    except ModelError as error:
        failure = Failure("silent" if error.kind == "timeout" else error.kind, run_ctx.values.redact(str(error)))
        if refuses_images(request, error):
            run_ctx.blind.add(command.model)
            failure = Failure("adjusted", f"{failure.message} Later calls go without images.")
        return e.CallFailed(job.task, command.call, failure, error.billed, error.retry_after)

    message, usage = _with_ids(reply.message, len(messages)), reply.usage
    if cache and not cached:
        cache.note(command, key, replace(reply, message=message))
    if usage is not None and usage.usd is None and role.profile.price is not None:
        usage = replace(usage, usd=role.profile.price.of(usage.input_tokens, usage.output_tokens))
    size = len(encode((message.content, message.tool_calls)).encode())
    # Providers reject a transcript with an empty message in it.
    entries = (TranscriptEntry(run_ctx.values.put(message)),) if message.content.strip() or message.tool_calls else ()
    warning = reply.warning or ("" if usage else _NO_USAGE.format(command.model))
    event = e.ModelReplied(job.task, command.call, entries, size, usage, warning=warning, cached=cached is not None)
    if unseen:
        reason = f'it needs a model that can see images, and "{command.model}" can\'t'
        event = replace(event, unseen=tuple(dict.fromkeys(UnreadableFile(each.source, reason) for each in unseen)))
    if _cut_by_thinking(reply, size, command.max_output_tokens):
        text = (
            f"Thinking used up the limit of {command.max_output_tokens:,} output tokens. "
            "Raise the model's `max_output_tokens`, or lower its `reasoning`."
        )
        return replace(
            event, failure=Failure("truncated", text), next_output_limit=_raised_limit(run_ctx, command, reply)
        )
    try:
        if not (
            reply.finish == "length" and not message.tool_calls and role.reads_truncated(command.max_output_tokens)
        ):
            _check_finish(reply, command)
        if message.tool_calls:
            return replace(
                event, uses=tuple(_validate_tool_call(run_ctx, command, call, tools) for call in message.tool_calls)
            )
        read = role.read(message.content, seen)
        if isinstance(read, PrefetchCall):
            return replace(event, uses=(_prefetch_use(run_ctx, read),))
        final = tuple(ToolUse("", name, run_ctx.values.put({})) for name in command.final_tools)
        return replace(event, outcome=read, uses=final)
    except Exception as error:  # The reply is paid for, so it is recorded even if a user's validator breaks.
        kind: FailureKind = error.kind if isinstance(error, InvalidValue) else "check_error"
        text = str(error) if isinstance(error, InvalidValue) else repr(error)
        return replace(event, failure=Failure(kind, run_ctx.values.redact(text)))


async def _complete(role: Role, command: CallModel, request: ModelRequest) -> ModelReply:
    """Calls the model. Once it starts to write, its prefix is cached, so a heartbeat releases the waiting calls."""
    run_ctx, task = role.run_ctx, command.job.task
    first = all(message.role != "assistant" for message in role.history)
    awaited = first and bool(_cacheable_prefix(role, request.messages, request.tools))

    def progress(read: int, written: int) -> None:
        nonlocal awaited
        if awaited and written:
            awaited = False
            run_ctx.report(e.Heartbeat(task, command.call))
        run_ctx.progress(task, read, written)

    writers: list[Callable[[str], None]] = []
    if command.answers and (form := role.answer_form()) is not None:
        if run_ctx.draft:
            writers.append(Draft(form, run_ctx.values.redact, partial(run_ctx.draft, command.call)).write)
        if run_ctx.raw_draft:
            writers.append(partial(run_ctx.raw_draft, command.call, form))

    def write(piece: str) -> None:
        for each in writers:
            each(piece)

    reply = await call_streaming(run_ctx.compiled.models[command.model], request, progress, write if writers else None)
    if (usage := reply.usage) is not None:  # A model of the user's own has had no such check.
        checked_tokens("input_tokens", usage.input_tokens)
        checked_tokens("output_tokens", usage.output_tokens)
        checked_cost(usage.usd or 0)
    return reply


def _earlier(role: Role) -> tuple[Message, ...]:
    """A conversation's earlier messages. They are in the run's packet, so no task's transcript repeats them."""
    job = role.job
    takes = job.has_history and role.takes_history and job.draft is None and not role.member.read_first
    return earlier_messages(role.run_ctx.history(job)) if takes else ()


def _needs_vision(run_ctx: RunContext, command: CallModel, unseen: Sequence[Attachment]) -> Failure | None:
    """The failure of a worker that was to see an attached image, and whose server has refused it."""
    needed = (file for file in run_ctx.attached(command.job) if not (file.passages or file.earlier))
    names = [file.name for file in needed if file.images[0] in unseen]
    text = (
        f'The model "{command.model}" can\'t see images, and {", ".join(names)} is attached. Choose a model that can, '
        "or give this one `vision: false` if its worker can do without."
    )
    return Failure("bad_request", text) if names else None


def _cacheable_prefix(role: Role, messages: Sequence[Message], specs: Sequence[ToolSpec]) -> str:
    """All that a worker's request shares with similar tasks' requests, or "" if no provider would cache it."""
    if not isinstance(role, WorkerRole):
        return ""
    system, user = messages[:2]
    text = (encode(specs) if specs else "") + system.content + user.content[: user.shared]
    return text if len(text) >= _MIN_PREFIX_CHARS else ""


def _role(run_ctx: RunContext, job: Job, model: str) -> Role:
    """The role for a job. Most runs need few roles, and importing them all would slow every start."""
    member, style = run_ctx.member(job), run_ctx.compiled.models[model].profile.style
    if job.draft is not None:
        from chargehand.agent.roles.verifier import VerifierRole

        return VerifierRole(run_ctx, job, model)
    if job.role == "summary":
        return SummaryRole(run_ctx, job, model)
    if is_direct_reply(job):
        return ReplyRole(run_ctx, job, model)
    if job.role in ("plan", "review") and style.planner == "objectives":
        from chargehand.agent.roles.objective_planner import ObjectivePlannerRole

        return ObjectivePlannerRole(run_ctx, job, model)
    if job.role in ("plan", "review"):
        from chargehand.agent.roles.planner import PlannerRole

        return PlannerRole(run_ctx, job, model)
    if job.role != "work":
        from chargehand.agent.roles.synthesizer import SynthesizerRole

        return SynthesizerRole(run_ctx, job, model)
    if job.workspace is not None and workspace_of(member.tools.values()):
        from chargehand.agent.roles.coder import CoderRole
        from chargehand.agent.roles.function_rewriter import FunctionRewriterRole
        from chargehand.handlers.workspace import history_of

        rewrites = not style.edits_with_tools and isinstance(member.instructions, StyledText)
        return (FunctionRewriterRole if rewrites else CoderRole)(run_ctx, job, model, history_of(run_ctx, job))
    if member.read_first:
        from chargehand.agent.roles.extractor.role import ExtractorRole

        return ExtractorRole(run_ctx, job, model)
    if style.code_searches and member.search_first and SEARCH_TOOL in run_ctx.allowed_tools(job):
        from chargehand.agent.roles.passage_reader import PassageReaderRole

        return PassageReaderRole(run_ctx, job, model)
    return WorkerRole(run_ctx, job, model)


def _prefetch_use(run_ctx: RunContext, lookup: PrefetchCall) -> ToolUse:
    page = Outcome(run_ctx.values.put(lookup.result), size_of(lookup.result)) if lookup.result else None
    return ToolUse("", lookup.tool, run_ctx.values.put(lookup.arguments), page=page)


def _cut_by_thinking(reply: ModelReply, size: int, limit: int) -> bool:
    """Whether a reply reached its limit with nothing to show, or with a `size` in bytes far too small to explain it."""
    if reply.finish != "length":
        return False
    written = reply.usage.output_tokens if reply.usage else 0
    return not (reply.message.content.strip() or reply.message.tool_calls) or (written >= 0.9 * limit > size / 2)


def _raised_limit(run_ctx: RunContext, command: CallModel, reply: ModelReply) -> int:
    """A higher output limit that fits the context, or 0 if there is none or the user has set the limit."""
    model = run_ctx.compiled.models[command.model]
    if "max_output_tokens" in getattr(model, "overrides", ()):
        return 0
    context = model.profile.context_tokens
    free = context - (reply.usage.input_tokens if reply.usage else 0)
    limit = min(4 * command.max_output_tokens, _MOST_OUTPUT_TOKENS, context // 2, free)
    return limit if limit > command.max_output_tokens else 0


def _check_finish(reply: ModelReply, command: CallModel) -> None:
    if reply.finish == "length":
        raise InvalidValue(
            f"The reply was truncated at the limit of {command.max_output_tokens:,} output tokens.", "truncated"
        )
    if reply.finish == "refusal":
        raise InvalidValue(f"The model refused. {reply.message.content[:300]}".strip(), "refusal")
    if len(reply.message.tool_calls) > _MAX_TOOL_CALLS:
        raise InvalidValue(f"The reply had more than {_MAX_TOOL_CALLS} tool calls.", "bad_reply")


def _with_ids(message: Message, place: int) -> Message:
    """Gives ids to calls that have none. Ids go by position, so a cached reply's never collide with a new reply's."""
    if all(each.id for each in message.tool_calls):
        return message
    calls = (replace(each, id=each.id or f"call_{place}_{index}") for index, each in enumerate(message.tool_calls))
    return replace(message, tool_calls=tuple(calls))


def _validate_tool_call(run_ctx: RunContext, command: CallModel, call: ToolCall, tools: dict[str, Tool]) -> ToolUse:
    """Refuses an unknown tool or bad arguments before anyone is asked to approve the call. Answers `read_result`."""
    try:
        # A model that has found a tool with `find_tools` may call it by its name, although it is not in the list.
        unlisted = isinstance(tools.get(USE_TOOL), CatalogTool) and call.name in run_ctx.allowed_tools(command.job)
        if call.name not in tools and not unlisted:
            raise ToolError(
                f"there is no tool {compact_json(call.name)} for this task. Tools: {', '.join(tools) or 'none'}."
            )
        if call.name in run_ctx.member(command.job).tools:
            return checked_use(run_ctx, command.job, call.id, call.name, call.arguments)
        asked = tools[call.name].bind(call.arguments, ToolContext())
        page = requested_page(run_ctx.values, command.transcript, tools[call.name], **asked)
        found = Outcome(run_ctx.values.put(page), result_size(run_ctx, command.job, page))
        return ToolUse(call.id, call.name, run_ctx.values.put(asked), page=found)
    except (ToolError, ValueError) as error:
        return ToolUse(call.id, call.name, run_ctx.values.put(call.arguments), run_ctx.values.redact(str(error)))
