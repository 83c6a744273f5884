"""Gives a task to a remote A2A agent, and follows it across attempts and processes."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

import httpx2
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.helpers import get_data_parts, new_data_part, new_text_part
from a2a.types import AgentCard, TaskState
from a2a.utils.constants import TransportProtocol
from a2a.utils.errors import A2AError, TaskNotFoundError

from chargehand.adapters.base import AgentRequirements, AgentTask
from chargehand.contracts.errors import Cannot, ChargehandError, ConfigError
from chargehand.contracts.http_limits import MOST_ERROR_BYTES
from chargehand.contracts.limited_stream import limit_body
from chargehand.contracts.plans import digest
from chargehand.models.network import CONNECT_SECONDS, KEEP_ALIVE_SECONDS, ssl_context
from chargehand.store.redaction import register_secrets
from chargehand.tools.web.access import checked_headers, header_secrets, secret_encodings
from chargehand.workspace.hosts import parse_address

_FIRST_POLL, _LONGEST_POLL = 0.05, 2.0
_CANCEL_SECONDS = 5.0
_UNDER_WAY = (TaskState.TASK_STATE_UNSPECIFIED, TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
MOST_BYTES = 50_000_000
_BINDINGS: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]
Parts = Sequence[types.Part]
MAX_SAFE_INTEGER = 2**53
"""Above this number, a float can't hold every integer."""


class A2AAdapter:
    description = ""
    counts_turns = False

    def __init__(self, url: str, headers: object) -> None:
        self._connection = A2AConnection(url, headers)
        self.location = self._connection.url

    def replies_in_text(self, requirements: AgentRequirements) -> bool:
        return True

    def identity(self) -> Iterator[object]:
        yield self.location

    async def run(self, agent_task: AgentTask) -> Any:
        async with self._connection.open() as (client, card):
            remote = _RemoteTask(client, card, agent_task)
            try:
                return await remote.run()
            except (asyncio.CancelledError, Cannot):
                if not agent_task.interrupted:  # Otherwise a resume follows the same task, and pays for no other.
                    await remote.cancel()
                raise


