"""Connects to a remote A2A agent, and to no host but the one that the user named."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import AgentCard
from a2a.utils.constants import TransportProtocol
from a2a.utils.errors import A2AError

from chargehand.contracts.bodies import MOST_ERROR_BYTES
from chargehand.contracts.errors import Cannot, ChargehandError, ConfigError
from chargehand.contracts.limited_stream import limit_body
from chargehand.models.network import CONNECT_SECONDS, KEEP_ALIVE_SECONDS, trust
from chargehand.store.secrets import keep_secret
from chargehand.tools.hosts import parse_address
from chargehand.tools.web.access import checked_headers, header_secrets, spellings

MOST_BYTES = 50_000_000
_BINDINGS: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]


class Link:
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
        keep_secret(spellings(header_secrets(self._headers)), "a remote agent's headers")

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[tuple[Client, AgentCard]]:
        """Only the attempt's deadline limits the wait for a reply, since a server may hold it until the task ends."""
        http = httpx2.AsyncClient(
            headers=self._headers | {"Accept-Encoding": "identity"},
            verify=trust(),
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
            event_hooks={"response": [self._vet]},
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

    async def _vet(self, response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            raise Cannot(f"The remote agent at {self.url} answered {response.status_code}. Check its `headers`.")
        if response.headers.get("content-encoding", "identity") != "identity":
            raise Cannot(f"The remote agent at {self.url} compressed its reply, though it was asked not to.")
        limit_body(response, _check_size)


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise Cannot(f"The remote agent's reply is over {MOST_BYTES // 10**6} MB.")
