"""Runs users' code, answers what it asks while it runs, and turns how it ends into an event.

Sends each function worker's call its way, and makes those of workers that have instances of their own.

Prices what a function worker says that it has spent, and tells it what it has left.

Words a worker's request to a peer, and hands it the reply.
"""

import logging
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from chargehand.agent.context import CompiledTeam, RunContext
from chargehand.agent.output import accept_object
from chargehand.agent.plans.parse import read_packet
from chargehand.agent.roles.inputs import PromptInputs
from chargehand.agent.schema import InvalidValue
from chargehand.contracts import events as e
from chargehand.contracts.commands import ANY_REQUEST, Call, CallFunction, HelpReply, HelpRequest, Job
from chargehand.contracts.errors import (
    SENT_BACK,
    Cannot,
    ChargehandError,
    ConfigError,
    Failure,
    FailureKind,
    StoreError,
    suggest,
)
from chargehand.contracts.ids import GENERATED
from chargehand.contracts.json_data import json_data
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Packet, digest
from chargehand.contracts.policies import local_name
from chargehand.contracts.tools import RequestHandler, ToolOutput, error_result
from chargehand.models.pricing import PriceEntry, TokenCounts, look_up
from chargehand.models.providers import PROVIDERS, Endpoint
from chargehand.process.errors import ProcessCrashed, UserCodeError
from chargehand.process.setup import PoolConfig
from chargehand.store.blobs import encode
from chargehand.tools.task import Task

_MAKERS = ("openai", "anthropic", "gemini")


class AwaitingReply(ChargehandError):
    """The function asked something that no person, or no peer, has answered yet."""

    def __init__(self, unanswered: list[str | HelpRequest]) -> None:
        super().__init__(next((each for each in unanswered if isinstance(each, str)), ""))
        self.requests = tuple(dict.fromkeys(each for each in unanswered if isinstance(each, HelpRequest)))


async def call_function(run_ctx: RunContext, command: CallFunction) -> e.CallEvent:
    job, member = command.job, run_ctx.member(command.job)
    assert member.function is not None
    try:
        args = (task_of(run_ctx, job),)
        value = await run_code(run_ctx, command, member.function, args, {}, thread=member.thread, own_task=True)
        return e.FunctionReturned(job.task, command.call, accept_object(run_ctx, job, value))
    except StoreError:
        raise
    except (ChargehandError, InvalidValue) as error:
        return interrupted_event(run_ctx, command, error)


async def run_code(
    run_ctx: RunContext,
    command: Call,
    code: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    thread: bool = False,
    own_task: bool = False,
) -> Any:
    unanswered: list[str | HelpRequest] = []
    serve = request_handler(run_ctx, command, unanswered)
    began = partial(serve, "began", None)
    try:
        value = await run_ctx.runner.call(
            code, args, kwargs, thread=thread, began=began, serve=serve, own_task=own_task
        )
    except ChargehandError:
        if not unanswered:
            raise
    if unanswered:  # However the function ended, it did so without what it asked for.
        raise AwaitingReply(unanswered)
    return value


def request_handler(run_ctx: RunContext, command: Call, unanswered: list[str | HelpRequest]) -> RequestHandler:
    """Answers what running code asks, and takes anything else that it says as a sign of life."""
    job, began = command.job, time.monotonic()
    usage_reporter: UsageReporter | None = None

    def serve(kind: str, payload: Any) -> Any:
        nonlocal usage_reporter
        if kind in ("spend", "budget"):
            usage_reporter = usage_reporter or UsageReporter(run_ctx, command, began)
            return usage_reporter.spend(*payload) if kind == "spend" else usage_reporter.left()
        if kind == "results":
            return {id: run_ctx.values.get(value) for id, value in job.results.items()}
        if kind == "answer":
            if not isinstance(command, CallFunction) or not isinstance(payload, str):
                raise ConfigError("Only a worker's own function can ask, and the question must be text.")
            if run_ctx.member(job).only_once:
                raise ConfigError("A `once` worker can't ask, since its function would have to run again.")
            asked = run_ctx.values.redact(payload)
            if asked not in job.answers:
                unanswered.append(asked)
            return asked in job.answers, run_ctx.values.get(job.answers.get(asked))
        if kind == "help":
            if not isinstance(command, CallFunction):
                raise ConfigError("Only a worker's own function can ask a peer.")
            request = request_of(run_ctx, job, *payload)
            if (reply := reply_to(job, request)) is None:
                return unanswered.append(request)
            return missing_output_reason(request, reply), run_ctx.values.get(
                reply.outcome.output if reply.outcome else None
            )
        if kind == "save":
            saved = run_ctx.values.put(json_data(payload, "checkpoint"))
            return run_ctx.report(e.CheckpointSaved(job.task, command.call, saved))
        return run_ctx.report(e.Heartbeat(job.task, command.call))

    return serve


