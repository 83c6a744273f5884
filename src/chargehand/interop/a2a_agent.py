"""The service as an A2A agent. A task is a run, so the SDK's own task store and queues are not used."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from importlib.metadata import version
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes
from a2a.utils import constants, errors
from a2a.utils.task import validate_page_size
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from chargehand.contracts.errors import ConfigError
from chargehand.interop.a2a_tasks import progress_of, reply_of, submission_of, task_of
from chargehand.interop.feed import START, Place, milestone
from chargehand.interop.refusals import Conflict, Full, TooLarge, Unavailable, Unknown
from chargehand.interop.service import Service
from chargehand.interop.standing import Standing
from chargehand.team.supervisor import Supervisor

BY = "a2a"
PATH = "/a2a"
LONGEST_ID = 255
_MODES = ["text/plain", "application/json"]


def a2a_routes(service: Service) -> list[Route]:
    async def card(request: Request) -> JSONResponse:
        """It names the address that the caller used, since a server can't know its own from outside."""
        return JSONResponse(agent_card_to_dict(_card(service.team, str(request.base_url).rstrip("/") + PATH)))

    calls = create_jsonrpc_routes(_Agent(service), PATH, enable_v0_3_compat=True)
    return [Route(constants.AGENT_CARD_WELL_KNOWN_PATH, card, include_in_schema=False), *calls]


def _card(team: Supervisor, url: str) -> a2a.AgentCard:
    about = team.description or f'Gives a goal to the team "{team.name}".'
    tags = list(team.capabilities) or [team.name]
    bearer = a2a.SecurityScheme(http_auth_security_scheme=a2a.HTTPAuthSecurityScheme(scheme="bearer"))
    return a2a.AgentCard(
        name=team.name,
        description=about,
        version=version("chargehand"),
        supported_interfaces=[
            a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=each) for each in ("1.0", "0.3")
        ],
        capabilities=a2a.AgentCapabilities(streaming=True),
        security_schemes={"token": bearer},
        security_requirements=[a2a.SecurityRequirement(schemes={"token": a2a.StringList()})],
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=[a2a.AgentSkill(id=team.name, name=team.name, description=about, tags=tags, examples=team.examples)],
    )


@contextmanager
def _in_its_words(conflict: type[errors.A2AError] = errors.UnsupportedOperationError) -> Iterator[None]:
    try:
        yield
    except Unknown as error:
        raise errors.TaskNotFoundError(str(error)) from None
    except Conflict as error:
        raise conflict(str(error)) from None
    except (ConfigError, TooLarge) as error:
        raise errors.InvalidParamsError(str(error)) from None
    except (Full, Unavailable) as error:
        raise errors.InternalError(str(error)) from None


class _Agent(RequestHandler):
    def __init__(self, service: Service) -> None:
        self._service = service

    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        with _in_its_words():
            id, after = await self._take(params)
            if not params.configuration.return_immediately:
                async for _ in self._service.follow(id, after, past_waits=False):
                    pass
            return task_of(await self._service.show(id))

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _in_its_words():
            id, after = await self._take(params)
            async with aclosing(self._stream(await self._service.show(id), after)) as events:
                async for event in events:
                    yield event

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _in_its_words():
            standing = _unended(await self._service.show(params.id))
            async with aclosing(self._stream(standing, Place(standing.row.seq + 1, 0))) as events:
                async for event in events:
                    yield event

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _in_its_words():
            return task_of(await self._service.show(params.id))

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _in_its_words(errors.TaskNotCancelableError):
            return task_of(await self._service.cancel(params.id, by=BY))

    async def on_list_tasks(self, params: a2a.ListTasksRequest, context: ServerCallContext) -> a2a.ListTasksResponse:
        if params.status or params.HasField("status_timestamp_after"):
            raise errors.UnsupportedOperationError("Tasks can be listed by their context, but not by their status.")
        validate_page_size(size := params.page_size or constants.DEFAULT_LIST_TASKS_PAGE_SIZE)
        with _in_its_words():
            service, only = self._service, params.context_id or None
            ids = [row.id for row, _ in await service.newest(size + 1, params.page_token, only)]
            tasks = [task_of(await service.show(id), artifacts=params.include_artifacts) for id in ids[:size]]
            last, total = ids[size - 1] if ids[size:] else "", await service.count(only)
        return a2a.ListTasksResponse(tasks=tasks, next_page_token=last, page_size=size, total_size=total)

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has only its public card.")

    async def _no_pushing(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_pushing
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_pushing

    async def _take(self, params: a2a.SendMessageRequest) -> tuple[str, Place]:
        """Starts a run or answers one. Returns its id, and the place after which its updates are news."""
        message = params.message
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if not 0 < len(message.message_id) <= LONGEST_ID or len(message.context_id) > LONGEST_ID:
            raise ConfigError(f"A message needs a messageId. It and a contextId have at most {LONGEST_ID} characters.")
        if not message.task_id:
            key = f"{BY} {message.context_id!r} {message.message_id}"
            id, _ = await self._service.submit(submission_of(params), key, message.context_id)
            return id, START
        standing = _unended(await self._service.show(message.task_id))
        if message.context_id not in ("", standing.row.context or standing.row.id):
            raise ConfigError("The message's contextId is not that of its task.")
        await self._service.respond(message.task_id, *reply_of(message, standing), by=BY)
        return message.task_id, Place(standing.row.seq + 1, 0)

    async def _stream(self, standing: Standing, after: Place) -> AsyncGenerator[Event]:
        yield (task := task_of(standing))
        if standing.ended or standing.status == "waiting":
            return
        async with aclosing(self._service.follow(task.id, after, past_waits=False)) as told:
            async for place, update in told:
                if words := milestone(update):
                    yield progress_of(task, place, update, words)
        task = task_of(await self._service.show(task.id))
        ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
        for artifact in task.artifacts:
            yield a2a.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
        yield a2a.TaskStatusUpdateEvent(status=task.status, metadata=task.metadata, **ids)


def _unended(standing: Standing) -> Standing:
    if standing.ended:
        raise Conflict(f"Run {standing.row.id} has already ended: {standing.status}.")
    return standing
