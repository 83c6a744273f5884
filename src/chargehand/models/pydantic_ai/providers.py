"""Builds each provider's pydantic-ai model, with retries off, importing only that provider's SDK."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from io import BytesIO
from typing import Any

from pydantic_ai.models import Model

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.http_limits import MOST_ERROR_BYTES
from chargehand.models.network import ssl_context
from chargehand.models.providers import Endpoint, setting
from chargehand.models.pydantic_ai.transport import TIMEOUT, InterceptingClient

_NO_KEY = "none"
"""For a server that needs no key. Given none, an SDK would refuse to start, or take one from the environment."""
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


async def build(endpoint: Endpoint, name: str, timeout: float, cleanup: AsyncExitStack) -> Model:
    """The pydantic-ai model for an endpoint. Whatever must be closed is added to `cleanup`."""
    provider = endpoint.provider.name
    if provider == "bedrock":
        # Finding credentials can read files, run a program or call the network.
        model, close = await asyncio.to_thread(_bedrock, endpoint, name, timeout)
        cleanup.callback(close)
        return model
    transport = InterceptingClient(endpoint)
    cleanup.push_async_callback(transport.aclose)
    if provider == "vertex":
        credentials = None if endpoint.key else await asyncio.to_thread(_google_credentials)
        return _vertex(endpoint, name, transport, credentials)
    routes = {"anthropic": _anthropic, "gemini": _gemini}
    return routes[provider](endpoint, name, transport)


def _anthropic(endpoint: Endpoint, name: str, transport: InterceptingClient) -> Model:
    from anthropic import AsyncAnthropic

    return _claude(
        name,
        AsyncAnthropic(
            api_key=endpoint.key or _NO_KEY,
            base_url=endpoint.url,
            http_client=transport,
            max_retries=0,
            timeout=TIMEOUT,
        ),
    )


def _claude(name: str, client: Any) -> Model:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))


def _gemini(endpoint: Endpoint, name: str, transport: InterceptingClient) -> Model:
    from google.genai import Client
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    client = Client(
        vertexai=False, api_key=endpoint.key or _NO_KEY, http_options=_google_http(endpoint, transport, "v1beta")
    )
    return GoogleModel(name, provider=GoogleProvider(client=client))


def _vertex(endpoint: Endpoint, name: str, transport: InterceptingClient, credentials: Any) -> Model:
    project, location = setting("GOOGLE_CLOUD_PROJECT"), setting("GOOGLE_CLOUD_LOCATION") or "global"
    if name.startswith("claude"):
        from anthropic import AsyncAnthropicVertex

        if credentials is None:
            raise ConfigError("Claude on Vertex takes no key. Unset VERTEX_API_KEY and set GOOGLE_CLOUD_PROJECT.")
        claude = AsyncAnthropicVertex(
            project_id=project,
            region=location,
            credentials=credentials,
            base_url=f"{endpoint.url}/v1" if endpoint.url else None,
            http_client=transport,
            max_retries=0,
            timeout=TIMEOUT,
        )
        return _claude(name, claude)

    from google.genai import Client
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    http = _google_http(endpoint, transport, "v1beta1")
    if credentials is None:
        client = Client(vertexai=True, api_key=endpoint.key, http_options=http)
    else:
        client = Client(vertexai=True, credentials=credentials, project=project, location=location, http_options=http)
    return GoogleModel(name, provider=GoogleCloudProvider(client=client))


def _google_http(endpoint: Endpoint, transport: InterceptingClient, version: str) -> Any:
    from google.genai.types import GenerationConfig, HttpOptions, HttpRetryOptions

    # Options such as `seed` belong one level down in Gemini's request.
    inner = {
        name: field.alias
        for field_name, field in GenerationConfig.model_fields.items()
        for name in (field_name, field.alias)
    }
    options = endpoint.settings.options
    body = {name: value for name, value in options.items() if name not in inner}
    if generation := {inner[name]: value for name, value in options.items() if name in inner}:
        body["generationConfig"] = generation | body.get("generationConfig", {})
    return HttpOptions(
        base_url=endpoint.url or None,
        api_version=version,
        extra_body=body or None,
        httpx_async_client=transport,
        client_args={"verify": ssl_context()},
        async_client_args={"ssl": ssl_context()},
        retry_options=HttpRetryOptions(attempts=1),
    )


def _google_credentials() -> Any:
    import google.auth

    return google.auth.default(scopes=[_GOOGLE_SCOPE])[0]


def _bedrock(endpoint: Endpoint, name: str, timeout: float) -> tuple[Model, Callable[[], None]]:
    from boto3 import Session  # type: ignore[import-untyped]
    from botocore import UNSIGNED  # type: ignore[import-untyped]
    from botocore.config import Config  # type: ignore[import-untyped]
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    session = Session(region_name=setting("AWS_REGION") or None)
    if not session.region_name:
        raise ConfigError("It needs a region. Set AWS_REGION, such as us-east-1.")
    if not endpoint.key and session.get_credentials() is None:
        raise ConfigError("No AWS credentials were found. Set AWS_BEARER_TOKEN_BEDROCK or AWS_PROFILE.")
    config = Config(
        retries={"total_max_attempts": 1},
        connect_timeout=TIMEOUT.connect,
        read_timeout=timeout + 1,
        max_pool_connections=64,
        # botocore takes a bearer token only from the environment, so the header is added as the request is sent.
        signature_version=UNSIGNED if endpoint.key else None,
    )
    client = session.client("bedrock-runtime", endpoint_url=endpoint.url or None, config=config)
    # botocore has no event between a response's headers and its body, so the request is sent from this one.
    client.meta.events.register_last(
        "before-send", partial(_send_to_bedrock, client._endpoint.http_session, endpoint.key)
    )
    return BedrockConverseModel(name, provider=BedrockProvider(bedrock_client=client)), client.close


def _send_to_bedrock(session: Any, key: str, request: Any, **_: object) -> Any:
    """Reads only the start of an error's body, all of which botocore would load."""
    from urllib3 import HTTPResponse

    if key:
        request.headers["Authorization"] = f"Bearer {key}"
    response = session.send(request)
    if response.status_code >= 300 and request.stream_output:
        with closing(response.raw) as raw:
            response.raw = HTTPResponse(BytesIO(raw.read(MOST_ERROR_BYTES)), preload_content=False)
    return response
