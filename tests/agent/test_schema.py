"""An output is held to its shape, in whichever way that was written."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

import pytest
from pydantic import BaseModel

from chargehand import ConfigError, Supervisor, Worker, worker


class Model(BaseModel):
    line: int


@dataclass
class Data:
    line: int


class Typed(TypedDict):
    line: int
    note: NotRequired[str]


class Outer(TypedDict, total=False):
    found: list[Typed] | None


@pytest.mark.parametrize(
    ("shape", "good", "bad"),
    [
        ({"a": "int", "b?": ["string"]}, {"a": 1}, {"a": 1, "b": [1]}),
        ({"level": "low|high"}, {"level": "low"}, {"level": "mid"}),
        ({"level": "low|high|null"}, {"level": None}, {"level": "null"}),
        ({"a": "string|null", "b": "any"}, {"a": None, "b": 1}, {"a": None}),
        ({"type": "string", "title": "string"}, {"type": "a", "title": "b"}, "a"),
        ({"type": "string", "tags": ["string"]}, {"type": "a", "tags": []}, "a"),
        ({"type": "string", "pattern": "^a|b$"}, "a", "c"),
        ({"type": "object", "properties": {"a": {"minimum": 2}}, "required": ["a"]}, {"a": 2}, {"a": 1}),
        ({"type": "array", "items": {"$ref": "#/$defs/N"}, "$defs": {"N": {"type": "integer"}}}, [1], ["a"]),
        (Model, {"line": 1}, {"line": "x"}),
        (Data, {"line": 1}, {}),
        (Typed, {"line": 1}, {"note": "x"}),
        (Outer, {"found": [{"line": 1}]}, {"found": [{}]}),
        (list[Data], [{"line": 1}], {"line": 1}),
    ],
)
@pytest.mark.parametrize("of", ["worker", "packet"])
def test_a_shape_takes_what_fits_it(shape, good, bad, of):
    @worker(output=shape if of == "worker" else None, attempts=1)
    async def give(task):
        return task.inputs["value"]

    packet = {"worker": "give", "objective": "Give", "expected_output": shape if of == "packet" else None}
    plan = [{**packet, "id": id, "inputs": {"value": value}} for id, value in (("good", good), ("bad", bad))]
    result = Supervisor("team", workers=[give]).run("Go", plan=plan)
    assert (result.status, result.output) == ("partial", {"good": good})


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"a": "strng|null"}, 'Did you mean "string"?'),
        ("low|", "empty choice"),
        (["a", "b"], "is not a type"),
        ({1: "string"}, "must be text"),
        ({"type": "object", "propertes": {"a": {"type": "string"}}}, 'Did you mean "properties"?'),
        ({"type": "array", "items": "string"}, "not a valid JSON Schema"),
        ({"$schema": []}, "must be an address"),
        ({"$ref": "other.json"}, "must point into the schema"),
        ({"$ref": "#"}, "points at itself"),
        (Model(line=1), "must be a class"),
        (len, "not a function"),
        (type("Plain", (), {}), "can't describe an output"),
    ],
)
def test_what_is_no_shape(shape, cause):
    with pytest.raises(ConfigError) as caught:
        Worker("a", output=shape)
    assert cause in str(caught.value)
