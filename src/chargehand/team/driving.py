"""Starts what a run needs in this process, drives it on the local engine, and puts everything away."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from typing import TYPE_CHECKING

from chargehand.adapters.assignment import driver
from chargehand.contracts import events as e
from chargehand.core import State
from chargehand.engines.local import LocalEngine
from chargehand.steps.crew import Crew
from chargehand.steps.desk import Desk
from chargehand.steps.stations import terms_of
from chargehand.store import Journal, Store
from chargehand.team import posting
from chargehand.team.learning import experience_of
from chargehand.team.remembering import lessons
from chargehand.team.watching import Watcher
from chargehand.tools.pool import Runner

if TYPE_CHECKING:
    from chargehand.steps.caching import Cache
    from chargehand.team.session import Session

reader_behind: ContextVar[Callable[[], bool]] = ContextVar("chargehand_reader_behind", default=bool)
"""How `stream` tells the run that it starts, through any subclass's `arun`, that its reader has fallen behind."""


async def drive_here(
    session: "Session", store: Store, journal: Journal, state: State, crew: Crew, first: e.RunStarted | e.RunResumed
) -> list[str]:
    """Returns the warnings that the journal does not hold."""
    watcher, behind = Watcher(session.watch, journal), reader_behind.get()
    reader_behind.set(bool)  # A run that one of this run's tasks starts has a reader of its own.
    driver.set(asyncio.current_task())
    journal.lessons = lessons if session.team.memory and crew.models else None
    journal.experience = experience_of

    def observe(events: Sequence[e.Event], state: State) -> None:
        if replies is not None:
            replies.observe(events)
        watcher.observe(events, state)

    async with AsyncExitStack() as stack:
        runner = Runner()
        stack.push_async_callback(runner.close)
        await runner.start(crew.blocking_code(), terms_of(crew, session.deps, journal.values.redact), session.deps)
        for model in crew.models.values():
            await model.open()
            stack.push_async_callback(model.close)
        if replies := _cache(store, journal, state, crew, first.origin or state.origin):
            stack.push_async_callback(replies.close)
        cache, progress = str(store.cache), watcher.progress
        desk = Desk(crew, journal.values, runner, session.deps, cache, progress=progress, replies=replies)
        if state.origin.engine is not None:
            posting.bring_home(store, journal, state, for_good=True)
        await LocalEngine(journal, state, desk, observe, wait=session.wait, behind=behind).drive(first)
    return [replies.trouble] if replies and replies.trouble else []


def _cache(store: Store, journal: Journal, state: State, crew: Crew, origin: e.Origin) -> "Cache | None":
    """Turned off for the run, it is off even for a worker that asks for it."""
    if origin.cache is False or not any(member.cache for member in crew.members.values()):
        return None
    from chargehand.steps.caching import Cache

    return Cache(store.cache, crew.models, state, journal.values)
