"""The one way to launch a run: check its options, compile the team, record the first event and pick the engine.

`Supervisor`, the command, the server's queue, evaluations and cluster workers all go through `Launcher`. A new run
option is declared in `Options` and read in this module.
"""

import asyncio
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypedDict, Unpack

from msgspec.structs import replace

from chargehand.adapters.base import current_driver
from chargehand.agent.context import CompiledTeam, RunContext
from chargehand.agent.schema import InvalidValue, OutputSchema
from chargehand.contracts import events as e
from chargehand.contracts.attachments import Goal, Image
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.json_data import json_data
from chargehand.contracts.limits import Budget, count
from chargehand.contracts.plans import Proposal
from chargehand.contracts.policies import ROOT, Policy, RoutingStats
from chargehand.contracts.results import Result, Update
from chargehand.contracts.tools import Deps, UnreadableFile
from chargehand.core import State
from chargehand.engines.base import TemporalAddress, engine_of
from chargehand.engines.drafts import RequestedDraftWriter
from chargehand.engines.local import LocalEngine
from chargehand.handlers.environments import Sessions
from chargehand.handlers.function import pool_configs
from chargehand.handlers.shared_folders import SharedFolders
from chargehand.handlers.tool import list_folders
from chargehand.memory.continuation import PreviousRun
from chargehand.memory.freshness import ReadChecker
from chargehand.memory.recall import recall_results, recall_rules
from chargehand.memory.record import new_memories
from chargehand.memory.results import CONTINUED_PREFIX, RECALLED_PREFIX, to_prior_results
from chargehand.memory.routing_stats import routing_stats_of
from chargehand.models.network import raise_socket_limit
from chargehand.models.settings import checked_effort
from chargehand.process.callables import is_async
from chargehand.process.capacity import room_for_run
from chargehand.process.executor import FunctionExecutor
from chargehand.runtime import cluster_client
from chargehand.runtime.attachments import check_vision, read_attachments, store_attachments, stored_contents
from chargehand.runtime.shared_limits import shared_limits
from chargehand.runtime.turns import check_turn_options, queued_turn, start_turn
from chargehand.runtime.watcher import Watcher
from chargehand.spec.checks import run_budget
from chargehand.spec.compile import TeamCompiler
from chargehand.spec.fields import checked_user
from chargehand.spec.fingerprint import changes, team_fingerprint
from chargehand.spec.model_resolver import (
    RUN_SETTINGS,
    ModelResolver,
    ModelSpec,
    recordable_keywords,
    recorded_model,
    register_model_keys,
)
from chargehand.spec.team import TEAMS, PlanLike, TeamDefinition, every_worker, list_tools
from chargehand.store import BlobStore, Journal, Store
from chargehand.store.blobs import encode
from chargehand.store.database import StoreLocation
from chargehand.store.redaction import Redactor
from chargehand.tools.skills.skill import skill_warnings
from chargehand.tools.toolsmith.program import Programs
from chargehand.trace.otel import Setting, setting_of
from chargehand.trace.result import result_of
from chargehand.workspace.scratch import sweep

if TYPE_CHECKING:
    from chargehand.agent.reply_cache import ReplyCache
    from chargehand.engines.cluster.temporal import TemporalClient

hold_new_tasks: ContextVar[Callable[[], bool]] = ContextVar("chargehand_hold_new_tasks", default=bool)
"""A run launched in this context starts no task while the function returns True.

`stream` sets it for backpressure, and the server for draining. As a context variable, it passes through any subclass's
`arun`.
"""
_NO_CACHE_ON_TEMPORAL = "The cache across runs is not used on Temporal, so every call was made."


