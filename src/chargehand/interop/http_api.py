"""The service's HTTP routes."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import JSONResponse
from sse_starlette import EventSourceResponse

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.results import Update
from chargehand.interop.bodies import Answer, Approval, Note, Submission
from chargehand.interop.feed import START, Place
from chargehand.interop.openapi import EVENTS, Listed, Listing, answers
from chargehand.interop.refusals import Refusal
from chargehand.interop.service import Decision, Service
from chargehand.store.values import encode

BY = "http"
KEEP_ALIVE_SECONDS = 15.0
STALLED_SECONDS = 60.0
"""A reader that takes nothing for this long is dropped, and can come back with its last id."""

_Key = Annotated[str | None, Header(min_length=1, max_length=255, description="With the same body, the same run.")]
_LastId = Annotated[str | None, Header(description="The id of the last event that was received.")]


def run_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/runs")

    async def shown(id: str, status: int = 200) -> JSONResponse:
        return JSONResponse((await service.show(id)).to_dict(), status)

    @router.post("", status_code=202, responses=answers(202, 200, 413, 429))
    async def submit(body: Submission, idempotency_key: _Key = None) -> Response:
        """Records a run, which then goes on by itself. A repeat of an earlier request gets 200, and the same run."""
        id, new = await service.submit(body, idempotency_key and f"{BY} {idempotency_key}")
        response = await shown(id, 202 if new else 200)
        response.headers["Location"] = f"/runs/{id}"
        return response

    @router.get("", responses=answers(404))
    async def list_runs(limit: Annotated[int, Query(ge=1, le=1000)] = 100, before: str | None = None) -> Listing:
        """Newest first. For the next page, pass the last id as `before`."""
        found = await service.newest(limit, before)
        return Listing(runs=[Listed.model_validate(row._asdict() | {"status": status}) for row, status in found])

    @router.get("/{id}", responses=answers(200, 404))
    async def show(id: str) -> Response:
        """The run's status, what it waits for, and its result so far."""
        return await shown(id)

    @router.get("/{id}/events", response_class=Response, responses=answers(404) | EVENTS)
    async def events(id: str, last_event_id: _LastId = None) -> Response:
        """All of the run's updates as server-sent events. It stays open through waits, and ends with a `result`."""
        row, after = await service.find(id), _place(last_event_id)
        if after > (last := Place(row.seq + 1, 0)):
            raise ConfigError(f"Last-Event-ID: run {id} has had no event {after}.")
        if after == last and not row.due and row.status not in ("running", "waiting"):
            return Response(status_code=204)  # This is how a browser is told not to connect again.
        return EventSourceResponse(
            _events(service, id, after), ping=KEEP_ALIVE_SECONDS, send_timeout=STALLED_SECONDS, sep="\n"
        )

    async def respond(id: str, request: str, decision: Decision, body: Note | None) -> Response:
        await service.respond(id, request, decision, body or Note(note=""), by=BY)
        return await shown(id)

    @router.post("/{id}/requests/{request}/approve", responses=answers(200, 404, 409))
    async def approve(id: str, request: str, body: Approval | None = None) -> Response:
        """Approves one of the requests in the run's `waiting`."""
        return await respond(id, request, "approve", body)

    @router.post("/{id}/requests/{request}/deny", responses=answers(200, 404, 409))
    async def deny(id: str, request: str, body: Note | None = None) -> Response:
        """Denies one of the requests in the run's `waiting`."""
        return await respond(id, request, "deny", body)

    @router.post("/{id}/requests/{request}/answer", responses=answers(200, 404, 409))
    async def answer(id: str, request: str, body: Answer) -> Response:
        """Supplies what a request is about. If the value fails its checks, the request opens again and says why."""
        return await respond(id, request, "answer", body)

    @router.post("/{id}/cancel", responses=answers(200, 404, 409))
    async def cancel(id: str) -> Response:
        """Stops the run's calls, and ends it with the results that it has."""
        return JSONResponse((await service.cancel(id, by=BY)).to_dict())

    return router


def health_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/health")

    @router.head("/live", include_in_schema=False)
    @router.get("/live", openapi_extra={"security": []})
    async def live() -> dict[str, str]:
        """The process answers."""
        return {"status": "live"}

    @router.head("/ready", include_in_schema=False)
    @router.get("/ready", openapi_extra={"security": []}, responses={503: answers()[503]})
    async def ready() -> dict[str, str]:
        """The store answers, and the server is not stopping."""
        await service.require_ready()
        return {"status": "ready"}

    return router


def _place(text: str | None) -> Place:
    if not text:
        return START
    if not (found := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", text.strip())):
        raise ConfigError("Last-Event-ID must be the id of an event of this run, such as 12-1.")
    return Place(int(found[1]), int(found[2]))


async def _events(service: Service, id: str, after: Place) -> AsyncIterator[dict[str, str]]:
    """If the server stops or loses its store, it ends with no `result`, which tells the reader to connect again."""
    with suppress(Refusal):
        async with aclosing(service.follow(id, after, past_waits=True)) as told:
            async for place, update in told:
                yield {"id": str(place), "event": update.kind, "data": encode(update)}
        if (standing := await service.show(id)).ended:
            last = Update("result", standing.row.updated, id, message=standing.status, result=standing.result)
            yield {"id": str(Place(standing.row.seq + 1, 0)), "event": "result", "data": encode(last)}
