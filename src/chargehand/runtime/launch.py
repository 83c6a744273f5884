"""One stretch of a run: checking the call, recording its start or resumption, and handing it to an engine.

Starts what a run needs in this process, drives it on the local engine, and puts everything away.
"""

import asyncio
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from chargehand.adapters.base import current_driver
from chargehand.agent.context import CompiledTeam, RunContext
from chargehand.agent.schema import InvalidValue, OutputSchema
from chargehand.contracts import events as e
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.json_data import json_data
from chargehand.contracts.limits import Budget
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import ROOT
from chargehand.contracts.results import Result, Update
from chargehand.core import State
from chargehand.engines.base import TemporalAddress, engine_of
from chargehand.engines.local import LocalEngine
from chargehand.handlers.function import pool_configs
from chargehand.memory import recall
from chargehand.memory.freshness import Checker
from chargehand.memory.recall import PREFIX, PreviousRun, SavedResult, to_prior_results
from chargehand.memory.record import new_memories, routing_stats_of
from chargehand.process.callables import is_async
from chargehand.process.executor import FunctionExecutor
from chargehand.runtime import cluster_client
from chargehand.runtime.watcher import Watcher
from chargehand.spec.compile import TeamCompiler
from chargehand.spec.fields import checked_user
from chargehand.spec.fingerprint import changes, team_fingerprint
from chargehand.spec.inheritance import ModelResolver, ModelSpec
from chargehand.spec.team import PlanLike, TeamDefinition, every_worker, list_tools, run_budget
from chargehand.store import Journal, Store
from chargehand.store.blobs import encode
from chargehand.store.database import StoreLocation
from chargehand.store.memory import MemoryStore
from chargehand.store.redaction import Redactor
from chargehand.trace.otel import Setting, setting_of
from chargehand.trace.result import result_of

if TYPE_CHECKING:
    from chargehand.agent.reply_cache import ReplyCache
    from chargehand.engines.cluster.temporal import TemporalClient

StartEvent = e.RunStarted | e.RunResumed
reader_behind: ContextVar[Callable[[], bool]] = ContextVar("chargehand_reader_behind", default=bool)
"""How `stream` tells the run that it starts, through any subclass's `arun`, that its reader has fallen behind."""


