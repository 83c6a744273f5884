"""A `chargehand work` process: serves one team's runs on Temporal.

The process has its own copy of the team's code, and refuses a run that was started with a different team.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import msgspec

from chargehand.agent.context import CompiledTeam, RunContext
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.events import Origin
from chargehand.contracts.limits import ModelProfile, count
from chargehand.contracts.messages import ModelError, ModelReply, ModelRequest
from chargehand.contracts.policies import DEFAULT_POOL, ROOT, Policy
from chargehand.engines.base import engine_of
from chargehand.engines.cluster.coordinator import Coordinator, Poller, SendBatch
from chargehand.engines.cluster.drafts import DraftWriter
from chargehand.engines.cluster.executor import Executor
from chargehand.engines.cluster.liveness import ProcessHeartbeat, process_name
from chargehand.engines.cluster.threads import in_thread
from chargehand.handlers.environments import CLUSTER_IDLE_SECONDS, Sessions
from chargehand.handlers.shared_folders import SharedFolders
from chargehand.models import Model, Progress, resolve
from chargehand.models.protocol import Write, call_streaming
from chargehand.models.search import search_client
from chargehand.process.executor import FunctionExecutor, call_owner
from chargehand.runtime.cluster_client import connect
from chargehand.runtime.launch import Launcher
from chargehand.runtime.shared_limits import shared_limits
from chargehand.spec.compile import TeamCompiler
from chargehand.spec.fingerprint import differences, team_fingerprint
from chargehand.spec.model_resolver import ModelResolver, ModelSpec, recorded_model
from chargehand.spec.team import TEAMS, TeamDefinition
from chargehand.store import BlobStore, Store
from chargehand.store.blobs import encode
from chargehand.store.call_queue import CallQueue, ProcessRegistry, RunManifest, read_manifest
from chargehand.store.database import StoreLocation
from chargehand.store.lease import RunBusy
from chargehand.tools.toolsmith.program import Programs

if TYPE_CHECKING:
    from chargehand.engines.cluster.workflows import WorkflowInput

IDLE_SECONDS = 120.0
"""What has been set up for a run is dropped when none of its calls has arrived for this long."""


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
) -> AsyncIterator["WorkerHandle"]:
    """Serves the team's runs for as long as the block lasts. `model` replaces the model that a run names."""
    if (address := engine_of(engine)) is None:
        raise ConfigError("A worker process needs --engine temporal://HOST:PORT/NAMESPACE, or CHARGEHAND_ENGINE.")
    members = TeamCompiler(team, None, None, resuming=True).members
    pools = list(dict.fromkeys(pools or [DEFAULT_POOL]))
    known = {DEFAULT_POOL, *(each.pool for each in members.values())}
    for pool in pools:
        if pool not in known:
            raise ConfigError(f'No worker of team "{team.name}" is in a pool "{pool}". {suggest(pool, known)}')
    count("--slots", slots)
    client = await connect(address, team.name)
    from chargehand.engines.cluster.worker import ClusterWorker

    async with AsyncExitStack() as stack:
        opened = stack.enter_context(Store(store))
        launcher = Launcher(team, deps=deps, model=model, otel=False)
        host = WorkerHost(launcher, opened, stack)
        heartbeat = ProcessHeartbeat(ProcessRegistry(opened.database), team.name, pools, slots)
        host.executor = Executor(CallQueue(opened.database), heartbeat)
        ours = CompiledTeam({key: member for key, member in members.items() if member.pool in pools}, {})
        stack.push_async_callback(host.functions.close)
        await launcher.start_executor(host.functions, ours, launcher.redactor())
        await stack.enter_async_context(heartbeat.running())
        stack.callback(asyncio.create_task(host.executor.watch()).cancel)
        drain = asyncio.Event()
        served = asyncio.create_task(ClusterWorker(client, host, pools, slots).serve(drain))
        handle = WorkerHandle(drain, host.executor, heartbeat, served)
        try:
            yield handle
        finally:
            drain.set()
            handle.stop()
            await served


