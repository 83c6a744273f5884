"""Tools: their settings, what a model is told of them, and what it is told of its mistakes."""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import socket
import subprocess
import sys
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker, Rate
from chargehand.tools import Tool, ToolContext, ToolError, tool

if TYPE_CHECKING:
    from decimal import Decimal

CONTEXT = ToolContext(task_id="a")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Line:
    title: str
    colour: Colour


class Node(BaseModel):
    children: list[Node] = []


@tool
def refund(order: str, cents: int = 100) -> Decimal:
    """Refunds an order.

    Args:
        order: The order's
            number.
        cents: How much.

    Returns:
        The balance.
    """
    return f"{order}:{cents}"


def numpy_style(order: str):
    """Refunds an order.

    Parameters
    ----------
    order : str
        The order's number.
    """


def sphinx_style(order: str):
    """Refunds an order.

    :param order: The order's number.
    """


class Shop:
    """Refunds an order."""

    held = refund

    def __call__(self, order: str):
        return order

    def plain(self, order: str):
        """Refunds an order."""

    @tool(effect="read")
    async def decorated(self, order: str):
        """Refunds an order."""


def test_a_bare_tool_has_defaults_and_is_still_its_function():
    assert (refund.name, refund.effect, refund.approval, refund.timeout) == ("refund", "once", False, None)
    assert refund("a", cents=2) == refund.function("a", 2) == "a:2"
    with pytest.raises(AttributeError):
        refund.approval = True


def test_settings_are_carried():
    made = tool(
        name="pay", description="Pays.", effect="read", approval=True, timeout="2m", thread=True,
        undo=print, fallback=sphinx_style, breaker=Breaker(2), rate=Rate(3),
    )(numpy_style)  # fmt: skip
    assert (made.spec.name, made.spec.description, made.timeout, made.undo) == ("pay", "Pays.", 120, print)
    assert (made.breaker, made.rate, made.thread) == (Breaker(2), Rate(3), True)
    assert isinstance(made.fallback, Tool)
    assert (made.fallback.function, made.fallback.effect, made.fallback.approval) == (sphinx_style, "read", True)


def test_a_tool_made_from_a_tool_keeps_the_settings_that_are_not_named():
    changed = tool(tool(numpy_style, name="pay", approval=True), timeout=3)
    assert (changed.function, changed.name, changed.approval, changed.timeout) == (numpy_style, "pay", True, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"effect": "raed"}, 'Did you mean "read"'),
        ({"timeout": 0}, "timeout must be a time above zero"),
        ({"name": "two words"}, "can't be a tool's name"),
        ({"approval": "no"}, "approval must be True or False"),
        ({"undo": "cancel"}, "undo must be a function"),
        ({"fallback": 3}, "fallback must be a function"),
        ({"rate": 3}, "rate must be a Rate"),
        ({"breaker": 3}, "breaker must be a Breaker"),
        ({"timeot": 3}, 'Did you mean "timeout"'),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ConfigError, match=message):
        tool(numpy_style, **settings)


def test_a_name_in_place_of_the_function_is_refused():
    with pytest.raises(ConfigError, match="Settings are keywords"):
        tool("refund")


def test_the_spec_is_compact_and_cached():
    assert refund.spec is refund.spec
    assert refund.spec.parameters == {
        "type": "object",
        "properties": {
            "order": {"type": "string", "description": "The order's number."},
            "cents": {"type": "integer", "default": 100, "description": "How much."},
        },
        "required": ["order"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize("function", [refund, numpy_style, sphinx_style])
def test_docstring_styles(function):
    spec = tool(function).spec
    assert spec.description == "Refunds an order."
    assert spec.parameters["properties"]["order"]["description"] == "The order's number."


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (Shop(), "Shop"),
        (Shop().plain, "plain"),
        (Shop().decorated, "decorated"),
        (functools.partial(Shop.plain, Shop()), "plain"),
        (functools.partial(Shop().held, cents=5), "refund"),
        (functools.cache(sphinx_style), "sphinx_style"),
    ],
)
def test_kinds_of_callable(function, name):
    spec = tool(function).spec
    assert (spec.name, spec.description, list(spec.parameters["properties"])) == (name, "Refunds an order.", ["order"])


def test_the_model_cannot_change_what_a_partial_fixed():
    with pytest.raises(ToolError, match='Unknown argument "cents"'):
        tool(functools.partial(refund.function, cents=5)).bind('{"order": "a", "cents": 9999}', CONTEXT)