@dataclass(frozen=True, kw_only=True)
class Session:
    team: TeamDefinition
    budget: Budget | None = None
    model: ModelSpec = None
    files: StoreLocation = None
    inputs: Mapping[str, Any] | None = None
    user: str | None = None
    continues: str | None = None
    cache: bool | None = None
    deps: Any = None
    store: StoreLocation = field(default=None, repr=False)
    engine: str | None = None
    otel: Setting | None = None
    wait: bool = False
    watch: Callable[[Update], None] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.budget, Budget | None):
            raise ConfigError(f"budget must be a Budget, such as Budget(tokens=100_000), not {self.budget!r}.")
        if not isinstance(self.cache, bool | None):
            raise ConfigError(f"cache must be True or False, not {self.cache!r}.")
        if self.watch is not None and (not callable(self.watch) or is_async(self.watch)):
            raise ConfigError(f"watch must be a plain function, not {self.watch!r}. Async code can use `stream`.")
        checked_user(self.user)
        setting_of(self.otel)

    async def start(
        self, goal: str, id: str | None, plan: PlanLike | None, scratch: StoreLocation = None
    ) -> Result[Any]:
        """With `scratch`, the run is kept there, and the store is only read."""
        if not isinstance(goal, str) or not goal.strip():
            raise ConfigError(f"The goal must be some text, not {goal!r}.")
        packet = Packet(id=ROOT, worker=self.team.name, objective=goal, inputs=_checked(self.inputs))
        address = self._address() if scratch is None else None
        link = await self._connect(address)
        await list_tools(self.team)
        with Store(self.store) as past, nullcontext(past) if scratch is None else Store(scratch) as store:
            redact = Redactor(self.deps)
            earlier = None if self.continues is None else PreviousRun(past, self.continues, self.user, redact)
            folder = earlier.folder if earlier and self.files is None else self.files
            layout = TeamCompiler(self.team, folder, plan, cache=self.cache, experience=past.experience(self.team.name))
            resolver = ModelResolver(self.model)
            id = f"{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}" if id is None else id
            journal = store.create(id, self.team.name, redact(goal))
            values = journal.values
            values.redact = redact
            compiled, policy = layout.compile_team(resolver, values, here=address is None)
            del layout  # It holds every packet of a written plan, which the run no longer needs.
            origin, budget = (
                self._origin(compiled, resolver, address),
                run_budget(policy, self.team.budget, self.budget),
            )
            # Only a model can use what is in memory.
            memories = past.memories if compiled.models and past.exists else None
            if memories is not None:
                packet = replace(packet, constraints=recall.recall_rules(memories, self.team.name, self.user))
            checker = Checker(compiled, store.cache, redact)
            carried = await earlier.findings(origin, packet, policy, checker) if earlier else []
            recalled = await self._recall(memories, origin, packet, compiled, carried, checker) if memories else []
            try:
                found = (*to_prior_results(carried, PREFIX, values), *to_prior_results(recalled, "memory", values))
                first = e.RunStarted(secrets.token_hex(16), values.put(packet), policy, budget, origin, found)
            except ValueError as error:
                raise ConfigError(f"What the run starts with can't be stored: {error}.") from None
            async with self._traced(store, journal):
                return await self._execute(link, store, journal, State(), compiled, first)

    async def resume(self, id: str) -> Result[Any]:
        if self.continues is not None:
            raise ConfigError("`continues` starts a new run with a new goal. Resume without it, or pass it to `run`.")
        if self.inputs is not None:
            raise ConfigError("A run keeps the `inputs` that it began with. Resume without them, or start a new run.")
        with Store(self.store) as store:
            journal = store.open(id)
            journal.values.redact = Redactor(self.deps)
            if self.user is not None:
                require_user(id, journal.load().origin, self.user)
            if not cluster_client.take_lease(store, journal, self.engine, changes=self._changes):
                state = journal.load()
                async with self._traced(store, journal):
                    await cluster_client.attach(store, journal, state, Watcher(self.watch, journal), wait=self.wait)
                return self._result(journal, state)
            state = journal.load()
            if state.ended and not journal.inbox():
                return self._result(journal, state)
            origin, plan = state.origin, state.rules(state.root).plan
            address = self._address(origin.engine)
            cache, experience = origin.cache if self.cache is None else self.cache, store.experience(origin.name)
            folder = self.files or origin.folder
            await list_tools(self.team)
            layout = TeamCompiler(self.team, folder, None, resuming=True, cache=cache, experience=experience)
            resolver = ModelResolver(self.model or origin.model, origin.default_model)
            compiled, policy = layout.compile_team(resolver, journal.values, plan, here=address is None)
            now = self._origin(compiled, resolver, address)
            now = replace(now, team=now.team or origin.team, directory=origin.directory, cache=cache, user=origin.user)
            budget = run_budget(policy, state.root.budget, self.budget)
            first = e.RunResumed(policy, budget, now, changes(state, policy, now.outline))
            async with self._traced(store, journal):
                return await self._execute(await self._connect(address), store, journal, state, compiled, first)

    def _traced(self, store: Store, journal: Journal) -> AbstractAsyncContextManager[None]:
        if not (setting := setting_of(self.otel)):
            return nullcontext()
        from chargehand.trace.otel.export import export_live

        return export_live(store, journal, content=setting == "content")

    def _changes(self, origin: e.Origin) -> bool:
        moved = self.files is not None and os.path.abspath(self.files) != os.path.normpath(origin.folder or "")
        return moved or self.budget not in (None, Budget()) or self.model not in (None, origin.model)

    async def _connect(self, address: TemporalAddress | None) -> "TemporalClient | None":
        return None if address is None else await cluster_client.connect(address, self.team.name)

    def _address(self, recorded: str | None = None) -> TemporalAddress | None:
        if (address := engine_of(self.engine, recorded)) is not None:
            cluster_client.check_options(self.deps, self.model)
        return address

    async def _recall(
        self,
        memories: MemoryStore,
        origin: e.Origin,
        packet: Packet,
        compiled: CompiledTeam,
        known: list[SavedResult],
        checker: Checker,
    ) -> list[SavedResult]:
        small = any(model.profile.small for model in compiled.models.values())
        found = recall.recall_facts(memories, origin.name, origin.user, packet.objective, small=small)
        if self.team.memory:
            found += await recall.recall_relevant(memories, origin, packet, [*known, *found], checker, small=small)
        return found

    def _origin(self, compiled: CompiledTeam, resolver: ModelResolver, address: TemporalAddress | None) -> e.Origin:
        model = resolver.override if isinstance(resolver.override, str | None) else resolver.override.name
        folder = str(compiled.folder) if compiled.folder else None
        name, source, engine = self.team.name, self.team._source, str(address) if address else None
        origin = e.Origin(
            name, source, os.getcwd(), model, resolver.default, folder, team_fingerprint(compiled), self.cache, engine
        )
        return replace(origin, user=self.user)

    async def _execute(
        self,
        link: "TemporalClient | None",
        store: Store,
        journal: Journal,
        state: State,
        compiled: CompiledTeam,
        first: StartEvent,
    ) -> Result[Any]:
        if link is None:
            return self._result(journal, state, await run_locally(self, store, journal, state, compiled, first))
        watcher = Watcher(self.watch, journal)
        await cluster_client.submit_run(link, store, journal, state, first, watcher, wait=self.wait)
        uncached = state.origin.cache is not False and any(member.cache for member in compiled.members.values())
        return self._result(journal, state, [cluster_client.NO_CACHE] if uncached else [])

    def _result(self, journal: Journal, state: State, unrecorded: Sequence[str] = ()) -> Result[Any]:
        result = result_of(journal.id, state, journal.values, exact=True)
        warnings = [*result.warnings, *_lost_in_agent_files(self.team), *unrecorded]
        if self.team.output is not None and state.root.outcome is not None:
            try:
                result = replace(result, output=OutputSchema(self.team.output).build(result.output))
            except InvalidValue as error:
                warnings.append(f"The output does not fit the team's type: {error}")
        return replace(result, warnings=tuple(warnings))