class Options(TypedDict, Generic[Deps], total=False):
    """The keywords for starting or resuming a run."""

    budget: Budget | None
    """On resume, the caps given replace the run's and the others stay."""
    model: ModelSpec
    """Replaces the team's model. A worker's own model still comes first."""
    reasoning: str | None
    """Replaces the reasoning effort of all the run's models."""
    max_output_tokens: int | None
    """Replaces the output limit of all the run's models."""
    files: StoreLocation
    """Replaces the folder of every `files` tool."""
    inputs: Mapping[str, Any] | None
    """JSON data that every task gets, under its own `inputs`. Not on resume."""
    attach: Sequence[str | os.PathLike[str] | Image] | None
    """Images and documents that every task is given with the goal. Not on resume."""
    user: str | None
    """Whom the run is for. Memory, follow-ups and cached replies never cross users. A resumed run keeps its user."""
    continues: str | None
    """The id of an earlier run, whose answer and results the new run starts from. Not on resume."""
    conversation: str | None
    """The id of the user's conversation that the run is the next turn of. Not on resume."""
    history: Sequence[Mapping[str, str]] | None
    """The messages before the goal, each with a `role` and a `content`, where the caller keeps them. Not on resume."""
    cache: bool | None
    """Replaces the team's `cache`: whether model replies are kept for later runs, and taken from earlier ones."""
    deps: Deps
    """Clients and credentials for tools and function workers. They are never recorded, so resume needs them again."""
    store: StoreLocation
    """The folder or PostgreSQL URL where the run is recorded."""
    engine: str | None
    """`local`, or `temporal://HOST:PORT/NAMESPACE` to have `chargehand work` processes carry the run out."""
    otel: Setting | None
    """Whether traces and metrics go to OpenTelemetry. `content` sends the run's text too. See `CHARGEHAND_OTEL`."""
    wait: bool
    """Stay live while only people can move the run on, instead of returning `waiting`."""
    watch: Callable[[Update], None] | None
    """Called on the run's event loop with each update."""


class Compilation(NamedTuple):
    """A team compiled for one set of options, with the compiler and the model resolver that produced it."""

    compiled: CompiledTeam
    policy: Policy
    compiler: TeamCompiler
    resolver: ModelResolver


@dataclass(frozen=True)
class PreparedRun:
    """A run whose lease is held and whose first event is built, but not yet recorded."""

    store: Store
    journal: Journal
    state: State
    compiled: CompiledTeam
    first: e.RunStarted | e.RunResumed
    client: "TemporalClient | None"
    """None on the local engine."""


