"""A team in a worker process. Its code is found here by name, and is checked against what each run was started with.

A worker process's models, which all its runs share.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import msgspec

from chargehand.agent.context import CompiledTeam, RunContext
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import ModelProfile, count
from chargehand.contracts.messages import ModelError, ModelReply, ModelRequest
from chargehand.contracts.policies import DEFAULT_POOL, ROOT, Policy
from chargehand.engines.base import engine_of
from chargehand.engines.cluster.coordinator import Coordinator, Poller, SendBatch
from chargehand.engines.cluster.executor import Executor, ProcessHeartbeat, process_name
from chargehand.engines.cluster.threads import in_thread
from chargehand.models import Model, Progress, resolve
from chargehand.process.executor import FunctionExecutor
from chargehand.runtime.cluster_client import connect
from chargehand.runtime.launch import Launcher
from chargehand.spec.compile import TeamCompiler
from chargehand.spec.fingerprint import differences, team_fingerprint
from chargehand.spec.inheritance import ModelResolver, ModelSpec
from chargehand.spec.team import TEAMS, TeamDefinition
from chargehand.store import BlobStore, Store
from chargehand.store.blobs import encode
from chargehand.store.call_queue import CallQueue, ProcessRegistry, read_manifest
from chargehand.store.database import StoreLocation
from chargehand.store.lease import RunBusy

if TYPE_CHECKING:
    from chargehand.engines.cluster.workflows import WorkflowInput

IDLE_SECONDS = 120.0
"""What has been set up for a run is dropped when none of its calls has come for this long."""


@dataclass
class _HostedRun:
    posting: str
    run_ctx: RunContext
    used: float


class WorkerHost:
    def __init__(self, launcher: Launcher, store: Store, stack: AsyncExitStack) -> None:
        self.runner = FunctionExecutor()
        self.executor: Executor
        self._launcher, self._store = launcher, store
        self._dispatches = CallQueue(store.database)
        self._poller = Poller(self._dispatches)
        self._models = LazyModels(stack)
        self._hosted: dict[int, _HostedRun] = {}

    async def knows(self, ticket: "WorkflowInput") -> bool:
        """Raises ConfigError if the run's team is not this one."""
        text = await in_thread(self._dispatches.posting, ticket.run)
        hosted, now = self._hosted.get(ticket.run), time.monotonic()
        if text is None or ticket.nonce not in text:
            return False
        if hosted is None or hosted.posting != text:
            self._hosted = {run: each for run, each in self._hosted.items() if each.used > now - IDLE_SECONDS}
            try:
                hosted = self._hosted[ticket.run] = _HostedRun(text, self._run_ctx(ticket.run, text), now)
            except ConfigError as error:
                why = f'{process_name()} refuses run "{ticket.id}": {self._launcher.redactor()(str(error))}'
                await in_thread(self._dispatches.refuse, ticket.run, why)
                raise ConfigError(why) from None
        hosted.used = now
        return True

    async def deliver(self, ticket: "WorkflowInput") -> bool:
        return await self.executor.deliver(self._hosted[ticket.run].run_ctx, ticket.run, ticket.envelope)

    async def supervise(self, ticket: "WorkflowInput", send: SendBatch, leave: asyncio.Event) -> bool:
        hosted = self._hosted[ticket.run]
        journal = await in_thread(self._store.open, ticket.id, kept=False)
        try:
            await in_thread(journal.acquire)
            if await in_thread(self._dispatches.posting, ticket.run) != hosted.posting:
                return False  # It was resumed with another team, or moved, before the lease was free.
            journal.values.redact = hosted.run_ctx.values.redact
            self._launcher.enable_memory(journal, hosted.run_ctx.compiled)
            state, run_ctx = await in_thread(journal.load), replace(hosted.run_ctx, values=journal.values)
            supervising = Coordinator(self._store.database, journal, state, run_ctx, send, process_name())
            with self._poller.bell(ticket.run) as bell:
                return await supervising.drive(bell, leave, self.executor.in_touch)
        except RunBusy:
            return False
        finally:
            await in_thread(journal.release)

    async def unsupervised(self, *, running: bool) -> list[tuple[str, int, str]]:
        def look() -> list[tuple[str, int, str]]:
            due = self._dispatches.due(self._launcher.team.name, running=running)
            live = self._store.database.leased([id for _, id in due])
            free = ((id, run, self._dispatches.posting(run)) for run, id in due if id not in live)
            return [(id, run, read_manifest(text).nonce) for id, run, text in free if text]

        return await in_thread(look)

    def _run_ctx(self, run: int, text: str) -> RunContext:
        posting, store = read_manifest(text), self._store
        origin, rules = posting.origin, posting.policy.workers[ROOT].team
        assert rules is not None
        # A built-in team reads the folder that its run was started in, wherever this process was.
        folder = origin.folder or (origin.directory if origin.team in TEAMS else None)
        compiled, policy, _, _ = self._launcher.compile(
            origin=msgspec.structs.replace(origin, folder=folder, cache=None),
            recorded_plan=rules.plan,
            experience=store.experience(origin.name),
            resolver=self._models.resolver(self._launcher.options.get("model") or origin.model, origin.default_model),
            local=False,
        )
        policy = msgspec.json.decode(encode(policy), type=Policy)  # As the run's has been, in which 600 is 600.0.
        if found := differences(posting.policy, origin.outline, policy, team_fingerprint(compiled)):
            more = f" And {len(found) - 5} more." if len(found) > 5 else ""
            raise ConfigError(f"its team differs. {' '.join(each[0].upper() + each[1:] for each in found[:5])}{more}")
        values = BlobStore(store.database, run)
        values.redact = self._launcher.redactor()
        report = self.executor.reporter(run, values)
        return self._launcher.run_context(store, compiled, values, self.runner, report=report)


