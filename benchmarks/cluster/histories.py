"""What Temporal saw, from the history of each of a run's workflows."""

import asyncio
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from tests.backends import Temporal

_CLOSINGS = tuple(f"activity_task_{each}_event_attributes" for each in ("completed", "failed", "timed_out", "canceled"))


class History(NamedTuple):
    events: int
    size: int
    largest_payload: int
    most_pending: int
    attempts: int
    """Of its activities."""


def histories(temporal: Temporal, run: str) -> list[History]:
    return asyncio.run(asyncio.wait_for(_histories(temporal, run), 600))


async def _histories(temporal: Temporal, run: str) -> list[History]:
    from temporalio.client import Client

    client, query = await Client.connect(temporal.address), f"WorkflowId STARTS_WITH 'chargehand/{run}/'"
    await asyncio.sleep(1)  # The list lags behind.
    while (await client.count_workflows(f"{query} AND ExecutionStatus = 'Running'")).count:
        await asyncio.sleep(0.5)
    return [_read(each.events) async for each in client.list_workflows(query).map_histories()]


def _read(events) -> History:
    kinds = [each.WhichOneof("attributes") for each in events]
    pending = accumulate((kind == "activity_task_scheduled_event_attributes") - (kind in _CLOSINGS) for kind in kinds)
    return History(
        len(events),
        sum(each.ByteSize() for each in events),
        max(size for each in events for size in _payloads(each)),
        max(pending),
        sum(each.activity_task_started_event_attributes.attempt for each in events),
    )


def _payloads(message) -> Iterator[int]:
    if message.DESCRIPTOR.name == "Payload":
        yield message.ByteSize()
    for field, value in message.ListFields():
        if field.message_type is not None:
            inner = [value] if hasattr(value, "ListFields") else value.values() if hasattr(value, "values") else value
            yield from (size for each in inner if hasattr(each, "ListFields") for size in _payloads(each))
