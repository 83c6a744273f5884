"""Gives a task to a remote A2A agent, and follows it across attempts and processes."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress
from typing import Any

from a2a import types
from a2a.client import Client
from a2a.types import TaskState
from a2a.utils.errors import A2AError, TaskNotFoundError

from chargehand.adapters import remote_parts as parts
from chargehand.adapters.assignment import Assignment, Wanted
from chargehand.adapters.remote_link import Link
from chargehand.contracts.bodies import MOST_ERROR_BYTES
from chargehand.contracts.errors import Cannot, ChargehandError
from chargehand.contracts.values import digest

_FIRST_POLL, _LONGEST_POLL = 0.05, 2.0
_CANCEL_SECONDS = 5.0
_UNDER_WAY = (TaskState.TASK_STATE_UNSPECIFIED, TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)


class Remote:
    description = ""
    counts_turns = False

    def __init__(self, url: str, headers: object) -> None:
        self._link = Link(url, headers)
        self.place = self._link.url

    def replies_in_text(self, wanted: Wanted) -> bool:
        return True

    def identity(self) -> Iterator[object]:
        yield self.place

    async def run(self, assignment: Assignment) -> Any:
        async with self._link.opened() as (client, card):
            exchange = _Exchange(client, card, assignment)
            try:
                return await exchange.carry_out()
            except (asyncio.CancelledError, Cannot):
                if not assignment.interrupted:  # Otherwise a resume follows the same task, and pays for no other.
                    await exchange.cancel()
                raise


class _Exchange:
    def __init__(self, client: Client, card: types.AgentCard, assignment: Assignment) -> None:
        self._client, self._card, self._assignment = client, card, assignment
        self._task = types.Task(id=assignment.kept.get("id", ""))
        self._answered: str = assignment.kept.get("answered", "")
        """A server may go on showing a question for a while after its answer has come."""

    async def carry_out(self) -> Any:
        assignment = self._assignment
        message = None if await self._rejoin() else parts.opening(assignment, self._card)
        while True:
            if message is not None and (reply := await self._send(message)) is not None:
                return parts.output_of([reply.parts], assignment.wanted)
            await self._poll()
            status = self._task.status
            if status.state != TaskState.TASK_STATE_INPUT_REQUIRED:
                return self._outcome()
            answer = assignment.ask(parts.text_of(status.message) or "The remote agent needs more input.")
            self._answered = self._mark
            message = parts.answering(self._task, answer, digest(assignment.key, self._answered))

    async def cancel(self) -> None:
        """If this fails, the next attempt finds the task still running and follows it."""
        if self._task.id and self._task.status.state != TaskState.TASK_STATE_REJECTED:
            with suppress(Exception):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await self._client.cancel_task(types.CancelTaskRequest(id=self._task.id))

    async def _rejoin(self) -> bool:
        """Whether the task that an earlier attempt started can still be followed."""
        if not self._task.id:
            return False
        with suppress(TaskNotFoundError):
            await self._fetch()
            if self._task.status.state != TaskState.TASK_STATE_CANCELED:
                return True
        self._task, self._answered = types.Task(), ""
        self._assignment.end_round()
        return False

    async def _send(self, message: types.Message) -> types.Message | None:
        """Follows a stream for as long as it lasts. Returns the reply of an agent that makes no task."""
        heard = False
        events: AsyncIterator[types.StreamResponse] = self._client.send_message(
            types.SendMessageRequest(message=message)
        )
        try:
            async with aclosing(events):  # type: ignore[type-var]
                async for event in events:
                    if event.HasField("message"):
                        return event.message
                    parts.take_in(self._task, event)
                    if not heard:
                        self._assignment.keep(id=self._task.id, answered=self._answered)
                    heard = True
                    self._assignment.task.heartbeat()
                    if not self._busy:
                        break
        except A2AError:
            if not heard:  # Otherwise only the stream is lost, and polling takes over.
                raise
        if not self._task.id:
            raise ChargehandError("The remote agent sent neither a task nor a message.")
        return None

    async def _poll(self) -> None:
        pause = _FIRST_POLL
        while self._busy:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL)
            await self._fetch()
            self._assignment.task.heartbeat()

    async def _fetch(self) -> None:
        self._task = await self._client.get_task(types.GetTaskRequest(id=self._task.id, history_length=1))

    @property
    def _mark(self) -> str:
        status = self._task.status
        return digest(status.message.message_id, parts.text_of(status.message), status.timestamp.ToNanoseconds())

    @property
    def _busy(self) -> bool:
        state = self._task.status.state
        return state in _UNDER_WAY or (state == TaskState.TASK_STATE_INPUT_REQUIRED and self._mark == self._answered)

    def _outcome(self) -> Any:
        task, state = self._task, self._task.status.state
        if state == TaskState.TASK_STATE_COMPLETED:
            return parts.output_of(parts.delivered(task), self._assignment.wanted)
        self._assignment.end_round()
        said = f": {text[:MOST_ERROR_BYTES]}" if (text := parts.text_of(task.status.message)) else "."
        if state == TaskState.TASK_STATE_REJECTED:
            raise Cannot(f"The remote agent turned the task down{said}")
        if state == TaskState.TASK_STATE_AUTH_REQUIRED:
            raise Cannot(f"The remote agent needs credentials that its `headers` don't give{said}")
        raise ChargehandError(
            f"The remote task {'failed' if state == TaskState.TASK_STATE_FAILED else 'was cancelled'}{said}"
        )
