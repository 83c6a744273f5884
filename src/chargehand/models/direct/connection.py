"""Makes one streamed call through `pydantic_ai.direct`, and turns whatever goes wrong into a ModelError."""

import re
from contextlib import AsyncExitStack
from typing import Any, Self

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from chargehand.contracts.messages import ModelError, ModelRequest
from chargehand.models.connection import Answer, Watch, unreachable
from chargehand.models.direct.routes import build
from chargehand.models.direct.transcript import to_answer, to_history, written
from chargehand.models.direct.wire import EXCHANGE, Exchange
from chargehand.models.failures import classify
from chargehand.models.prefixes import reuse_of
from chargehand.models.providers import Endpoint

_CREDENTIAL_ERRORS = ("RefreshError", "NoCredentialsError", "ModelAuthenticationError")
# Bedrock has no cache for these, though pydantic-ai would ask for one.
_UNCACHED = re.compile(r"^bedrock:.*claude-(v\d|instant|3-(haiku|sonnet|opus))")


class DirectConnection:
    def __init__(self, endpoint: Endpoint, model: Model, cleanup: AsyncExitStack) -> None:
        self._endpoint = endpoint
        self._model = model
        self._name = f"{endpoint.provider.name}:{model.model_name}"
        self._cleanup = cleanup
        self._takes_marks = model.profile.get("supports_cache", False) and not _UNCACHED.search(self._name)

    @classmethod
    async def open(cls, endpoint: Endpoint, name: str, timeout: float) -> Self:
        async with AsyncExitStack() as cleanup:
            model = await build(endpoint, name, timeout, cleanup)
            return cls(endpoint, model, cleanup.pop_all())

    async def call(self, request: ModelRequest, watch: Watch) -> Answer:
        exchange = Exchange(watch)
        token = EXCHANGE.set(exchange)
        try:
            response = await self._ask(request, exchange)
        except Exception as error:
            raise exchange.failure or self._failure(error, watch) from None
        finally:
            EXCHANGE.reset(token)
            if exchange.response is not None:
                await exchange.response.aclose()
        return to_answer(response, self._name)

    async def close(self) -> None:
        await self._cleanup.aclose()

    async def _ask(self, request: ModelRequest, exchange: Exchange) -> ModelResponse:
        reuse = reuse_of(request)
        history = to_history(request.messages, self._name, reuse.shared if reuse and self._takes_marks else None)
        # `output_schema` is not sent: these APIs enforce a schema only strictly, each with its own exclusions.
        tools = [
            ToolDefinition(
                name=tool.name, description=tool.description, parameters_json_schema=tool.parameters, strict=False
            )
            for tool in request.tools
        ]
        settings: dict[str, Any] = {"max_tokens": request.max_output_tokens}
        if reuse and self._takes_marks:
            # Only for the default time. A longer one costs more than a reservation allows for.
            settings["cache"] = {"messages": reuse.growing}
        if reuse and self._endpoint.is_openai:
            settings["openai_prompt_cache_key"] = reuse.key
        options: dict[str, Any] = {
            "model_settings": settings,
            "model_request_parameters": ModelRequestParameters(function_tools=tools),
            "instrument": False,
        }
        try:
            async with model_request_stream(self._model, history, **options) as stream:
                exchange.watch.accepted = True
                async for event in stream:
                    exchange.watch.wrote(written(event))
                return stream.get()
        except Exception:
            if exchange.whole is None:
                raise
        return await model_request(self._model, history, **options)

    def _failure(self, error: Exception, watch: Watch) -> ModelError:
        if isinstance(error, exceptions.ModelAPIError) and error.body:
            status = getattr(error, "status_code", 200)
            return classify(status, error.body, getattr(error, "headers", None))
        if any(kind.__name__ in _CREDENTIAL_ERRORS for kind in type(error).__mro__):
            return ModelError("auth", str(error))
        if isinstance(error, exceptions.ModelConnectionError) and not watch.accepted:
            return unreachable(self._endpoint, error)
        if isinstance(error, exceptions.ContentFilterError):
            return ModelError("refusal", error.message)
        if isinstance(error, exceptions.UserError) or type(error).__name__ == "ParamValidationError":
            return ModelError("bad_request", str(error))
        return classify(200, str(error) or type(error).__name__)
