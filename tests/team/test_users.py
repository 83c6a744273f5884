"""What a team found for one user, or under some inputs, stays there."""

import json
import subprocess

import pytest

from chargehand import ConfigError, Memory, Runs, Supervisor, Worker
from chargehand.testing import ScriptedModel, crash_after
from tests import warm

GOAL = "What is my delivery address?"
PLAN = [{"id": "a", "worker": "talk", "objective": "Give the delivery address"}]


class Helpline:
    def __init__(self, **keywords):
        self.model = ScriptedModel(lambda request: "Deliver to 5 Elm Street")
        self.team = Supervisor("helpline", workers=[Worker("talk", model=self.model)], plan=PLAN, **keywords)

    def prompts(self, **options):
        """All that the model was sent."""
        before = len(self.model.requests)
        assert self.team.run(GOAL, **options).status == "succeeded"
        return "".join(each.content for request in self.model.requests[before:] for each in request.messages)


def test_memory_is_recalled_only_for_the_same_user():
    helpline = Helpline(memory=True)
    helpline.prompts(user="ann")
    assert ["Elm" in helpline.prompts(user=user) for user in ("bob", None, "cy", "ann")] == [False, False, False, True]
    assert sorted(each.user or "" for each in Memory().list()) == ["", "ann", "bob", "cy"]


def test_memory_is_recalled_only_under_the_same_inputs():
    helpline = Helpline(memory=True)
    helpline.prompts(inputs={"account": 1, "shop": 2})
    tried = ({"account": 2, "shop": 2}, None, {"shop": 2, "account": 1})
    assert ["Elm" in helpline.prompts(inputs=inputs) for inputs in tried] == [False, False, True]


def test_inputs_that_differ_only_in_a_secret_are_other_inputs():
    helpline, (one, two) = Helpline(memory=True), ({"token": "ghp_" + each * 9} for each in ("Aa1b", "Cc2d"))
    helpline.prompts(id="first", inputs=one)
    assert "Elm" not in helpline.prompts(inputs=two)
    assert "Elm" not in Helpline().prompts(inputs=two, continues="first")


def test_what_is_added_for_a_user_reaches_only_that_user():
    Memory().add("helpline", "Be brief.", kind="rule")
    Memory().add("helpline", "Write in Welsh.", kind="rule", user="ann")
    Memory().add("helpline", "The delivery address has a red door.", user="ann")
    for user, expected in (("ann", [True, True, True]), ("bob", [True, False, False]), (None, [True, False, False])):
        prompts = Helpline().prompts(user=user)
        assert [word in prompts for word in ("brief", "Welsh", "red door")] == expected
    assert [each.kind for each in Memory().list(user="ann")] == ["fact", "rule"]


def test_cached_replies_are_kept_for_each_user():
    helpline = Helpline(cache=True)
    assert [bool(helpline.prompts(user=user)) for user in ("ann", "bob", None, "ann")] == [True, True, True, False]


@pytest.mark.parametrize(("first", "second"), [("ann", "bob"), ("ann", None), (None, "bob")])
def test_a_run_is_continued_only_for_its_own_user(first, second):
    Helpline().prompts(id="first", user=first)
    with pytest.raises(ConfigError, match="can't be continued here"):
        Helpline().prompts(continues="first", user=second)
    assert Helpline().team.run(GOAL, continues="first", user=first).output == {"a": "Deliver to 5 Elm Street"}


def test_a_follow_up_with_other_inputs_is_not_prompts_the_results():
    Helpline().prompts(id="first", inputs={"account": 1})
    assert "Elm" not in Helpline().prompts(continues="first", inputs={"account": 2})
    assert "Elm" in Helpline().prompts(continues="first", inputs={"account": 1, "language": "cy"})


def test_a_resumed_or_forked_run_keeps_its_user():
    helpline = Helpline(memory=True)
    with crash_after(1):
        helpline.team.run(GOAL, id="first", user="ann")
    with pytest.raises(ConfigError, match='not started for the user "bob"'):
        helpline.team.resume("first", user="bob")
    helpline.team.resume("first")
    assert [(each.run, each.user) for each in Memory().list()] == [("first", "ann")]
    helpline.team.resume(Runs().fork("first", "a", "copy"))
    assert [(each.run, each.user) for each in Memory().list()] == [("copy", "ann")]


@pytest.mark.parametrize("user", ["", " ", 7, "a\nb", "x" * 201])
def test_a_bad_user_is_refused(user):
    with pytest.raises(ConfigError, match="user must be text"):
        Helpline().prompts(user=user)


def test_the_command_takes_a_user(tmp_path):
    def command(*words):
        return subprocess.run([*warm.command(), *words], cwd=tmp_path, capture_output=True, text=True)

    command("init", "demo")
    run = ("run", "demo/team.yaml", "Count the words", "--plan", "demo/plan.yaml")
    assert command(*run, "--id", "first", "--user", "ann").returncode == 0
    refused = command(*run, "--continue", "first", "--user", "bob")
    assert (refused.returncode, "another user's" in refused.stderr) == (2, True)
    command("memory", "add", "Tea, no sugar.", "--team", "helpline", "--user", "ann")
    assert [each["user"] for each in json.loads(command("memory", "--user", "ann", "--json").stdout)] == ["ann"]