class Launcher:
    """Starts and resumes a team's runs with one set of options.

    `start` and `resume` each build a `PreparedRun` and pass it to `execute`, which the server's queue overrides. A
    cluster worker is handed runs that have already started, so it calls the methods from `compile` on by themselves.
    """

    queues = False
    """True if `execute` only queues the run. A turn then waits for the earlier turns when it is resumed."""

    def __init__(self, team: TeamDefinition, **options: Unpack[Options]) -> None:
        """Raises ConfigError for an unknown option or a bad value."""
        _check_options(options)
        self.team = team
        self.options: Options = options

    @room_for_run()
    async def start(
        self, goal: str, id: str | None, plan: PlanLike | None, scratch: StoreLocation = None, *, reviewed: bool = False
    ) -> Result[Any]:
        """Starts a new run. With `scratch`, the run is recorded there, and the `store` option is only read.

        Allowances are kept in the store, so a team that has any records the run there instead, and then removes it.
        """
        raise_socket_limit()  # Each run holds several files open.
        if not isinstance(goal, str) or not goal.strip():
            raise ConfigError(f"The goal must be some text, not {goal!r}.")
        packet = Goal(id=ROOT, worker=self.team.name, objective=goal, inputs=_json_inputs(self.options.get("inputs")))
        id = f"{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}" if id is None else id
        address = self._address() if scratch is None else None
        client = await self.connect(address)
        await list_tools(self.team)
        with ExitStack() as stack:
            store = history = stack.enter_context(Store(self.options.get("store")))
            if scratch is not None and not self.team.allowances:
                store = stack.enter_context(Store(scratch))
            journal, compiled, first = await self._prepare_start(history, store, id, packet, plan, address)
            first = replace(first, origin=replace(first.origin, reviewed=reviewed))
            if scratch is not None and store is history:
                stack.callback(_discard, store, journal)
            async with self._traced(store, journal):
                return await self.execute(PreparedRun(store, journal, State(), compiled, first, client))

    @room_for_run()
    async def resume(self, id: str) -> Result[Any]:
        """Resumes a stored run. An ended run is only read, and a run that a cluster worker drives is only followed."""
        raise_socket_limit()
        options = self.options
        if options.get("continues") is not None:
            raise ConfigError("`continues` starts a new run with a new goal. Resume without it, or pass it to `run`.")
        if options.get("conversation") is not None or options.get("history") is not None:
            raise ConfigError("A run keeps the conversation that it began with. Resume without it, or start a new run.")
        if options.get("inputs") is not None:
            raise ConfigError("A run keeps the `inputs` that it began with. Resume without them, or start a new run.")
        if options.get("attach"):
            raise ConfigError("A run keeps the files that it began with. Resume without `attach`, or start a new run.")
        with Store(options.get("store")) as store:
            journal = store.open(id)
            journal.values.redact = self.redactor()
            if (user := options.get("user")) is not None and user != journal.load().origin.user:
                raise ConfigError(
                    f'Run "{id}" was not started for the user "{user}", and keeps its own. Start a new run.'
                )
            leased = _take_lease(store, journal, options)
            state = journal.load()
            await asyncio.to_thread(sweep, store.cache)
            if not leased:
                async with self._traced(store, journal):
                    await cluster_client.attach(store, journal, state, _watcher(journal, options), wait=_waits(options))
                return self.result(journal, state)
            if state.ended and not journal.inbox():
                _watcher(journal, options).observe((), state)
                return self.result(journal, state)
            address = self._address(state.origin.engine)
            await list_tools(self.team)
            compiled, first = self._prepare_resume(store, journal, state, address)
            first = replace(first, turn=await queued_turn(store, journal, state))
            async with self._traced(store, journal):
                return await self.execute(
                    PreparedRun(store, journal, state, compiled, first, await self.connect(address))
                )

    async def preflight(self, plan: PlanLike | None) -> None:
        """Raises the ConfigError that `start` would raise for any goal. It records nothing, and calls no model."""
        await self.connect(address := self._address())
        await list_tools(self.team)
        compilation = self.compile(plan, local=address is None)
        self.budget(compilation.policy, self.team.budget)
        async with AsyncExitStack() as stack:
            executor = FunctionExecutor()
            stack.push_async_callback(executor.close)
            await executor.start(compilation.compiled.blocking_code() if address is None else ())

    async def connect(self, address: TemporalAddress | None) -> "TemporalClient | None":
        return None if address is None else await cluster_client.connect(address, self.team.name)

    async def execute(self, run: PreparedRun) -> Result[Any]:
        """Records the run's first event, and returns when the run ends or waits."""
        watcher = _watcher(run.journal, self.options)
        if run.client is None:
            return self.result(run.journal, run.state, await self._drive_locally(run, watcher))
        await cluster_client.submit_run(
            run.client, run.store, run.journal, run.state, run.first, watcher, wait=_waits(self.options)
        )
        warnings = [_NO_CACHE_ON_TEMPORAL] if _caches_replies(run.state.origin, run.compiled) else []
        return self.result(run.journal, run.state, warnings)

    def result(self, journal: Journal, state: State, unrecorded_warnings: Sequence[str] = ()) -> Result[Any]:
        """The result as the caller gets it: with no secret redacted, and its output in the team's own type."""
        result = result_of(journal.id, state, journal.values, exact=True)
        warnings = [*result.warnings, *_unsupported_warnings(self.team), *unrecorded_warnings]
        if self.team.output is not None and state.root.outcome is not None:
            try:
                result = replace(result, output=OutputSchema(self.team.output).build(result.output))
            except InvalidValue as error:
                warnings.append(f"The output does not fit the team's type: {error}")
        return replace(result, warnings=tuple(warnings))

    def compile(
        self,
        plan: PlanLike | None = None,
        *,
        origin: e.Origin | None = None,
        recorded_plan: Proposal | None = None,
        experience: RoutingStats | None = None,
        values: BlobStore | None = None,
        resolver: ModelResolver | None = None,
        local: bool = True,
    ) -> Compilation:
        """Checks the team and chooses its models, without calling anything. Raises ConfigError.

        A stored run passes its `origin`, which supplies the options that were left out, and its `recorded_plan`.
        Written plans are stored in `values`, if given. Keys and folders are looked for only if the run is `local`.
        """
        compiler, resolver = self._compiler(plan, origin, experience), resolver or self.resolver(origin)
        return Compilation(*compiler.compile_team(resolver, values, recorded_plan, here=local), compiler, resolver)

    def budget(self, policy: Policy, base: Budget | None) -> Budget:
        """The run's caps: those of the `budget` option, over the team's or the recorded ones in `base`."""
        return run_budget(policy, base, self.options.get("budget"))

    def origin(self, compiled: CompiledTeam, resolver: ModelResolver, address: TemporalAddress | None) -> e.Origin:
        """What a run records about its launch, so that it can be resumed without repeating the options."""
        return e.Origin(
            name=self.team.name,
            team=self.team._source,
            directory=os.getcwd(),
            model=resolver.override if isinstance(resolver.override, str | None) else resolver.override.name,
            model_keywords=recordable_keywords(resolver.override),
            model_settings=resolver.settings,
            default_model=resolver.default,
            folder=str(compiled.folder) if compiled.folder else None,
            outline=team_fingerprint(compiled),
            cache=self.options.get("cache"),
            engine=str(address) if address else None,
            user=self.options.get("user"),
            conversation=self.options.get("conversation"),
            payer=self.team._payer,
            has_deps=self.options.get("deps") is not None,
        )

    def redactor(self) -> Redactor:
        """A new redactor, which knows the secrets in the environment, in `deps` and in models' keys."""
        register_model_keys()
        return Redactor(self.options.get("deps"))

    def enable_memory(self, journal: Journal, compiled: CompiledTeam) -> None:
        """Has the journal's last commit also save the run's memories and routing statistics."""
        journal.lessons = new_memories if self.team.memory and compiled.models else None
        journal.experience = routing_stats_of

    async def start_executor(self, executor: FunctionExecutor, compiled: CompiledTeam, redact: Redactor) -> None:
        """Starts the process pools that the team's functions and tools run in."""
        deps = self.options.get("deps")
        await executor.start(compiled.blocking_code(), pool_configs(compiled, deps, redact), deps)

    def run_context(
        self, store: Store, compiled: CompiledTeam, values: BlobStore, executor: FunctionExecutor, **hooks: Any
    ) -> RunContext:
        """What the handlers need to make a run's calls. `hooks` are the fields that depend on the engine."""
        return RunContext(compiled, values, executor, self.options.get("deps"), str(store.cache), **hooks)

    async def _prepare_start(
        self,
        history: Store,
        store: Store,
        id: str,
        packet: Goal,
        plan: PlanLike | None,
        address: TemporalAddress | None,
    ) -> tuple[Journal, CompiledTeam, e.RunStarted]:
        """Creates the run in `store`, and builds its first event with what it takes from earlier runs in `history`.

        The compiler holds every packet of a written plan, so it must not outlive this call.
        """
        name, user, continues = self.team.name, self.options.get("user"), self.options.get("continues")
        redact, resolver = self.redactor(), self.resolver(None)
        previous = None if continues is None else PreviousRun(history, continues, user, redact)
        attached = await read_attachments(attach) if (attach := self.options.get("attach")) else {}
        # Before the run is created, so that a bad team or plan leaves no store behind.
        compiler = self._compiler(plan, None, history.experience(name), previous.folder if previous else None)
        journal = store.create(id, name, redact(packet.objective))
        values = journal.values
        values.redact = redact
        compiled, policy = compiler.compile_team(resolver, values, here=address is None)
        origin, budget = self.origin(compiled, resolver, address), self.budget(policy, self.team.budget)
        origin = replace(origin, conversation=previous.conversation) if previous else origin
        check_vision(attached, compiled, policy)
        files = store_attachments(attached, stored_contents(*previous.files) if previous else {}, values, policy)
        packet = replace(packet, files=files)
        gaps = tuple(UnreadableFile(redact(each.name), redact(each.gap)) for each in files if each.gap)

        # Only a model can use what is in memory.
        memories = history.memories if compiled.models and history.exists else None
        if memories is not None:
            packet = replace(packet, constraints=recall_rules(memories, name, user))
        checker = ReadChecker(compiled, store.cache, redact)
        continued = await previous.results(origin, packet, policy, checker) if previous else []
        recalled = []
        if memories is not None:
            recalled = await recall_results(
                memories, origin, packet, compiled, continued, checker, from_runs=self.team.memory
            )
        try:
            prior = (
                *to_prior_results(continued, CONTINUED_PREFIX, values),
                *to_prior_results(recalled, RECALLED_PREFIX, values),
            )
            # On a cluster, a worker's own folder may be at another path than it has here.
            known = address is None or compiled.folder or origin.team in TEAMS
            listings = await list_folders(compiled, values) if known else {}
            first = e.RunStarted(
                secrets.token_hex(16), values.put(packet), policy, budget, origin, prior, listings, bool(files), gaps
            )
        except ValueError as error:
            raise ConfigError(f"What the run starts with can't be stored: {error}.") from None
        if any(each.has_workspace for each in policy.workers.values()):
            from chargehand.handlers.workspace import record_workspace

            first = replace(first, workspace=await record_workspace(compiled, store, values, local=address is None))
        turn = await start_turn(history, journal, first, previous, self.options.get("history"), queued=self.queues)
        return journal, compiled, replace(first, turn=turn)

    def _prepare_resume(
        self, store: Store, journal: Journal, state: State, address: TemporalAddress | None
    ) -> tuple[CompiledTeam, e.RunResumed]:
        """Compiles the team as it is now, and builds the event that records how it differs from the run's."""
        recorded = state.origin
        compiled, policy, compiler, resolver = self.compile(
            origin=recorded,
            recorded_plan=state.rules(state.root).plan,
            experience=store.experience(recorded.name),
            values=journal.values,
            local=address is None,
        )
        origin = replace(
            self.origin(compiled, resolver, address),
            team=self.team._source or recorded.team,
            directory=recorded.directory,
            cache=compiler.cache,
            user=recorded.user,
            conversation=recorded.conversation,
            payer=recorded.payer,
            reviewed=recorded.reviewed,
        )
        budget = self.budget(policy, state.root.budget)
        return compiled, e.RunResumed(policy, budget, origin, changes(state, policy, origin.outline))

    def _compiler(
        self,
        plan: PlanLike | None,
        origin: e.Origin | None,
        experience: RoutingStats | None,
        default_folder: str | None = None,
    ) -> TeamCompiler:
        folder, cache = self.options.get("files"), self.options.get("cache")
        if origin is not None:
            folder, cache = folder or origin.folder, origin.cache if cache is None else cache
        elif folder is None:
            folder = default_folder
        return TeamCompiler(self.team, folder, plan, resuming=origin is not None, cache=cache, experience=experience)

    def resolver(self, origin: e.Origin | None) -> ModelResolver:
        """A resolver for the run's model and settings. A stored run's `origin` supplies those that were left out."""
        model, settings = self.options.get("model"), _model_settings(self.options)
        if origin is None:
            return ModelResolver(model, None, settings)
        # Settings that suited the recorded model may not suit one that takes its place.
        same = model is None or origin.model == (model if isinstance(model, str) else model.name)
        settings = (origin.model_settings if same else {}) | settings
        return ModelResolver(model or recorded_model(origin), origin.default_model, settings)

    def _address(self, recorded: str | None = None) -> TemporalAddress | None:
        """The Temporal address, or None for the local engine. `recorded` is the engine that the run last used."""
        if (address := engine_of(self.options.get("engine"), recorded)) is not None:
            _check_cluster_options(self.options)
        return address

    def _traced(self, store: Store, journal: Journal) -> AbstractAsyncContextManager[None]:
        if not (setting := setting_of(self.options.get("otel"))):
            return nullcontext()
        from chargehand.trace.otel.export import export_live

        return export_live(store, journal, content=setting == "content")

    async def _drive_locally(self, run: PreparedRun, watcher: Watcher) -> list[str]:
        """Opens the pools and models, and drives the run in this process. Returns the warnings not in the journal."""
        store, journal, state, compiled = run.store, run.journal, run.state, run.compiled
        hold = hold_new_tasks.get()
        hold_new_tasks.set(bool)  # A run that one of this run's tasks starts has a reader of its own.
        current_driver.set(asyncio.current_task())
        self.enable_memory(journal, compiled)

        def observe(events: Sequence[e.Event], state: State) -> None:
            if replies is not None:
                replies.observe(events)
            sessions.observe(events)
            programs.observe(events)
            watcher.observe(events, state)

        async with AsyncExitStack() as stack:
            executor = FunctionExecutor()
            stack.push_async_callback(executor.close)
            await self.start_executor(executor, compiled, journal.values.redact)
            for model in compiled.models.values():
                await model.open()
                stack.push_async_callback(model.close)
            if replies := _reply_cache(run):
                stack.push_async_callback(replies.close)
            stack.push_async_callback((sessions := Sessions(store.cache)).close)
            stack.push_async_callback((programs := Programs()).close)
            stack.push_async_callback((folders := SharedFolders(store.cache)).close)
            stack.push_async_callback((drafts := RequestedDraftWriter(store.database, journal, state)).close)
            run_ctx = self.run_context(
                store,
                compiled,
                journal.values,
                executor,
                progress=watcher.progress,
                draft=watcher.draft,
                raw_draft=drafts.write,
                replies=replies,
                sessions=sessions,
                programs=programs,
                shared_folders=folders,
            )
            if state.origin.engine is not None:
                cluster_client.detach(store, journal, state, for_good=True)
            shared = shared_limits(self.team, compiled, run.first.policy or state.policy)
            engine = LocalEngine(journal, state, run_ctx, observe, wait=_waits(self.options), hold=hold, shared=shared)
            await engine.drive(run.first)
        return [replies.warning] if replies and replies.warning else []


