"""Makes one Chat Completions call over aiohttp, and reads the raw reply."""

import json
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.http_limits import read_error
from chargehand.contracts.messages import ModelError, ModelRequest
from chargehand.models.connection import ProgressMonitor, ProviderReply, connection_error
from chargehand.models.errors import classify
from chargehand.models.network import CONNECT_SECONDS, KEEP_ALIVE_SECONDS, proxy_for, raise_socket_limit, ssl_context
from chargehand.models.openai_chat.request import Dialect, headers_for
from chargehand.models.openai_chat.response import Completion, read_stream
from chargehand.models.providers import Endpoint


class ChatConnection:
    """A connection to one server. aiohttp resends only idempotent methods, so it never repeats a POST."""

    def __init__(self, endpoint: Endpoint, model: str, refused: set[str]) -> None:
        self._endpoint = endpoint
        self._model = model
        self._dialect = Dialect(endpoint, model, refused)
        base = URL(endpoint.url).with_user(None)
        self._url = base.with_path(f"{base.raw_path.rstrip('/')}/chat/completions", encoded=True, keep_query=True)
        # Not the session's defaults, which aiohttp would show to the proxy too.
        self._headers = headers_for(endpoint)
        # Worked out once. aiohttp's `trust_env` would do it in a thread for each call, and send passwords from .netrc.
        proxy = _proxy(endpoint)
        secure = any(url and url.scheme == "https" for url in (base, proxy))
        # The scheduler bounds the calls in flight. Only one that would find no file descriptor waits here.
        connector = aiohttp.TCPConnector(
            limit=raise_socket_limit(), keepalive_timeout=KEEP_ALIVE_SECONDS, ssl=ssl_context() if secure else True
        )
        self._http = aiohttp.ClientSession(
            connector=connector,
            proxy=proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
            # Silence is timed by the monitor of each call.
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        )

    async def call(self, request: ModelRequest, monitor: ProgressMonitor) -> ProviderReply:
        body, optional = self._dialect.body(request)
        try:
            response = await self._http.post(
                self._url, data=_encode(body), headers=self._headers, allow_redirects=False
            )
        except aiohttp.ClientError as error:
            raise connection_error(self._endpoint, error) from None
        monitor.accepted = 200 <= response.status < 300
        completion = Completion(self._model)
        try:
            if not monitor.accepted:
                raise classify(response.status, await read_error(response.content.iter_any()), response.headers)
            await read_stream(response.content, completion, monitor)
        except aiohttp.ClientError as error:
            raise ModelError("unavailable", f"The connection broke in mid-reply ({error}).") from None
        except ModelError as error:
            # llama.cpp answers 500 to a schema or a role that it can't take.
            refusing = error.kind == "bad_request" or (error.kind == "unavailable" and response.status == 500)
            if refusing and (parts := self._dialect.learn(optional, str(error))):
                message = f"{error} Later calls go without {' and '.join(parts)}."
                raise ModelError("adjusted", message) from None
            raise
        finally:
            # This hangs up on a reply that is unfinished, which is what stops the server's work on it.
            response.release()
        return completion.answer()

    async def close(self) -> None:
        await self._http.close()


def _proxy(endpoint: Endpoint) -> URL | None:
    if (named := proxy_for(endpoint.url)) is None:
        return None
    try:
        proxy = URL(named)
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ConfigError(
            f"The proxy for {endpoint.label} is not an http or https URL. "
            "Change HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or add the host to NO_PROXY."
        )
    return proxy


def _encode(body: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 brings lone surrogates, which servers reject too.
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")
