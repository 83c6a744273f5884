"""Connects to Temporal, and starts workflows under ids that are the same whoever starts them, and whenever.

Reads the key and the TLS settings for Temporal, and says which of them a failed connection points to.

The variables are those of Temporal's own command.
"""

import asyncio
import logging
import os
import re
import ssl
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from chargehand.agent.plans.parse import read_flag
from chargehand.contracts.errors import ConfigError
from chargehand.engines.base import TemporalAddress
from chargehand.engines.cluster.executor import process_name
from chargehand.engines.cluster.workflows import HEARTBEAT_TIMEOUT, CallsWorkflow, RunWorkflow, WorkflowInput

CONNECT_SECONDS = 8.0
RETRY_SECONDS = 1.0
_log = logging.getLogger("chargehand")
KEY, TLS, NAME = "TEMPORAL_API_KEY", "TEMPORAL_TLS", "TEMPORAL_TLS_SERVER_NAME"
AUTHORITY, CERT, CERT_KEY = (f"{TLS}_{each}_PATH" for each in ("SERVER_CA_CERT", "CLIENT_CERT", "CLIENT_KEY"))
# The SDK's errors are dumps of Rust values, so they are told apart by the names in them.
_TLS_FAULTS = {
    "NotValidForName": f"Its certificate is for another name. Check the host, or set {NAME}.",
    "Expired|NotValidYet": "Its certificate has expired, or is not valid yet.",
    "InvalidCertificate": f"Its certificate is not from an authority that is trusted here. Check {AUTHORITY}.",
    "InvalidMessage|handshake eof": f"It doesn't speak TLS. To connect in the clear, set {TLS}=0.",
}
_BROKEN = re.compile(r"Alert|h2 protocol|GoAway|FRAME_SIZE|BrokenPipe|ConnectionReset|Canceled|UnexpectedEof|\bIo\b")


class TemporalClient:
    def __init__(self, client: Client, address: TemporalAddress, team: str) -> None:
        self.client, self.address, self._team = client, address, team
        self._away = False

    def queue(self, pool: str | None = None) -> str:
        """A pool's task queue or, with none, that of the workflows and supervisors, which all processes serve."""
        return f"chargehand/{self._team}" if pool is None else f"chargehand/{self._team}/{pool}"

    async def start_run(self, id: str, run: int, nonce: str) -> None:
        """Sees that the run has a supervisor."""
        await self._start(
            RunWorkflow.run, f"chargehand/{id}/{run}-{nonce[:8]}", WorkflowInput(id, run, nonce, self.queue())
        )

    async def send(self, run: WorkflowInput, envelope: int, pool: str) -> None:
        ticket = WorkflowInput(run.id, run.run, run.nonce, self.queue(pool), envelope)
        await self._start(CallsWorkflow.run, f"chargehand/{run.id}/{run.run}-{run.nonce[:8]}/{envelope}", ticket)

    async def _start(self, workflow: Any, id: str, ticket: WorkflowInput) -> None:
        """Outwaits any trouble with the server."""
        while True:
            try:
                await self.client.start_workflow(
                    workflow,
                    ticket,
                    id=id,
                    task_queue=self.queue(),
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    task_timeout=HEARTBEAT_TIMEOUT,
                    rpc_timeout=timedelta(seconds=CONNECT_SECONDS),
                )
            except RPCError as error:
                if not self._away:
                    _log.warning("Waiting for Temporal at %s. %s", self.address, cause_of(error))
                self._away = True
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._away = False
                return


async def connect(address: TemporalAddress, team: str) -> TemporalClient:
    key, tls = api_key(), tls_settings()
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            client = await Client.connect(
                address.target,
                namespace=address.namespace,
                api_key=key,
                tls=tls or False,
                identity=process_name(),
                runtime=_runtime(),
            )
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=address.namespace))
            return TemporalClient(client, address, team)
    except TimeoutError:
        cause = f"It gave no answer in {CONNECT_SECONDS:g} s."
    except RPCError as error:
        missing = error.status == RPCStatusCode.NOT_FOUND
        cause = f'It has no namespace "{address.namespace}".' if missing else cause_of(error, tls=bool(tls))
    except (RuntimeError, ValueError) as error:
        cause = cause_of(error, tls=bool(tls))
    raise ConfigError(f"Can't use Temporal at {address}{' with TLS' if tls else ''}. {cause}")


@cache
def _runtime() -> Runtime:
    """The SDK warns of each poll that fails while the server is away, which is said once here instead."""
    quiet = LoggingConfig(filter=TelemetryFilter(core_level="OFF", other_level="OFF"))
    return Runtime(telemetry=TelemetryConfig(logging=quiet))


def api_key() -> str | None:
    key = _setting(KEY)
    if key and not re.fullmatch(r"[!-~]+", key):
        raise ConfigError(f"{KEY} has a space, or a character that can't be sent in a header.")
    return key


def tls_settings() -> TLSConfig | None:
    """A key is sent in the clear only where TLS is turned off."""
    flag, implied = _setting(TLS), any(map(_setting, (KEY, NAME, AUTHORITY, CERT, CERT_KEY)))
    if not (read_flag(TLS, {"1": "on", "0": "off"}.get(flag, flag)) if flag else implied):
        return None
    authority, cert, key = map(_read, (AUTHORITY, CERT, CERT_KEY))
    if (cert is None) != (key is None):
        raise ConfigError(f"Set both {CERT} and {CERT_KEY}, or neither.")
    _check_files()
    return TLSConfig(server_root_ca_cert=authority, domain=_setting(NAME), client_cert=cert, client_private_key=key)


def cause_of(error: Exception, *, tls: bool | None = None) -> str:
    """`tls` is left out for a connection that has worked, whose settings are not in doubt."""
    text = str(error).replace(key, "[redacted]") if (key := _setting(KEY)) else str(error)
    quoted = re.findall(r'message: "([^"]+)"', text)
    said = " ".join((quoted[-1] if quoted else text)[:300].split()).removesuffix(".") + "."
    denied = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
    if re.search("code: (Unauthenticated|PermissionDenied)", text) or (
        isinstance(error, RPCError) and error.status in denied
    ):
        return f"{said} Check {KEY}."
    for names, cause in _TLS_FAULTS.items():
        if re.search(names, text):
            return cause
    if not _BROKEN.search(text):
        return said
    if tls is None:
        return "It broke the connection off."
    if tls:
        return f"It broke the connection off. If it asks for a client's certificate, check {CERT}."
    return f"It broke the connection off. Is it Temporal's gRPC port, and does it need {TLS}=1?"


def _setting(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _path(name: str) -> Path | None:
    return Path(path).expanduser() if (path := _setting(name)) else None


def _read(name: str) -> bytes | None:
    try:
        return path.read_bytes() if (path := _path(name)) else None
    except OSError as error:
        raise ConfigError(f"The file that {name} names can't be read: {error.strerror}.") from None


def _check_files() -> None:
    """The SDK passes over what it can't read, and fails later with no word of it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for name in (AUTHORITY, CERT):
        try:
            if path := _path(name):
                context.load_verify_locations(path)
        except ssl.SSLError:
            raise ConfigError(f"The file that {name} names has no certificate in PEM.") from None
    try:
        if cert := _path(CERT):
            context.load_cert_chain(cert, _path(CERT_KEY), password="")
    except ssl.SSLError:
        raise ConfigError(f"{CERT_KEY} must name the client's key, in PEM and unencrypted.") from None