async def resume_without_team(id: str, address: TemporalAddress, **options: Unpack[Options]) -> Result[Any]:
    """Resumes a run on Temporal from a machine that lacks the team's code, which only cluster workers need.

    The run keeps the team that it recorded, so only `store`, `budget`, `wait` and `watch` apply.
    """
    budget, wait = options.get("budget"), _waits(options)
    with Store(options.get("store")) as store:
        journal = store.open(id)
        watcher = _watcher(journal, options)
        leased = _take_lease(store, journal, Options(engine=str(address), budget=budget))
        state = journal.load()
        if not leased:
            await cluster_client.attach(store, journal, state, watcher, wait=wait)
        elif not state.ended or journal.inbox():
            caps = run_budget(state.policy, state.root.budget, budget)
            client = await cluster_client.connect(address, state.origin.name)
            first = e.RunResumed(state.policy, caps, replace(state.origin, engine=str(address)))
            await cluster_client.submit_run(client, store, journal, state, first, watcher, wait=wait)
        else:
            watcher.observe((), state)
        return result_of(id, state, journal.values, exact=True)


def _check_options(options: Options) -> None:
    for key in options:
        if key not in Options.__annotations__:
            raise ConfigError(f'A run has no option "{key}". {suggest(key, Options.__annotations__)}')
    if not isinstance(budget := options.get("budget"), Budget | None):
        raise ConfigError(f"budget must be a Budget, such as Budget(tokens=100_000), not {budget!r}.")
    if not isinstance(cache := options.get("cache"), bool | None):
        raise ConfigError(f"cache must be True or False, not {cache!r}.")
    if (watch := options.get("watch")) is not None and (not callable(watch) or is_async(watch)):
        raise ConfigError(f"watch must be a plain function, not {watch!r}. Async code can use `stream`.")
    if (effort := options.get("reasoning")) is not None:
        checked_effort("reasoning", effort)
    if (tokens := options.get("max_output_tokens")) is not None:
        count("max_output_tokens", tokens)
    checked_user(options.get("user"))
    check_turn_options(options)
    setting_of(options.get("otel"))


