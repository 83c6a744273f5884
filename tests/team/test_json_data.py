"""A value arrives whole, with the conversions that the manual states, or is refused with its path."""

import datetime as dt
import json
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import pytest

from chargehand import ConfigError, Supervisor, Worker, tool, worker
from chargehand.store import blobs
from chargehand.testing import ScriptedModel, call

NAN = float("nan")
SALES = pd.DataFrame({"shop": ["a", "b", "a"], "sold": [1, 2, 3]})
PLAN = [{"id": "t", "worker": "w", "objective": "Work"}]


@dataclass
class Box:
    held: Any


class Model(pydantic.BaseModel):
    held: Any


def returning(value, **settings):
    async def give(task):
        return value

    return Supervisor("s", workers=[worker(give, **settings)]).run("Go")


def shown(value):
    async def give():
        """Gives."""
        return value

    model = ScriptedModel([call("give"), "done"])
    Supervisor("s", workers=[Worker("w", tools=[tool(give, trusted=True)], model=model)]).run("Go", plan=PLAN)
    return model.requests[-1].messages[-1].content


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ({"a": [1, NAN]}, "output['a'][1] is NaN"),
        (Box(float("-inf")), "output['held'] is -Infinity"),
        (Model(held=[NAN]), "output['held'][0] is NaN"),
        (Model(held=b"x"), "output['held'] is bytes"),
        ([{1: "a", "1": "b"}], "output[0] has the keys 1 and '1'"),
        ({b"k": 1}, "output has the key b'k'"),
        ({"name": "caf\udce9"}, "output['name'] is text with a lone surrogate"),
        (np.array([[1.0, np.inf]]), "output[0][1] is Infinity"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "output has two columns named 'a'"),
        ({"n": 10**5000}, "output['n'] is an integer with too many digits"),
    ],
    ids=range(10),
)
def test_an_output_that_json_would_alter_is_refused_with_its_path(value, said):
    error = returning(value).tasks[0].error
    assert error.kind == "invalid_output"
    assert said in error.message


def test_an_output_type_does_not_let_nan_through():
    assert "output['x'] is NaN" in returning({"x": "nan"}, output=dict[str, float]).tasks[0].error.message


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (
            [np.int64(2**62), np.float32(0.5), np.float64(0.1), np.bool_(True), np.str_("a")],
            [2**62, 0.5, 0.1, True, "a"],
        ),
        ({np.int64(1): np.arange(2000).reshape(1, -1)}, {"1": [list(range(2000))]}),
        (np.array(["2030-01-02", "NaT"], "datetime64[ns]"), ["2030-01-02T00:00:00.000000000", None]),
        (np.array([(1, 2.5)], [("n", int), ("x", float)]), [{"n": 1, "x": 2.5}]),
        (Model(held=np.arange(2)), {"held": [0, 1]}),
        (
            pd.DataFrame({"n": [2**62 + 1, 2], "x": [0.1 + 0.2, None]}),
            [{"n": 2**62 + 1, "x": 0.1 + 0.2}, {"n": 2, "x": None}],
        ),
        (SALES.groupby("shop").sum(), [{"shop": "a", "sold": 4}, {"shop": "b", "sold": 2}]),
        (SALES[:1].groupby("shop").agg(["min", "max"]), [{"shop": "a", "sold.min": 1, "sold.max": 1}]),
        (SALES[SALES.sold > 2], [{"index": 2, "shop": "a", "sold": 3}]),
        (SALES.shop.value_counts(), {"a": 2, "b": 1}),
        (SALES.set_index("shop").sold[::2], [{"shop": "a", "sold": 1}, {"shop": "a", "sold": 3}]),
        (pd.Series(pd.to_datetime(["2030-01-02", None])), ["2030-01-02T00:00:00", None]),
        ((Decimal("1.10"), dt.timedelta(seconds=90), Path("a"), {1}, 2**70), ["1.10", "PT90S", "a", [1], 2**70]),
    ],
    ids=range(13),
)
def test_workers_and_tools_give_the_same_whole_data(value, data):
    assert returning(value).output == data
    if len(json.dumps(data)) < 1000:
        assert json.loads(shown(value)) == data


def test_a_model_reads_what_json_cannot_carry_as_text():
    seen = json.loads(shown({"x": NAN, "raw": b"\xff", "keys": {1: "a", "1": "b"}}))
    assert seen == {"x": "NaN", "raw": r"b'\xff'", "keys": {"1": "a", "'1'": "b"}}


def test_inputs_and_checkpoints_are_refused_with_their_path():
    @worker(attempts=1)
    async def w(task):
        task.save({"loss": NAN})

    team = Supervisor("s", workers=[w])
    with pytest.raises(ConfigError, match=r"inputs\['x'\]\[0\] is NaN"):
        team.run("Go", inputs={"x": [NAN]})
    with pytest.raises(ConfigError, match=r"inputs\['x'\] is bytes"):
        team.run("Go", plan=[PLAN[0] | {"inputs": {"x": b"1"}}])
    assert "checkpoint['loss'] is NaN" in team.run("Go").tasks[0].error.message


def test_a_result_that_is_too_large_is_said_to_be(monkeypatch):
    monkeypatch.setattr(blobs, "LARGEST", 2**20)
    assert "the limit is 1 MB" in returning("word " * 500_000).tasks[0].error.message
    assert "too large" in shown("word " * 500_000)
