"""An agent on the official A2A server, on loopback. The first word of a message says what it does."""

import asyncio
import socket
import threading

import uvicorn
from a2a import types
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import Response

from tests.adapters.kit import until


class RemoteAgent(AgentExecutor):
    def __init__(self, *, streaming, binding):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.reset()
        # The card names another port, as one behind a proxy does.
        interface = types.AgentInterface(url="http://127.0.0.1:1/rpc", protocol_binding=binding, protocol_version="1.0")
        card = types.AgentCard(
            name="remote",
            description="Does as it is told.",
            version="1",
            supported_interfaces=[interface],
            capabilities=types.AgentCapabilities(streaming=streaming),
            default_input_modes=["text/plain", "application/json"],
            default_output_modes=["text/plain"],
            skills=[types.AgentSkill(id="all", name="All", description="All.", tags=["all"])],
        )
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        calls = (
            create_jsonrpc_routes(handler, "/rpc")
            if binding == "JSONRPC"
            else create_rest_routes(handler, path_prefix="/rpc")
        )
        self._app = Starlette(routes=[*create_agent_card_routes(card), *calls])
        self._server = uvicorn.Server(uvicorn.Config(self._serve, interface="asgi3", log_config=None, lifespan="off"))

    def reset(self):
        self.messages, self.cancelled, self.headers = [], [], []
        self.released, self.status = False, None

    def __enter__(self):
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)
        self._thread.start()
        until(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join(30)

    async def _serve(self, scope, receive, send):
        self.headers.append(dict(scope["headers"]))
        await (Response(status_code=self.status) if self.status else self._app)(scope, receive, send)

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        word, _, rest = context.message.parts[0].text.partition(" ")
        if word == "say":
            return await event_queue.enqueue_event(new_text_message(rest))
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        said = task.new_agent_message([new_text_part(rest)])
        if word == "ask":
            return await task.requires_input(said)
        await task.start_work()
        if word == "reject" or (word == "flaky" and len(self.messages) == 1):
            return await (task.reject if word == "reject" else task.failed)(said)
        waits = word == "wait" or (word == "stall" and not self.cancelled)
        while waits and not self.released:
            await asyncio.sleep(0.01)
        if word == "data":
            await task.add_artifact([new_text_part("Here."), new_data_part({"count": 3})])
        else:
            await task.add_artifact([new_text_part(rest[:2])], "only")
            await task.add_artifact([new_text_part(rest[2:])], "only", append=True)
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()
