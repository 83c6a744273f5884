"""A team with no model succeeds only if its tasks' outputs fit its `output`."""

from dataclasses import dataclass

import pytest

from chargehand import Supervisor, worker


@dataclass
class Stock:
    count: int


@worker
async def counter(task):
    """Returns what the run was given."""
    return task.inputs["value"]


def run(output, value, store):
    return Supervisor("shop", workers=[counter], output=output).run("Count", inputs={"value": value}, store=store)


def test_outputs_that_fit_arrive_in_the_teams_type(tmp_path):
    result = run(Stock, {"count": 3}, tmp_path)
    assert (result.status, result.output) == ("succeeded", Stock(3))


@pytest.mark.parametrize("output", [Stock, {"count": "integer"}])
def test_outputs_that_do_not_fit_keep_the_run_from_succeeding(output, tmp_path):
    result = run(output, {"count": "many"}, tmp_path)
    assert result.status != "succeeded"
    assert result.error.kind == "invalid_output"
    assert "count" in result.error.message
    assert result.tasks[0].output == {"count": "many"}
