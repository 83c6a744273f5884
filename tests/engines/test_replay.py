"""Histories that were recorded earlier replay on today's workflows. `record.py` makes more."""

import re
from pathlib import Path

import pytest

pytest.importorskip("temporalio")

from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from chargehand.engines.cluster import workflows

RECORDED = sorted((Path(__file__).parent / "histories").glob("*.json"))


def history(path):
    return WorkflowHistory.from_json(path.stem, path.read_text())


async def replay(path):
    await Replayer(workflows=[workflows.RunWorkflow, workflows.CallsWorkflow]).replay_workflow(history(path))


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
async def test_it_replays_and_would_not_after_a_change(path, monkeypatch):
    await replay(path)
    until_done = workflows._until_done

    async def after_a_pause(activity, request):
        await workflow.sleep(1)
        await until_done(activity, request)

    for changed in (after_a_pause, lambda activity, request: until_done("renamed", request)):
        monkeypatch.setattr(workflows, "_until_done", changed)
        with pytest.raises(workflow.NondeterminismError):
            await replay(path)


def test_both_workflows_and_a_redelivery_are_recorded_and_no_machine_is_named():
    events = [event for path in RECORDED for event in history(path).events]
    names = {event.workflow_execution_started_event_attributes.workflow_type.name for event in events}
    assert names >= {"chargehand.run", "chargehand.calls"}
    assert max(event.activity_task_started_event_attributes.attempt for event in events) > 1
    text = "".join(path.read_text() for path in RECORDED)
    assert set(re.findall(r'"identity": "(.*?)"', text)) == {"process"} and ".py" not in text
