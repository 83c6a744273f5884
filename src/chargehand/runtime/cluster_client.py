"""The client's side of a run on Temporal: publishes the run in the store for cluster workers, and follows it."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.errors import ConfigError
from chargehand.core import State, apply_event
from chargehand.core.answering import answering_call
from chargehand.engines.base import TemporalAddress, engine_of
from chargehand.engines.cluster.drafts import DRAFT_SECONDS, read_draft
from chargehand.engines.local import after_commit
from chargehand.runtime.watcher import Watcher
from chargehand.store import Journal, Store
from chargehand.store.call_queue import CallQueue, RunManifest, publish_run, read_manifest
from chargehand.store.database import ConnectionLost, Database
from chargehand.store.journal import Record
from chargehand.store.lease import RunBusy
from chargehand.trace.stalls import find_stalls

if TYPE_CHECKING:
    from chargehand.engines.cluster.temporal import TemporalClient

T = TypeVar("T")
QUICKEST_POLL, SLOWEST_POLL = 0.02, 0.2
STALL_CHECK_SECONDS = 3.0
RELEASE_SECONDS = 2.0
START_RETRY_SECONDS = 1.0


async def connect(address: TemporalAddress, team: str) -> "TemporalClient":
    """Connects to Temporal. The SDK is an optional extra, so it is imported only here."""
    try:
        from chargehand.engines.cluster import temporal
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] != "temporalio":
            raise
        raise ConfigError('The Temporal engine needs its extra: pip install ".[temporal]".') from None
    return await temporal.connect(address, team)


def take_lease(store: Store, journal: Journal, engine: str | None, *, would_change: Callable[[e.Origin], bool]) -> bool:
    """Takes the run's lease. Returns False if a cluster worker holds it, so that the caller can only follow.

    Raises RunBusy if any other process holds the lease, or if the caller `would_change` a run that is under way.
    """
    try:
        journal.acquire()
    except RunBusy:
        text = CallQueue(store.database).posting(journal.run)
        origin = read_manifest(text).origin if text else None
        if origin is None or engine_of(engine, origin.engine) is None:
            raise
        if would_change(origin):
            raise RunBusy(f'Run "{journal.id}" is under way, and can be changed only when it waits.') from None
        return False
    return True


async def submit_run(
    client: "TemporalClient",
    store: Store,
    journal: Journal,
    state: State,
    first: e.RunStarted | e.RunResumed,
    watcher: Watcher,
    *,
    wait: bool,
) -> None:
    """Hands the run to the cluster workers, and follows it until it ends or waits."""
    _publish(journal, state, first)
    watcher.observe([first], state)
    await _follow(store, journal, state, client, watcher, wait=wait)


async def attach(store: Store, journal: Journal, state: State, watcher: Watcher, *, wait: bool) -> None:
    """Follows a run that a cluster worker already drives."""
    watcher.observe([e.RunResumed(state.policy)], state)
    await _follow(store, journal, state, None, watcher, wait=wait)


def detach(store: Store, journal: Journal, state: State, *, for_good: bool) -> None:
    """Pauses a published run whose lease the caller holds. With `for_good`, the run also leaves the cluster."""
    from chargehand.engines.cluster.coordinator import reclaim_run
    from chargehand.engines.cluster.liveness import process_name

    reclaim_run(store.database, journal, state, process_name(), for_good=for_good)


def _publish(journal: Journal, state: State, first: e.RunStarted | e.RunResumed) -> None:
    """Records the first event and the run's manifest. Every decision is left to the run's coordinator."""
    apply_event(state, first, time.time())
    policy = state.policy
    workers = {
        key: replace(each, team=replace(each.team, plan=each.team.plan.gist()))
        if each.team is not None and each.team.plan is not None
        else each
        for key, each in policy.workers.items()
        if key in state.origin.outline
    }
    manifest = RunManifest(state.nonce, state.origin, replace(policy, workers=workers))
    batch = journal.prepare([first], state)._replace(also=partial(publish_run, posting=manifest))
    journal.commit(batch)
    journal.flush()
    journal.values.saved(batch.blobs)
    journal.release()
    after_commit.get()()


async def _follow(
    store: Store, journal: Journal, state: State, client: "TemporalClient | None", watcher: Watcher, *, wait: bool
) -> None:
    """Applies the coordinator's records to `state` until the run ends or waits. Cancelling leaves the run going."""
    seq, pause, next_check, warned = journal.seq, QUICKEST_POLL, time.monotonic() + STALL_CHECK_SECONDS, set[str]()
    starting = asyncio.create_task(_ensure_coordinator(client, journal, state)) if client else None
    read = partial(_read_when_available, store.database, watcher)
    try:
        while True:
            # In this order, so that a control message which has just been taken from the inbox shows in the records.
            controls = await read(journal.inbox)
            records = await read(partial(_records, journal, seq))
            for at, committed in groupby(records, key=lambda record: record.at):
                events = [record.event for record in committed]
                for event in events:
                    apply_event(state, event, at)
                watcher.observe(events, state)
            seq += len(records)
            if records and starting is not None:
                starting.cancel()
            # After any record, poll once more, since the watcher may have answered a request.
            idle = state.status != "running" and not controls and not records
            if idle and not (wait and state.requests and not state.ended):
                return await _wait_for_release(journal)
            if time.monotonic() >= next_check:
                found = await read(partial(find_stalls, store.database, journal, state))
                for message in {each.message for each in found} - warned:
                    watcher.warn(message)
                warned, next_check = {each.message for each in found}, time.monotonic() + STALL_CHECK_SECONDS
            pause = QUICKEST_POLL if records else min(SLOWEST_POLL, pause * 1.3)
            if watcher.draft and (call := answering_call(state)) is not None:
                if (draft := await read(partial(read_draft, store.database, journal.run, call))) is not None:
                    watcher.replace_draft(call, draft)
                pause = min(pause, DRAFT_SECONDS)
            await asyncio.sleep(pause)
    finally:
        if starting is not None:
            starting.cancel()


def _records(journal: Journal, after: int) -> list[Record]:
    return list(journal.records(after))


async def _read_when_available(database: Database, watcher: Watcher, read: Callable[[], T]) -> T:
    """Retries `read` while the store is unreachable, since the run outlasts an outage.

    No thread does the waiting, so Ctrl-C is prompt.
    """
    patience, database.patience, warned = database.patience, 0, False
    try:
        while True:
            try:
                return await asyncio.to_thread(read)
            except ConnectionLost as error:
                if not warned:
                    watcher.warn(f"The run goes on when the store is back. {error}")
                warned = True
                await asyncio.sleep(SLOWEST_POLL)
    finally:
        database.patience = patience


async def _ensure_coordinator(client: "TemporalClient", journal: Journal, state: State) -> None:
    """Starts the run's workflow repeatedly until cancelled, since the previous one may be open and about to end."""
    while True:
        await client.start_run(journal.id, journal.run, state.nonce)
        await asyncio.sleep(START_RETRY_SECONDS)


async def _wait_for_release(journal: Journal) -> None:
    """Waits briefly for the coordinator to release the lease, so that the caller can fork or prune at once."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while time.monotonic() < deadline and await asyncio.to_thread(journal.lease.held):
        await asyncio.sleep(QUICKEST_POLL)