@dataclass(frozen=True)
class WorkerHandle:
    drain: asyncio.Event
    executor: Executor
    presence: ProcessHeartbeat
    served: "asyncio.Task[None]"
    """Ends when the process has drained."""

    def stop(self) -> None:
        """The first time, it takes no more work and lets its calls end. The second, it gives those up."""
        if self.drain.is_set():
            self.executor.abort()
        self.presence.slots = 0
        self.drain.set()


@asynccontextmanager
async def serve_cluster_worker(
    team: TeamDefinition,
    *,
    engine: str | None = None,
    store: StoreLocation = None,
    pools: Sequence[str] = (),
    slots: int = 8,
    deps: Any = None,
    model: ModelSpec = None,
) -> AsyncIterator[WorkerHandle]:
    """Serves the team's runs for as long as the block lasts. `model` stands in for the one that a run names."""
    if (address := engine_of(engine)) is None:
        raise ConfigError("A worker process needs --engine temporal://HOST:PORT/NAMESPACE, or CHARGEHAND_ENGINE.")
    members = TeamCompiler(team, None, None, resuming=True).members
    pools, known = (
        list(dict.fromkeys(pools or [DEFAULT_POOL])),
        {DEFAULT_POOL, *(each.pool for each in members.values())},
    )
    for pool in pools:
        if pool not in known:
            raise ConfigError(f'No worker of team "{team.name}" is in a pool "{pool}". {suggest(pool, known)}')
    count("--slots", slots)
    link = await connect(address, team.name)
    from chargehand.engines.cluster.worker import ClusterWorker

    async with AsyncExitStack() as stack:
        opened = stack.enter_context(Store(store))
        launcher = Launcher(team, deps=deps, model=model, otel=False)
        host = WorkerHost(launcher, opened, stack)
        presence = ProcessHeartbeat(ProcessRegistry(opened.database), team.name, pools, slots)
        host.executor = Executor(CallQueue(opened.database), presence)
        ours = CompiledTeam({key: member for key, member in members.items() if member.pool in pools}, {})
        stack.push_async_callback(host.runner.close)
        await launcher.start_executor(host.runner, ours, launcher.redactor())
        await stack.enter_async_context(presence.shown())
        stack.callback(asyncio.create_task(host.executor.watch()).cancel)
        drain = asyncio.Event()
        served = asyncio.create_task(ClusterWorker(link, host, pools, slots).serve(drain))
        state = WorkerHandle(drain, host.executor, presence, served)
        try:
            yield state
        finally:
            drain.set()
            state.stop()
            await served


class LazyModels:
    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._models: dict[str | int, Model] = {}

    def resolver(self, override: ModelSpec, default: str | None) -> ModelResolver:
        """For one run. Its default is the one that it recorded, whatever this process's is."""
        return _SharedModelResolver(self, override, default)

    def shared(self, named: str | Model) -> Model:
        """By what the team wrote, since two models of one name may be on different servers."""
        identity = named if isinstance(named, str) else id(named)
        if identity not in self._models:
            self._models[identity] = _LazyModel(resolve(named), self._stack)
        return self._models[identity]


class _SharedModelResolver(ModelResolver):
    def __init__(self, models: LazyModels, override: ModelSpec, default: str | None) -> None:
        super().__init__(override)
        self.default, self._late = default, models

    def _key(self, named: str | Model) -> str:
        return super()._key(self._late.shared(named))


class _LazyModel:
    """Opens a model at its first call, since a machine may have the key or the weights of only its own pool's."""

    def __init__(self, model: Model, stack: AsyncExitStack) -> None:
        self.name, self._model, self._stack = model.name, model, stack
        self._opening, self._opened = asyncio.Lock(), False

    @property
    def profile(self) -> ModelProfile:
        return self._model.profile

    async def open(self) -> None:
        async with self._opening:
            if not self._opened:
                await self._model.open()
                self._opened = True
                self._stack.push_async_callback(self._model.close)

    async def complete(self, request: ModelRequest, progress: Progress) -> ModelReply:
        try:
            await self.open()
        except ConfigError as error:
            raise ModelError("auth", f"On {process_name()}: {error}") from None
        return await self._model.complete(request, progress)

    async def close(self) -> None:
        """The process's stack closes it."""
