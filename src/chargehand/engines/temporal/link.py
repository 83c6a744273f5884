"""Connects to Temporal, and starts workflows under ids that are the same whoever starts them, and whenever."""

import asyncio
import logging
from datetime import timedelta
from functools import cache
from typing import Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError, RPCStatusCode

from chargehand.contracts.errors import ConfigError
from chargehand.engines.address import Address
from chargehand.engines.remote.presence import process_name
from chargehand.engines.temporal.access import api_key, cause_of, tls_settings
from chargehand.engines.temporal.workflows import HEARTBEAT_TIMEOUT, Calls, Run, Ticket

CONNECT_SECONDS = 8.0
RETRY_SECONDS = 1.0

_log = logging.getLogger("chargehand")


class Link:
    def __init__(self, client: Client, address: Address, team: str) -> None:
        self.client, self.address, self._team = client, address, team
        self._away = False

    def queue(self, pool: str | None = None) -> str:
        """A pool's task queue or, with none, that of the workflows and supervisors, which all processes serve."""
        return f"chargehand/{self._team}" if pool is None else f"chargehand/{self._team}/{pool}"

    async def summon(self, id: str, run: int, nonce: str) -> None:
        """Sees that the run has a supervisor."""
        await self._start(Run.run, f"chargehand/{id}/{run}-{nonce[:8]}", Ticket(id, run, nonce, self.queue()))

    async def send(self, run: Ticket, envelope: int, pool: str) -> None:
        ticket = Ticket(run.id, run.run, run.nonce, self.queue(pool), envelope)
        await self._start(Calls.run, f"chargehand/{run.id}/{run.run}-{run.nonce[:8]}/{envelope}", ticket)

    async def _start(self, workflow: Any, id: str, ticket: Ticket) -> None:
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


async def connect(address: Address, team: str) -> Link:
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
            return Link(client, address, team)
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