@dataclass(frozen=True)
class WorkerHandle:
    """What the caller of `serve_cluster_worker` can watch and stop."""

    drain: asyncio.Event
    executor: Executor
    heartbeat: ProcessHeartbeat
    served: "asyncio.Task[None]"
    """Ends when the process has drained."""

    def stop(self) -> None:
        """The first call takes no more work and lets the running calls end. A second call abandons those calls."""
        if self.drain.is_set():
            self.executor.abort()
        self.heartbeat.slots = 0
        self.drain.set()


class WorkerHost:
    """Gives `ClusterWorker` the team: builds a context for each run, and coordinates it or makes its calls."""

    def __init__(self, launcher: Launcher, store: Store, stack: AsyncExitStack) -> None:
        self.functions = FunctionExecutor()
        self.executor: Executor
        self._launcher, self._store = launcher, store
        self._call_queue = CallQueue(store.database)
        self._poller = Poller(self._call_queue)
        self._models = LazyModels(stack)
        self._hosted: dict[int, _HostedRun] = {}
        self._sessions = Sessions(store.cache, idle=CLUSTER_IDLE_SECONDS)
        stack.push_async_callback(self._sessions.close)
        self._programs = Programs()
        stack.push_async_callback(self._programs.close)
        self._folders = SharedFolders(store.cache)
        stack.push_async_callback(self._folders.close)

    async def load_run(self, request: "WorkflowInput") -> bool:
        """Builds or refreshes the run's context. Returns False if the run is not published in this store.

        Raises ConfigError if the run's team differs from this process's.
        """
        text = await in_thread(self._call_queue.posting, request.run)
        hosted, now = self._hosted.get(request.run), time.monotonic()
        if text is None:
            return False
        if hosted is None or hosted.manifest != text:
            manifest = read_manifest(text)
            if manifest.nonce != request.nonce:
                return False
            self._hosted = {run: each for run, each in self._hosted.items() if each.last_used > now - IDLE_SECONDS}
            try:
                run_ctx = self._build_context(request.run, manifest)
            except ConfigError as error:
                why = f'{process_name()} refuses run "{request.id}": {self._launcher.redactor()(str(error))}'
                await in_thread(self._call_queue.refuse, request.run, why)
                raise ConfigError(why) from None
            hosted = self._hosted[request.run] = _HostedRun(text, manifest.nonce, run_ctx, now, manifest.origin.user)
        hosted.last_used = now
        return hosted.nonce == request.nonce

    async def execute_batch(self, request: "WorkflowInput") -> bool:
        hosted = self._hosted[request.run]
        call_owner.set(hosted.user)
        return await self.executor.execute_batch(hosted.run_ctx, request.run, request.envelope)

    async def coordinate(self, request: "WorkflowInput", send: SendBatch, leave: asyncio.Event) -> bool:
        hosted = self._hosted[request.run]
        journal = await in_thread(self._store.open, request.id, kept=False)
        try:
            await in_thread(journal.acquire)
            if await in_thread(self._call_queue.posting, request.run) != hosted.manifest:
                return False  # The run was resumed with another team, or moved, before the lease was free.
            journal.values.redact = hosted.run_ctx.values.redact
            self._launcher.enable_memory(journal, hosted.run_ctx.compiled)
            state, run_ctx = await in_thread(journal.load), replace(hosted.run_ctx, values=journal.values)
            shared = shared_limits(self._launcher.team, run_ctx.compiled, state.policy)
            coordinator = Coordinator(self._store.database, journal, state, run_ctx, send, process_name(), shared)
            with self._poller.wakeup(request.run) as wakeup:
                return await coordinator.drive(wakeup, leave, self.executor.connected)
        except RunBusy:
            return False
        finally:
            await in_thread(journal.release)

    async def uncoordinated(self, *, running: bool) -> list[tuple[str, int, str]]:
        """The id, number and nonce of each published run that is due and that no process holds."""

        def query() -> list[tuple[str, int, str]]:
            due = self._call_queue.due(self._launcher.team.name, running=running)
            live = self._store.database.leased([id for _, id in due])
            free = ((id, run, self._call_queue.posting(run)) for run, id in due if id not in live)
            return [(id, run, read_manifest(text).nonce) for id, run, text in free if text]

        return await in_thread(query)

    def _build_context(self, run: int, manifest: RunManifest) -> RunContext:
        """Compiles this process's team as the run asked for it, and checks that it is the team the run recorded."""
        store = self._store
        origin, rules = manifest.origin, manifest.policy.workers[ROOT].team
        assert rules is not None
        # A built-in team reads the folder that its run was started in, wherever this process was started.
        folder = origin.folder or (origin.directory if origin.team in TEAMS else None)
        compiled, policy, _, _ = self._launcher.compile(
            origin=msgspec.structs.replace(origin, folder=folder, cache=None),
            recorded_plan=rules.plan,
            experience=store.experience(origin.name),
            resolver=self._models.resolver(self._launcher.options.get("model") or recorded_model(origin), origin),
            local=False,
        )
        # The recorded policy has been through JSON, which turns 600 into 600.0, so this one must go through it too.
        policy = msgspec.json.decode(encode(policy), type=Policy)
        if found := differences(manifest.policy, origin.outline, policy, team_fingerprint(compiled)):
            more = f" And {len(found) - 5} more." if len(found) > 5 else ""
            raise ConfigError(f"its team differs. {' '.join(each[0].upper() + each[1:] for each in found[:5])}{more}")
        values = BlobStore(store.database, run)
        values.redact = self._launcher.redactor()
        report, draft = self.executor.reporter(run, values), DraftWriter(store.database, run)
        return self._launcher.run_context(
            store,
            compiled,
            values,
            self.functions,
            report=report,
            sessions=self._sessions,
            programs=self._programs,
            shared_folders=self._folders,
            draft=draft,
        )


