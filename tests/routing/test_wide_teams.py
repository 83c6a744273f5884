"""What a planner is shown of capabilities and of a wide team, and what `check` says of one."""

import subprocess
import warnings

import pytest

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel
from tests import warm
from tests.agent.scripts import plan, task
from tests.routing.teams import named_worker

SIZES = pytest.mark.parametrize("small", [False, True])


def planned(workers, goal, name, small, first=()):
    model = ScriptedModel(
        [*first, plan({"worker": name, "objective": goal} if small else task("1", name))], small=small
    )
    return Supervisor("team", workers=workers, model=model).run(goal), model


@SIZES
def test_a_planner_may_name_a_capability(small):
    workers = [
        named_worker("x"),
        *(named_worker(name, "Translates.", capabilities="translate") for name in ("fr", "de")),
    ]
    result, model = planned(workers, "Translate it", "translate", small)
    [request] = model.requests
    assert result.output == "fr"
    assert "- translate: fr, de" in request.messages[0].content
    assert "translate" in request.output_schema["properties"]["tasks"]["items"]["properties"]["worker"]["enum"]


@SIZES
def test_a_wide_team_is_described_in_part_and_every_worker_can_be_named(small):
    workers = [named_worker(f"w{n}", f"Keeps ledger {n} in good order, whatever may come of it.") for n in range(60)]
    workers += [named_worker(f"copy{n}", "Prunes roses.", capabilities="garden") for n in range(12)]
    workers += [named_worker("vet", "Treats animals.", examples="My parrot is ill")]
    result, model = planned(workers, "Prune the roses, then see to the parrot", "w59", small, first=["no plan"])
    first, second = (request.messages[0].content for request in model.requests)
    assert result.output == "w59"
    assert first == second
    assert "- vet: Treats animals." in first
    assert first.count("Prunes roses.") == 1
    assert first.count("Keeps ledger") == (3 if small else 6)
    assert all(each.name in first for each in workers)


def warnings_of(workers, **keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Supervisor("team", workers=workers, **keywords).check()
    return [str(each.message) for each in caught]


def test_check_warns_of_more_than_five_kinds():
    model, six = ScriptedModel([]), [named_worker(name) for name in "abcdef"]
    [warning] = warnings_of(six, model=model)
    assert 'team "team" must choose among 6 kinds' in warning
    [inner] = warnings_of([Supervisor("inner", workers=six), Worker("other")], model=model)
    assert 'team "inner"' in inner
    assert not warnings_of(six[:5], model=model)
    assert not warnings_of([*six[:4], *(named_worker(name, capabilities="same") for name in "xyz")], model=model)
    assert not warnings_of(six, plan=[task("1")])


def test_the_command_warns_and_still_passes(tmp_path):
    (tmp_path / "team.yaml").write_text("workers:\n" + "".join(f"  {name}: {{description: x}}\n" for name in "abcdef"))
    command = [*warm.command(), "check", "team.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    assert 'warning: The planner of team "team" must choose among 6 kinds' in done.stderr