def task_of(run_ctx: RunContext, job: Job) -> Task:
    packet, task = run_ctx.packet(job), object.__new__(Task)
    # A frozen dataclass's own constructor takes three times as long.
    vars(task).update(
        id=job.task,
        objective=packet.objective,
        inputs=run_ctx.inputs(job),
        attempt=job.attempt,
        item=run_ctx.values.get(job.item),
        scope=tuple(packet.scope),
        constraints=tuple(packet.constraints),
        expected_output=packet.expected_output,
        done_criteria=packet.done_criteria,
        folder=run_ctx.compiled.folder_of(run_ctx.member(job)),
        key=digest(job.key),
        checkpoint=run_ctx.values.get(job.checkpoint),
        notes=job.notes,
        feedback=job.feedback.message if job.feedback and job.feedback.kind in SENT_BACK else "",
        deps=run_ctx.deps,
    )
    return task


def describe_error(error: Exception) -> str:
    text = f"{error.type_name}: {error.message}".removesuffix(": ") if isinstance(error, UserCodeError) else str(error)
    return text.encode(errors="replace").decode()


def interrupted_event(run_ctx: RunContext, command: Call, error: Exception) -> e.CallEvent:
    """For a worker's own function, which alone can want help."""
    if isinstance(error, AwaitingReply) and error.requests:
        return e.HelpNeeded(command.job.task, command.call, error.requests)
    return call_failed(run_ctx, command, error)


def call_failed(run_ctx: RunContext, command: Call, error: Exception) -> e.CallFailed:
    kinds: dict[type[Exception], FailureKind] = {
        ProcessCrashed: "crashed",
        Cannot: "cannot",
        AwaitingReply: "question",
        InvalidValue: "invalid_output",
    }
    kind: FailureKind = next((kind for type_, kind in kinds.items() if isinstance(error, type_)), "error")
    failure = Failure(
        kind, (run_ctx.values.redact if kind == "question" else run_ctx.redact_error)(describe_error(error))
    )
    traceback = run_ctx.values.put(error.traceback) if isinstance(error, UserCodeError) else None
    return e.CallFailed(command.job.task, command.call, failure, kind == "crashed", traceback=traceback)


def pool_configs(compiled: CompiledTeam, deps: Any, redact: Callable[[str], str]) -> dict[str, PoolConfig]:
    """For the workers that need more than a plain call, by key."""

    def warn(message: str) -> None:
        logging.getLogger("chargehand").warning("%s", redact(message))

    every = {
        key: PoolConfig(
            function=member.function,
            thread=member.thread,
            batch=bool(member.batch),
            setup=member.setup,
            deps=deps,
            warm=member.warm,
            most=member.concurrency,
            idle=member.idle,
            warn=warn,
        )
        for key, member in compiled.members.items()
        if member.function is not None
    }
    return {key: terms for key, terms in every.items() if terms.batch or terms.kept}


async def _call_instance(run_ctx: RunContext, command: CallFunction) -> e.CallEvent:
    job, unanswered = command.job, list[str | HelpRequest]()
    task, serve = task_of(run_ctx, job), request_handler(run_ctx, command, unanswered)
    try:
        value = await run_ctx.runner.warm_pools[job.worker].call(
            lambda prepared: replace(task, prepared=prepared), lambda: serve("began", None), serve
        )
        if not unanswered:
            return e.FunctionReturned(job.task, command.call, accept_object(run_ctx, job, value))
    except StoreError:
        raise
    except (ChargehandError, InvalidValue) as error:
        if not unanswered:
            return call_failed(run_ctx, command, error)
    return interrupted_event(run_ctx, command, AwaitingReply(unanswered))


