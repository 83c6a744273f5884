"""Makes one Chat Completions call through the `openai` SDK, and reads the raw reply."""

import json
from typing import Any

import httpx2
import msgspec
from openai import APIConnectionError, APIStatusError, AsyncOpenAI, DefaultAioHttpClient

from chargehand.contracts.messages import ModelError, ModelRequest
from chargehand.models.chat.reply import Completion
from chargehand.models.chat.request import Dialect
from chargehand.models.chat.stream import read
from chargehand.models.connection import Answer, Watch, unreachable
from chargehand.models.failures import classify
from chargehand.models.openai_sdk import LIMITS, client_options
from chargehand.models.providers import Endpoint


class ChatConnection:
    def __init__(self, endpoint: Endpoint, model: str, refused: set[str]) -> None:
        self._endpoint = endpoint
        self._model = model
        self._dialect = Dialect(endpoint, model, refused)
        options = client_options(endpoint)
        self._headers = {"Content-Type": "application/json", **options["default_headers"]}
        http = DefaultAioHttpClient(limits=LIMITS, follow_redirects=False)
        self._client = AsyncOpenAI(base_url=endpoint.url, http_client=http, **options)

    async def call(self, request: ModelRequest, watch: Watch) -> Answer:
        body, optional = self._dialect.body(request)
        try:
            # The SDK's typed methods would walk the request and build a model for each chunk, at many times the CPU.
            response = await self._client.post(
                "/chat/completions",
                cast_to=httpx2.Response,
                content=_encode(body),
                options={"headers": self._headers},
                stream=True,
            )
        except APIStatusError as error:
            raise self._rejection(error.response, optional) from None
        except APIConnectionError as error:
            raise unreachable(self._endpoint, error) from None
        watch.accepted = True
        completion = Completion(self._model)
        try:
            await read(response.aiter_bytes(), completion, watch)
        except httpx2.TransportError as error:
            raise ModelError("unavailable", f"The connection broke in mid-reply ({error}).") from None
        except ModelError as error:
            raise self._adapted(error, optional) if error.kind == "bad_request" else error from None
        finally:
            await response.aclose()
        return completion.answer()

    async def close(self) -> None:
        await self._client.close()

    def _rejection(self, response: httpx2.Response, optional: set[str]) -> ModelError:
        error = classify(response.status_code, response.text, response.headers)
        # llama.cpp answers 500 to a schema or a role that it can't take.
        if error.kind == "bad_request" or (error.kind == "unavailable" and response.status_code in (500, 501)):
            return self._adapted(error, optional)
        return error

    def _adapted(self, error: ModelError, optional: set[str]) -> ModelError:
        if parts := self._dialect.learn(optional, str(error)):
            return ModelError("unavailable", f"{error} Later calls go without {' and '.join(parts)}.", retry_after=0)
        return error


def _encode(body: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 brings lone surrogates, which servers reject too.
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")
