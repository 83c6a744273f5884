"""Makes one Chat Completions call over the `openai` SDK's aiohttp transport, and reads the raw reply."""

import json
from base64 import b64encode
from typing import Any

import httpx2
import msgspec
from openai import AsyncOpenAI, DefaultAioHttpClient

from chargehand.contracts.messages import ModelError, ModelRequest
from chargehand.models.chat.reply import Completion
from chargehand.models.chat.request import Dialect
from chargehand.models.chat.stream import read
from chargehand.models.clients import LIMITS, TIMEOUT, openai_options, trust
from chargehand.models.connection import Answer, Watch, unreachable
from chargehand.models.failures import classify
from chargehand.models.providers import Endpoint


class ChatConnection:
    """The SDK supplies the headers once. Building each request through it too would double the CPU of a call."""

    def __init__(self, endpoint: Endpoint, model: str, refused: set[str]) -> None:
        self._endpoint = endpoint
        self._model = model
        self._dialect = Dialect(endpoint, model, refused)
        self._http = DefaultAioHttpClient(limits=LIMITS, verify=trust(), follow_redirects=False)
        base = httpx2.URL(endpoint.url)
        self._url = base.copy_with(userinfo=b"", path=f"{base.path.rstrip('/')}/chat/completions")
        self._headers = _headers(AsyncOpenAI(base_url=base, http_client=self._http, **openai_options(endpoint)))
        if base.userinfo:
            self._headers["Authorization"] = f"Basic {b64encode(f'{base.username}:{base.password}'.encode()).decode()}"

    async def call(self, request: ModelRequest, watch: Watch) -> Answer:
        body, optional = self._dialect.body(request)
        outgoing = httpx2.Request(
            "POST", self._url, headers=self._headers, content=_encode(body), extensions={"timeout": TIMEOUT.as_dict()}
        )
        try:
            response = await self._http.send(outgoing, stream=True)
        except httpx2.TransportError as error:
            raise unreachable(self._endpoint, error) from None
        watch.accepted = response.is_success
        completion = Completion(self._model)
        try:
            if not response.is_success:
                await response.aread()
                raise classify(response.status_code, response.text, response.headers)
            await read(response.aiter_bytes(), completion, watch)
        except httpx2.TransportError as error:
            raise ModelError("unavailable", f"The connection broke in mid-reply ({error}).") from None
        except ModelError as error:
            # llama.cpp answers 500 to a schema or a role that it can't take.
            refusing = error.kind == "bad_request" or (error.kind == "unavailable" and response.status_code == 500)
            if refusing and (parts := self._dialect.learn(optional, str(error))):
                message = f"{error} Later calls go without {' and '.join(parts)}."
                raise ModelError("adjusted", message) from None
            raise
        finally:
            await response.aclose()
        return completion.answer()

    async def close(self) -> None:
        await self._http.aclose()


def _headers(client: AsyncOpenAI) -> httpx2.Headers:
    headers = httpx2.Headers({"Accept-Encoding": "gzip"})
    for name, value in {**client.auth_headers, **client.default_headers}.items():
        # The X-Stainless headers describe this machine, which no server needs to know.
        if isinstance(value, str) and not name.lower().startswith("x-stainless"):
            headers[name] = value
    return headers


def _encode(body: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 brings lone surrogates, which servers reject too.
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")
