"""The parts of the OpenAPI document that the routes' signatures can't say."""

from typing import Any

import msgspec
from pydantic import BaseModel, Field

from chargehand.contracts.results import Result, Update
from chargehand.interop.standing import QUEUED

Responses = dict[int | str, dict[str, Any]]

_REFERENCE = "#/components/schemas/{name}"
_MEANINGS = {
    200: "The run.",
    202: "The run, which is on the disk.",
    401: "The token is missing or wrong.",
    404: "The service has no such run.",
    409: "The request is not open, or the run has ended.",
    413: "The body is too large.",
    422: "The request is malformed, asks for too high a cap, or reuses a key with another body.",
    429: "The queue is full. See Retry-After.",
    503: "The server is stopping, or its store is away. See Retry-After.",
}


class Listed(BaseModel):
    id: str
    status: str
    goal: str = Field(description="Its first 200 characters.")
    tokens: int
    created: float = Field(description="Seconds since 1970.")
    updated: float


class Listing(BaseModel):
    runs: list[Listed]


def _content(media_type: str, name: str) -> dict[str, Any]:
    return {media_type: {"schema": {"$ref": _REFERENCE.format(name=name)}}}


EVENTS: Responses = {
    200: {"description": "Each event's data is one update.", "content": _content("text/event-stream", "Update")},
    204: {"description": "The reader has had the result."},
}


def answers(*statuses: int) -> Responses:
    """These, and the refusals that any route can give."""
    return {
        each: {
            "description": _MEANINGS[each],
            "content": _content("application/json", "Run" if each < 300 else "Error"),
        }
        for each in sorted({*statuses, 401, 422, 503})
    }


def complete(document: dict[str, Any]) -> None:
    """Adds the token, and the shapes that are msgspec's."""
    (result, _), schemas = msgspec.json.schema_components([Result[Any], Update], ref_template=_REFERENCE)
    name = result["$ref"].rpartition("/")[2]
    run, schemas[name] = schemas[name] | {"title": "Run"}, {"$ref": _REFERENCE.format(name="Run")}
    run["properties"]["status"]["enum"].append(QUEUED)
    error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
    document["components"]["schemas"] |= schemas | {"Run": run, "Error": error}
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
