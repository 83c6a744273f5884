"""The `inputs` of a run reach every task."""

import pytest

from chargehand import ConfigError, Runs, Supervisor, worker


@worker
async def echo(task):
    """Returns its inputs."""
    return dict(task.inputs)


TEAM = Supervisor("echoes", workers=[echo])


def test_every_task_gets_the_inputs_of_the_run_under_its_own(tmp_path):
    plan = [{"id": "a", "worker": "echo", "objective": "Echo", "inputs": {"size": 2}}]
    result = TEAM.run("Echo", plan=plan, inputs={"base": "main", "size": 1}, store=tmp_path)
    assert result.output == {"a": {"base": "main", "size": 2}}


@pytest.mark.parametrize("inputs", ["base=main", {1: "one"}, {"client": object()}])
def test_inputs_that_are_not_json_data_start_no_run(inputs, tmp_path):
    with pytest.raises(ConfigError, match=r"inputs must be .*JSON data"):
        TEAM.run("Echo", inputs=inputs, store=tmp_path)
    assert not Runs(tmp_path).list()


def test_resume_refuses_inputs(tmp_path):
    TEAM.run("Echo", id="one", store=tmp_path)
    with pytest.raises(ConfigError, match="keeps the `inputs`"):
        TEAM.resume("one", inputs={}, store=tmp_path)