class _RemoteTask:
    """The A2A task that does one round of a task."""

    def __init__(self, client: Client, card: types.AgentCard, agent_task: AgentTask) -> None:
        self._client, self._card, self._agent_task = client, card, agent_task
        self._task = types.Task(id=agent_task.saved.get("id", ""))
        self._answered: str = agent_task.saved.get("answered", "")
        """The id of the last question answered. A server may go on showing it for a while after the answer."""

    async def run(self) -> Any:
        agent_task = self._agent_task
        message = None if await self._reattach() else first_message(agent_task, self._card)
        while True:
            if message is not None and (reply := await self._send(message)) is not None:
                return output_of([reply.parts], agent_task.requirements)
            await self._poll()
            status = self._task.status
            if status.state != TaskState.TASK_STATE_INPUT_REQUIRED:
                return self._outcome()
            answer = agent_task.ask(text_of(status.message) or "The remote agent needs more input.")
            self._answered = self._question_id
            message = answer_message(self._task, answer, digest(agent_task.key, self._answered))

    async def cancel(self) -> None:
        """Cancels the remote task. If that fails, the next attempt finds the task still running and follows it."""
        if self._task.id and self._task.status.state != TaskState.TASK_STATE_REJECTED:
            with suppress(Exception):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await self._client.cancel_task(types.CancelTaskRequest(id=self._task.id))

    async def _reattach(self) -> bool:
        """Whether the task that an earlier attempt started can still be followed."""
        if not self._task.id:
            return False
        with suppress(TaskNotFoundError):
            await self._fetch()
            if self._task.status.state != TaskState.TASK_STATE_CANCELED:
                return True
        self._task, self._answered = types.Task(), ""
        self._agent_task.end_round()
        return False

    async def _send(self, message: types.Message) -> types.Message | None:
        """Follows a stream for as long as it lasts. Returns the reply of an agent that makes no task."""
        received = False
        events: AsyncIterator[types.StreamResponse] = self._client.send_message(
            types.SendMessageRequest(message=message)
        )
        try:
            async with aclosing(events):  # type: ignore[type-var]
                async for event in events:
                    if event.HasField("message"):
                        return event.message
                    apply_event(self._task, event)
                    if not received:
                        self._agent_task.save(id=self._task.id, answered=self._answered)
                    received = True
                    self._agent_task.task.heartbeat()
                    if not self._busy:
                        break
        except A2AError:
            if not received:  # Otherwise only the stream is lost, and polling takes over.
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
            self._agent_task.task.heartbeat()

    async def _fetch(self) -> None:
        self._task = await self._client.get_task(types.GetTaskRequest(id=self._task.id, history_length=1))

    @property
    def _question_id(self) -> str:
        status = self._task.status
        return digest(status.message.message_id, text_of(status.message), status.timestamp.ToNanoseconds())

    @property
    def _busy(self) -> bool:
        state = self._task.status.state
        return state in _UNDER_WAY or (
            state == TaskState.TASK_STATE_INPUT_REQUIRED and self._question_id == self._answered
        )

    def _outcome(self) -> Any:
        task, state = self._task, self._task.status.state
        if state == TaskState.TASK_STATE_COMPLETED:
            return output_of(result_parts(task), self._agent_task.requirements)
        self._agent_task.end_round()
        said = f": {text[:MOST_ERROR_BYTES]}" if (text := text_of(task.status.message)) else "."
        if state == TaskState.TASK_STATE_REJECTED:
            raise Cannot(f"The remote agent turned the task down{said}")
        if state == TaskState.TASK_STATE_AUTH_REQUIRED:
            raise Cannot(f"The remote agent needs credentials that its `headers` don't give{said}")
        raise ChargehandError(
            f"The remote task {'failed' if state == TaskState.TASK_STATE_FAILED else 'was cancelled'}{said}"
        )