class UsageReporter:
    """For one call, which `began` at this time of the monotonic clock."""

    def __init__(self, run_ctx: RunContext, command: Call, began: float) -> None:
        self._run_ctx, self._command, self._began = run_ctx, command, began
        self._reports = 0
        self._used: dict[str, float] = dict.fromkeys(("tokens", "usd", "calls"), 0)

    def spend(self, input_tokens: int, output_tokens: int, usd: float | None, model: str, calls: int) -> None:
        job, tokens = self._command.job, TokenCounts(input_tokens, output_tokens)
        if usd is None:
            usd = self._cost(model, tokens) if input_tokens or output_tokens or calls else 0.0
        usage = Usage(input_tokens, output_tokens, usd)
        for name, more in (("tokens", usage.tokens), ("usd", usd or 0.0), ("calls", calls)):
            self._used[name] += more
        self._reports += 1
        model = self._run_ctx.values.redact(model)
        self._run_ctx.report(
            e.UsageReported(job.task, self._command.call, job.worker, self._reports, usage, calls, model)
        )

    def left(self) -> dict[str, float]:
        used = self._used | {"seconds": time.monotonic() - self._began}
        return {name: max(0, cap - used[name]) for name, cap in (self._command.job.left or {}).items()}

    def _cost(self, model: str, tokens: TokenCounts) -> float | None:
        """A model of the team's may have a price of the user's own."""
        own = self._run_ctx.compiled.models.get(model)
        listing = None if not model or (own and "price" in getattr(own, "overrides", ("price",))) else _listing(model)
        if listing is not None:
            return listing.cost(tokens)
        return own.profile.price.of(tokens.input, tokens.output) if own and own.profile.price else None


@lru_cache(maxsize=256)
def _listing(model: str) -> PriceEntry | None:
    """Other libraries name a model with no provider, or with their own word for one."""
    prefix, colon, name = model.partition(":")
    places = [prefix] if colon and prefix in PROVIDERS else _MAKERS
    name = name if colon and prefix in PROVIDERS else re.split("[:/]", model, maxsplit=1)[-1]
    return next(filter(None, (look_up(Endpoint(PROVIDERS[each]), name) for each in places)), None)


def request_of(run_ctx: RunContext, job: Job, peer: object, asked: Mapping[str, Any]) -> HelpRequest:
    """`asked` has the keys of a packet. Raises ConfigError."""
    peers = {local_name(key): key for key in run_ctx.member(job).peers}
    if not isinstance(peer, str) or peer not in peers:
        advice = suggest(str(peer)[:80], peers) if peers else "Name it in the worker's `peers`."
        raise ConfigError(f'Worker "{local_name(job.worker)}" has no peer "{str(peer)[:80]}". {advice}')
    problems: list[str] = []
    packet = read_packet({**asked, "id": "help", "worker": peer}, lambda key, cause: problems.append(cause))
    if packet is None:
        raise ConfigError(f'The request to "{peer}" is not valid: {" ".join(problems)}')
    # Keys are sorted so that the same request is known again, however its inputs were put together.
    inputs = dict(sorted(packet.inputs.items(), key=lambda pair: str(pair[0])))
    packet = Packet(
        id=GENERATED + job.worker, worker=peer, objective=packet.objective, inputs=inputs, scope=packet.scope
    )
    ref = run_ctx.values.put(packet)
    return HelpRequest(digest(ref), peers[peer], ref, digest(packet.objective, encode(inputs), packet.scope))


def reply_to(job: Job, request: HelpRequest) -> HelpReply | None:
    return (job.replies and (job.replies.get(request.key) or job.replies.get(ANY_REQUEST))) or None


def missing_output_reason(request: HelpRequest, reply: HelpReply) -> str:
    """Why there is no output, if there is none."""
    return f'No help from "{local_name(request.worker)}": {reply.failure.message}' if reply.failure else ""


def as_result(run_ctx: RunContext, request: HelpRequest, reply: HelpReply) -> ToolOutput:
    """For a model, which may quote the peer's evidence as its own."""
    if reply.outcome is None:
        return ToolOutput(error_result(missing_output_reason(request, reply)))
    prompt_inputs = PromptInputs(run_ctx.values)
    return ToolOutput(prompt_inputs.result(local_name(request.worker), reply.outcome), tuple(prompt_inputs.passages))