@dataclass
class _HostedRun:
    """A run's context, which lasts for as long as the text of its manifest stays the same."""

    manifest: str
    nonce: str
    run_ctx: RunContext
    last_used: float
    user: str | None


class LazyModels:
    """The models of a worker process, which all its runs share. `stack` closes those that were opened."""

    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._models: dict[tuple[object, ...], tuple[str | Model, Model]] = {}

    def resolver(self, override: ModelSpec, origin: Origin) -> ModelResolver:
        """A resolver for one run. The default model that its `origin` records overrides this process's."""
        return _SharedModelResolver(self, override, origin)

    def shared(self, named: str | Model, settings: Mapping[str, Any]) -> Model:
        """Models are keyed by what the team wrote, since two models of one name may be on different servers."""
        identity = named if isinstance(named, str) else id(named)
        if (key := (identity, *sorted(settings.items()))) not in self._models:
            # `named` is kept so that no other object gets its id.
            self._models[key] = named, _LazyModel(resolve(named, **settings), self._stack)
        return self._models[key][1]


class _SharedModelResolver(ModelResolver):
    def __init__(self, models: LazyModels, override: ModelSpec, origin: Origin) -> None:
        super().__init__(override)
        self.default, self.settings, self._shared_models = origin.default_model, origin.model_settings, models

    def _resolve(self, named: str | Model) -> Model:
        return self._shared_models.shared(named, self.settings)


class _LazyModel:
    """Opens a model at its first call, since a machine may have keys or weights only for its own pool's models."""

    def __init__(self, model: Model, stack: AsyncExitStack) -> None:
        self.name, self._model, self._stack = model.name, model, stack
        self.__wrapped__ = model
        self.overrides: Mapping[str, Any] = getattr(model, "overrides", {})
        self._opening, self._opened = asyncio.Lock(), False

    @property
    def profile(self) -> ModelProfile:
        return self._model.profile

    @property
    def search_client(self) -> object:
        return search_client(self._model)

    async def open(self) -> None:
        async with self._opening:
            if not self._opened:
                await self._model.open()
                self._opened = True
                self._stack.push_async_callback(self._model.close)

    async def complete(self, request: ModelRequest, progress: Progress) -> ModelReply:
        return await self.complete_streaming(request, progress, None)

    async def complete_streaming(self, request: ModelRequest, progress: Progress, write: Write | None) -> ModelReply:
        try:
            await self.open()
        except ConfigError as error:
            raise ModelError("auth", f"On {process_name()}: {error}") from None
        return await call_streaming(self._model, request, progress, write)

    async def close(self) -> None:
        """Does nothing: the process's exit stack closes the model."""