class A2AConnection:
    """Connects to a remote agent, and to no host but the one that the user named."""

    def __init__(self, url: str, headers: object) -> None:
        wanted = "a2a must be a URL such as https://agents.example.com"
        try:
            address = parse_address(url.strip())
        except ValueError as error:
            raise ConfigError(f"{wanted}, but {error}.") from None
        if address.scheme not in ("http", "https") or "?" in address.rest:
            raise ConfigError(f"{wanted}, with http:// or https:// and no query. Credentials go in `headers`.")
        self._origin = f"{address.scheme}://{address.authority}"
        self.url = self._origin + address.target.rstrip("/")
        self._headers = checked_headers(headers)
        register_secrets(secret_encodings(header_secrets(self._headers)), "a remote agent's headers")

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Client, AgentCard]]:
        """Only the attempt's deadline limits the wait for a reply, since a server may hold it until the task ends."""
        http = httpx2.AsyncClient(
            headers=self._headers | {"Accept-Encoding": "identity"},
            verify=ssl_context(),
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
            event_hooks={"response": [self._check_response]},
        )
        async with http:
            try:
                base, _, name = self.url.rpartition("/") if self.url.endswith(".json") else (self.url, "", "")
                card = await A2ACardResolver(http, base).get_agent_card(name or None)
                yield self._client(http, card), card
            except A2AError as error:
                said = str(error)[:MOST_ERROR_BYTES].strip().partition("\n")[0]
                raise ChargehandError(f"The remote agent at {self.url}: {said}") from None

    def _client(self, http: httpx2.AsyncClient, card: AgentCard) -> Client:
        for interface in card.supported_interfaces:
            # Behind a proxy a card often names an inner address, and a hostile one could name any.
            parts = urlsplit(interface.url)
            interface.url = f"{self._origin}/{parts.path.lstrip('/')}{'?' if parts.query else ''}{parts.query}"
        config = ClientConfig(polling=True, httpx_client=http, supported_protocol_bindings=_BINDINGS)
        try:
            return ClientFactory(config).create(card)
        except ValueError:
            raise Cannot(f"The remote agent at {self.url} offers neither JSON-RPC nor HTTP+JSON.") from None

    async def _check_response(self, response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            raise Cannot(f"The remote agent at {self.url} answered {response.status_code}. Check its `headers`.")
        if response.headers.get("content-encoding", "identity") != "identity":
            raise Cannot(f"The remote agent at {self.url} compressed its reply, though it was asked not to.")
        limit_body(response, _check_size)


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise Cannot(f"The remote agent's reply is over {MOST_BYTES // 10**6} MB.")


def first_message(agent_task: AgentTask, card: types.AgentCard) -> types.Message:
    """The message that starts the task. Its id is the same after a crash, so a server can tell a repeat."""
    parts = [new_text_part(agent_task.prompt)]
    if "application/json" in card.default_input_modes:
        parts.append(new_data_part(agent_task.packet, "application/json"))
    return types.Message(message_id=agent_task.key, role=types.Role.ROLE_USER, parts=parts)


def answer_message(task: types.Task, answer: Any, id: str) -> types.Message:
    part = new_data_part(answer, "application/json") if isinstance(answer, dict | list) else new_text_part(str(answer))
    return types.Message(
        message_id=id, task_id=task.id, context_id=task.context_id, role=types.Role.ROLE_USER, parts=[part]
    )


def apply_event(task: types.Task, event: types.StreamResponse) -> None:
    if event.HasField("task"):
        task.CopyFrom(event.task)
    elif event.HasField("status_update"):
        task.id, task.context_id = event.status_update.task_id, event.status_update.context_id
        task.status.CopyFrom(event.status_update.status)
    elif event.HasField("artifact_update"):
        update = event.artifact_update
        task.id, task.context_id = update.task_id, update.context_id
        known = next(
            (each for each in reversed(task.artifacts) if each.artifact_id == update.artifact.artifact_id), None
        )
        if known is None:
            task.artifacts.append(update.artifact)
        elif update.append:
            known.parts.extend(update.artifact.parts)
        else:
            known.CopyFrom(update.artifact)


def text_of(message: types.Message) -> str:
    return "\n".join(map(str, _values(message.parts)))


def result_parts(task: types.Task) -> list[Parts]:
    """The parts of the task's artifacts or, with no artifact, of the agent's last message."""
    said = [each for each in (*task.history, task.status.message) if each.role == types.Role.ROLE_AGENT]
    return [each.parts for each in task.artifacts] or [each.parts for each in said[-1:]]


def output_of(groups: Sequence[Parts], requirements: AgentRequirements) -> Any:
    values = [value for parts in groups for value in _values(parts)]
    if not values:
        raise ChargehandError("The remote agent finished with no artifact and no message.")
    data = [each for each in values if not isinstance(each, str)]
    if not data:
        return "\n\n".join(values)
    chosen = data if requirements.data else values
    return chosen[0] if len(chosen) == 1 else chosen


def _values(parts: Parts) -> list[Any]:
    """The value of each part. Adjacent text parts are joined, since a stream cuts text anywhere."""
    values: list[Any] = []
    for kind, run in groupby(parts, lambda part: part.WhichOneof("content")):
        if kind == "text":
            values.append("".join(part.text for part in run))
        elif kind == "data":
            values += map(restore_integers, get_data_parts(list(run)))
        elif kind is not None:  # A file: its `url`, or its `raw` bytes, which are stored as base64.
            values += (
                {"filename": each.filename, "media_type": each.media_type, kind: getattr(each, kind)} for each in run
            )
    return values


def restore_integers(value: Any) -> Any:
    """Makes whole numbers integers again, since A2A carries every number as a float."""
    if isinstance(value, dict):
        return {key: restore_integers(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(restore_integers, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= MAX_SAFE_INTEGER else value
