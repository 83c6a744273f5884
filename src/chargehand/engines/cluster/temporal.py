"""The connection to Temporal: its credentials and TLS settings, its errors, and starting workflows.

The environment variables are those of Temporal's own command.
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
from chargehand.engines.cluster.liveness import process_name
from chargehand.engines.cluster.workflows import HEARTBEAT_TIMEOUT, CallsWorkflow, RunWorkflow, WorkflowInput

CONNECT_SECONDS = 8.0
RETRY_SECONDS = 1.0
_log = logging.getLogger("chargehand")
API_KEY_VAR, TLS_VAR, SERVER_NAME_VAR = "TEMPORAL_API_KEY", "TEMPORAL_TLS", "TEMPORAL_TLS_SERVER_NAME"
CA_CERT_VAR = "TEMPORAL_TLS_SERVER_CA_CERT_PATH"
CLIENT_CERT_VAR, CLIENT_KEY_VAR = "TEMPORAL_TLS_CLIENT_CERT_PATH", "TEMPORAL_TLS_CLIENT_KEY_PATH"
# The SDK's errors are dumps of Rust values, so they are told apart by the names in them.
_TLS_ERRORS = {
    "NotValidForName": f"Its certificate is for another name. Check the host, or set {SERVER_NAME_VAR}.",
    "Expired|NotValidYet": "Its certificate has expired, or is not valid yet.",
    "InvalidCertificate": f"Its certificate is not from an authority that is trusted here. Check {CA_CERT_VAR}.",
    "InvalidMessage|handshake eof": f"It doesn't speak TLS. To connect in the clear, set {TLS_VAR}=0.",
}
_CONNECTION_BROKEN = re.compile(
    r"Alert|h2 protocol|GoAway|FRAME_SIZE|BrokenPipe|ConnectionReset|Canceled|UnexpectedEof|\bIo\b"
)


class TemporalClient:
    """Starts a team's workflows, under ids that are the same whoever starts them, so that a repeat does no harm."""

    def __init__(self, client: Client, address: TemporalAddress, team: str) -> None:
        self.client, self.address, self._team = client, address, team
        self._unreachable = False

    def queue(self, pool: str | None = None) -> str:
        """A pool's task queue or, with no pool, the queue of workflows and coordinators, which all processes serve."""
        return f"chargehand/{self._team}" if pool is None else f"chargehand/{self._team}/{pool}"

    async def start_run(self, id: str, run: int, nonce: str) -> None:
        """Makes sure that the run has a coordinator."""
        await self._start(
            RunWorkflow.run, f"chargehand/{id}/{run}-{nonce[:8]}", WorkflowInput(id, run, nonce, self.queue())
        )

    async def send(self, run: WorkflowInput, batch: int, pool: str) -> None:
        """Asks a process of the pool to make the calls of a batch."""
        request = WorkflowInput(run.id, run.run, run.nonce, self.queue(pool), batch)
        await self._start(CallsWorkflow.run, f"chargehand/{run.id}/{run.run}-{run.nonce[:8]}/{batch}", request)

    async def _start(self, workflow: Any, id: str, request: WorkflowInput) -> None:
        """Starts a workflow, retrying for as long as the server can't be reached."""
        while True:
            try:
                await self.client.start_workflow(
                    workflow,
                    request,
                    id=id,
                    task_queue=self.queue(),
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    task_timeout=HEARTBEAT_TIMEOUT,
                    rpc_timeout=timedelta(seconds=CONNECT_SECONDS),
                )
            except RPCError as error:
                if not self._unreachable:
                    _log.warning("Waiting for Temporal at %s. %s", self.address, cause_of(error))
                self._unreachable = True
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._unreachable = False
                return


async def connect(address: TemporalAddress, team: str) -> TemporalClient:
    """Connects and checks the namespace. Raises a ConfigError that names the setting most likely to be wrong."""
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
    """Turns the SDK's log off: it warns of every failed poll during an outage, which `_start` reports once."""
    quiet = LoggingConfig(filter=TelemetryFilter(core_level="OFF", other_level="OFF"))
    return Runtime(telemetry=TelemetryConfig(logging=quiet))


def api_key() -> str | None:
    key = _setting(API_KEY_VAR)
    if key and not re.fullmatch(r"[!-~]+", key):
        raise ConfigError(f"{API_KEY_VAR} has a space, or a character that can't be sent in a header.")
    return key


def tls_settings() -> TLSConfig | None:
    """None for a plain connection. An API key implies TLS, unless TLS is turned off explicitly."""
    flag, implied = (
        _setting(TLS_VAR),
        any(map(_setting, (API_KEY_VAR, SERVER_NAME_VAR, CA_CERT_VAR, CLIENT_CERT_VAR, CLIENT_KEY_VAR))),
    )
    if not (read_flag(TLS_VAR, {"1": "on", "0": "off"}.get(flag, flag)) if flag else implied):
        return None
    authority, cert, key = map(_read, (CA_CERT_VAR, CLIENT_CERT_VAR, CLIENT_KEY_VAR))
    if (cert is None) != (key is None):
        raise ConfigError(f"Set both {CLIENT_CERT_VAR} and {CLIENT_KEY_VAR}, or neither.")
    _check_files()
    return TLSConfig(
        server_root_ca_cert=authority, domain=_setting(SERVER_NAME_VAR), client_cert=cert, client_private_key=key
    )


def cause_of(error: Exception, *, tls: bool | None = None) -> str:
    """Explains an SDK error in a sentence or two.

    `tls` is None once a connection has worked, so that its settings are not in doubt.
    """
    text = str(error).replace(key, "[redacted]") if (key := _setting(API_KEY_VAR)) else str(error)
    quoted = re.findall(r'message: "([^"]+)"', text)
    message = " ".join((quoted[-1] if quoted else text)[:300].split()).removesuffix(".") + "."
    denied = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
    if re.search("code: (Unauthenticated|PermissionDenied)", text) or (
        isinstance(error, RPCError) and error.status in denied
    ):
        return f"{message} Check {API_KEY_VAR}."
    for names, cause in _TLS_ERRORS.items():
        if re.search(names, text):
            return cause
    if not _CONNECTION_BROKEN.search(text):
        return message
    if tls is None:
        return "It broke the connection off."
    if tls:
        return f"It broke the connection off. If it asks for a client's certificate, check {CLIENT_CERT_VAR}."
    return f"It broke the connection off. Is it Temporal's gRPC port, and does it need {TLS_VAR}=1?"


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
    """Checks the certificates, since the SDK ignores a file that it can't parse and later fails without saying why."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for name in (CA_CERT_VAR, CLIENT_CERT_VAR):
        try:
            if path := _path(name):
                context.load_verify_locations(path)
        except ssl.SSLError:
            raise ConfigError(f"The file that {name} names has no certificate in PEM.") from None
    try:
        if cert := _path(CLIENT_CERT_VAR):
            context.load_cert_chain(cert, _path(CLIENT_KEY_VAR), password="")
    except ssl.SSLError:
        raise ConfigError(f"{CLIENT_KEY_VAR} must name the client's key, in PEM and unencrypted.") from None