def _model_settings(options: Options) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in RUN_SETTINGS and value is not None}


def _check_cluster_options(options: Options) -> None:
    """Nothing is pickled for another machine, so a run on Temporal can only name what is already there."""
    if options.get("deps") is not None:
        raise ConfigError("`deps` can't be sent to other machines. Give them to `chargehand work --deps module:name`.")
    if not isinstance(options.get("model"), str | None):
        raise ConfigError("On Temporal, a run's `model` must be a name. A model object belongs in the team.")


def _json_inputs(inputs: object) -> dict[str, Any]:
    """The `inputs` option as the journal will give it back."""
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping) or not all(isinstance(key, str) for key in inputs):
        raise ConfigError(f"inputs must be a mapping from names to JSON data, not {repr(inputs)[:80]}.")
    try:
        plain: dict[str, Any] = json.loads(encode(json_data(dict(inputs), "inputs")))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"inputs must be JSON data: {error}.") from None
    return plain


def _take_lease(store: Store, journal: Journal, options: Options) -> bool:
    """Returns False for a run that a cluster worker drives, and raises RunBusy if `options` would change that run."""

    def would_change(origin: e.Origin) -> bool:
        files, budget, model = options.get("files"), options.get("budget"), options.get("model")
        moved = files is not None and os.path.abspath(files) != os.path.normpath(origin.folder or "")
        resettled = not _model_settings(options).items() <= origin.model_settings.items()
        return moved or resettled or budget not in (None, Budget()) or model not in (None, origin.model)

    return cluster_client.take_lease(store, journal, options.get("engine"), would_change=would_change)


def _discard(store: Store, journal: Journal) -> None:
    journal.release()
    if journal.run:
        store.remove(journal.id)


def _watcher(journal: Journal, options: Options) -> Watcher:
    return Watcher(options.get("watch"), journal)


def _waits(options: Options) -> bool:
    return options.get("wait", False)


def _caches_replies(origin: e.Origin, compiled: CompiledTeam) -> bool:
    """`cache=False` on the run turns the cache off even for a worker that asks for it."""
    return origin.cache is not False and any(member.cache for member in compiled.members.values())


def _reply_cache(run: PreparedRun) -> "ReplyCache | None":
    if not _caches_replies(run.first.origin or run.state.origin, run.compiled):
        return None
    from chargehand.agent.reply_cache import ReplyCache

    return ReplyCache(run.store.cache, run.compiled.models, run.state, run.journal.values)


def _unsupported_warnings(team: TeamDefinition) -> Iterator[str]:
    """Warnings about the settings in the workers' agent files and skills that have no effect here."""
    for worker in every_worker(team):
        yield from skill_warnings(worker)
        if worker.agent_file is not None:
            from chargehand.spec.agent_file import warnings_of

            yield from warnings_of(worker)