def require_user(id: str, origin: e.Origin, user: str | None) -> None:
    """Raises ConfigError if a user is named who is not the run's."""
    if user not in (None, origin.user):
        raise ConfigError(f'Run "{id}" was not started for the user "{user}", and keeps its own. Start a new run.')


def _lost_in_agent_files(team: TeamDefinition) -> Iterator[str]:
    for worker in every_worker(team):
        if worker.agent_file is not None:
            from chargehand.spec.agent_file import warnings_of

            yield from warnings_of(worker)


def _checked(inputs: object) -> dict[str, Any]:
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping) or not all(isinstance(key, str) for key in inputs):
        raise ConfigError(f"inputs must be a mapping from names to JSON data, not {repr(inputs)[:80]}.")
    try:
        plain: dict[str, Any] = json.loads(encode(json_data(dict(inputs), "inputs")))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"inputs must be JSON data: {error}.") from None
    return plain


async def run_locally(
    session: "Session",
    store: Store,
    journal: Journal,
    state: State,
    compiled: CompiledTeam,
    first: e.RunStarted | e.RunResumed,
) -> list[str]:
    """Returns the warnings that the journal does not hold."""
    watcher, behind = Watcher(session.watch, journal), reader_behind.get()
    reader_behind.set(bool)  # A run that one of this run's tasks starts has a reader of its own.
    current_driver.set(asyncio.current_task())
    journal.lessons = new_memories if session.team.memory and compiled.models else None
    journal.experience = routing_stats_of

    def observe(events: Sequence[e.Event], state: State) -> None:
        if replies is not None:
            replies.observe(events)
        watcher.observe(events, state)

    async with AsyncExitStack() as stack:
        runner = FunctionExecutor()
        stack.push_async_callback(runner.close)
        await runner.start(
            compiled.blocking_code(), pool_configs(compiled, session.deps, journal.values.redact), session.deps
        )
        for model in compiled.models.values():
            await model.open()
            stack.push_async_callback(model.close)
        if replies := _cache(store, journal, state, compiled, first.origin or state.origin):
            stack.push_async_callback(replies.close)
        cache, progress = str(store.cache), watcher.progress
        run_ctx = RunContext(compiled, journal.values, runner, session.deps, cache, progress=progress, replies=replies)
        if state.origin.engine is not None:
            cluster_client.detach(store, journal, state, for_good=True)
        await LocalEngine(journal, state, run_ctx, observe, wait=session.wait, behind=behind).drive(first)
    return [replies.warning] if replies and replies.warning else []


def _cache(
    store: Store, journal: Journal, state: State, compiled: CompiledTeam, origin: e.Origin
) -> "ReplyCache | None":
    """Turned off for the run, it is off even for a worker that asks for it."""
    if origin.cache is False or not any(member.cache for member in compiled.members.values()):
        return None
    from chargehand.agent.reply_cache import ReplyCache

    return ReplyCache(store.cache, compiled.models, state, journal.values)