def test_structured_parameters():
    @tool
    def ship(lines: list[Line], tree: Node, day: date): ...

    given = {"lines": [{"title": "t", "colour": "red"}], "tree": {"children": [{"children": []}]}, "day": "2024-02-29"}
    schema = ship.spec.parameters
    jsonschema.validate(given, schema)
    assert schema["properties"]["lines"]["items"]["properties"] == {
        "title": {"type": "string"},
        "colour": {"type": "string", "enum": ["red", "blue"]},
    }
    assert list(schema["$defs"]) == ["Node"]
    assert ship.bind(json.dumps(given), CONTEXT) == {
        "lines": [Line("t", Colour.RED)],
        "tree": Node(children=[Node()]),
        "day": date(2024, 2, 29),
    }


def test_names_that_pydantic_reserves_and_field_defaults():
    @tool
    def query(schema: str, _id: Annotated[int, Field(gt=0, description="Own.")], model_config: int = Field(7, le=9)):
        """:param _id: From the docstring."""

    assert query.spec.parameters["properties"]["_id"] == {
        "type": "integer",
        "exclusiveMinimum": 0,
        "description": "Own.",
    }
    assert query.bind('{"schema": "s", "_id": "1"}', CONTEXT) == {"schema": "s", "_id": 1, "model_config": 7}


@pytest.mark.parametrize("arguments", ["", "  ", "{}", "null"])
def test_the_context_is_injected_and_hidden(arguments):
    @tool
    def look(context: ToolContext, other: ToolContext | None = None): ...

    assert look.spec.parameters["properties"] == {}
    assert look.bind(arguments, CONTEXT) == {"context": CONTEXT, "other": CONTEXT}
    with pytest.raises(ToolError, match='Unknown argument "context"'):
        look.bind('{"context": {}}', CONTEXT)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", 'Bad arguments for refund. "order" is required.'),
        ('{"order": "a", "cent": 1}', 'Unknown argument "cent". Did you mean "cents"?'),
        ('{"order": 5}', '"order": Input should be a valid string (got 5).'),
        ('{"order": ', "not valid JSON: Expecting value"),
        ('{"order": "a", "cents": NaN}', "NaN is not a JSON value"),
        ("[1]", "must be a JSON object, not [1]."),
        ('{"order": "\\ud800"}', "Bad arguments"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        pytest.param(json.dumps({"order": ["x" * 9000]}), "xxx...", id="long"),
        pytest.param(json.dumps({f"k{n}": n for n in range(50)}), "And 46 more.", id="many"),
    ],
)
def test_bad_arguments_get_short_exact_errors(arguments, message):
    with pytest.raises(ToolError) as caught:
        refund.bind(arguments, CONTEXT)
    assert message in str(caught.value)
    assert len(str(caught.value).encode()) < 400


def test_tools_with_the_same_parameters_keep_their_own_descriptions_and_defaults():
    def first(size: int = 1):
        """:param size: In boxes."""

    def second(size: int = 1): ...

    def third(size: int = True): ...

    sizes = [json.dumps(tool(each).spec.parameters["properties"]["size"]) for each in (first, second, third)]
    assert ["In boxes." in each for each in sizes] == [True, False, False]
    assert ["true" in each for each in sizes] == [False, False, True]


def test_a_nested_error_names_its_place():
    @tool
    def ship(lines: list[Line], speed: Literal["fast"] = "fast"): ...

    with pytest.raises(ToolError, match=r""""lines\.0\.colour": Input should be 'red' or 'blue'"""):
        ship.bind('{"lines": [{"title": "t", "colour": "green"}]}', CONTEXT)


def live(fine: int, culprit: socket.socket): ...
def unresolved(fine: int, culprit: Decimal): ...
def starred(fine: int, *culprit: int): ...
def double_starred(fine: int, **culprit: int): ...
def positional(culprit: int, /): ...


@pytest.mark.parametrize("function", [live, unresolved, starred, double_starred, positional])
def test_a_parameter_that_cannot_be_described_is_named(function):
    with pytest.raises(ConfigError, match=f'Tool "{function.__name__}": parameter "culprit"'):
        _ = tool(function).spec


def test_defining_a_tool_imports_nothing_slow():
    code = "import sys, chargehand.tools as t; t.tool(len); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "cloudpickle", "docstring_parser"} & set(loaded)
