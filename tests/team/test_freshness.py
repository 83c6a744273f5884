"""A follow-up or a later run is given a result only as long as what it was read from says the same."""

import re

import pytest

from chargehand import Supervisor, Worker, tool
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.agent.scripts import plan, task
from tests.team.lettings import ANSWER, FACT, GOAL, GUESS, NOTICE, OPINION, Lettings, folder

NEXT = "What notice does the Harbour Street lease need in June?"


def echoing(use):
    return ScriptedModel(lambda request: request.messages[-1].content if request.messages[-1].role == "tool" else use)


@pytest.mark.parametrize("way", ["continue", "memory"])
@pytest.mark.parametrize("change", ["edit", "delete", "rewrite", "other file"])
def test_a_result_is_told_only_while_its_file_says_the_same(tmp_path, way, change):
    leases, keywords = folder(tmp_path), {"memory": way == "memory"}
    Lettings(NOTICE, {**OPINION, "after": ["notice"]}, **keywords).team.run(GOAL, id="first", files=leases)
    lease = leases / "lease.txt"
    {
        "edit": lambda: lease.write_text(lease.read_text().replace("ninety", "thirty")),
        "delete": lease.unlink,
        "rewrite": lambda: lease.write_text(lease.read_text()),
        "other file": lambda: (leases / "new.txt").write_text("Unrelated."),
    }[change]()
    later = Lettings(task("ask", "pundit"), **keywords)
    later.team.run(NEXT, files=leases, continues="first" if way == "continue" else None)
    holds = change in ("rewrite", "other file")
    assert [each in later.planner_saw for each in (FACT, ANSWER)] == [holds, holds]
    assert (GUESS in later.planner_saw) == (holds and way == "continue")


def test_a_change_is_noticed_through_a_chain_of_follow_ups(tmp_path):
    leases = folder(tmp_path)
    Lettings(NOTICE, OPINION).team.run(GOAL, id="first", files=leases)
    Lettings(answer="Still ninety.").team.run(NEXT, id="second", continues="first")
    (leases / "lease.txt").write_text("It ends at once.")
    later = Lettings(OPINION)
    later.team.run("And now?", continues="second")
    assert "ninety" not in later.planner_saw


@pytest.mark.parametrize("use", [call("search_files", query="price"), call("list_files"), call("read_file", path="b")])
def test_a_search_a_listing_or_a_miss_is_done_again_once_a_new_file_would_show(tmp_path, use):
    (root := tmp_path / "docs").mkdir()
    (root / "a").write_text("The price is 10.")
    model = echoing(use)
    team = Supervisor("shop", workers=[Worker("r", tools=[files(root)], model=model)], plan=[task("t", "r")])
    first = team.run("One", id="one").output
    assert (team.run("Two", continues="one").output, len(model.requests)) == (first, 2)
    (root / "b").write_text("The price is now 99.")
    assert team.run("Three", continues="one").output != first


def test_a_fan_out_over_files_holds_until_there_is_another_file(tmp_path):
    leases = folder(tmp_path)
    Lettings().team.run(GOAL, id="first", files=leases, plan=[{**NOTICE, "for_each": "files"}])
    for holds in (True, False):
        later = Lettings(OPINION)
        later.team.run(NEXT, continues="first")
        assert (f'["{FACT}"]' in later.planner_saw, "As it was then" in later.planner_saw) == (holds, False)
        (leases / "new.txt").write_text("Another lease.")


class Bank:
    def __init__(self, *replies, **keywords):
        self.euros = 100

        @tool(effect="read")
        async def balance() -> str:
            """Gives the balance."""
            return f"The account balance is {self.euros} euros."

        self.clerk, self.supervisor = echoing(call("balance")), ScriptedModel(list(replies), name="supervisor")
        workers = [Worker(name, "Looks.", tools=[balance], model=self.clerk) for name in ("clerk", "teller")]
        self.team = Supervisor("bank", workers=workers, model=self.supervisor if replies else None, **keywords)


LOOK = task("look", "clerk", "Give the account balance")


@pytest.mark.parametrize("options", [{"continues": "first"}, {}])
def test_what_a_users_tool_returned_is_read_again_and_not_shown(options):
    bank = Bank(memory=not options)
    bank.team.run("The account balance?", id="first", plan=[LOOK])
    bank.euros = 5
    result = bank.team.run("The account balance now?", plan=[LOOK], **options)
    assert result.output == {"look": "The account balance is 5 euros."}
    assert "100 euros" not in str(bank.clerk.requests[2].messages)


def test_a_planner_is_told_such_a_result_as_history_and_cannot_answer_from_it_alone():
    bank = Bank(plan(), plan(LOOK))
    Bank().team.run("The account balance?", id="first", plan=[LOOK])
    bank.euros = 5
    assert bank.team.run("And now?", continues="first").output == "The account balance is 5 euros."
    assert re.search(r"As it was then.*\n.*100 euros", bank.supervisor.requests[0].messages[-1].content)


def test_an_action_is_still_told_after_its_file_has_changed(tmp_path):
    @tool(effect="once")
    async def send() -> str:
        """Sends the notice."""
        return "sent"

    leases, model = folder(tmp_path), ScriptedModel([call("read_file", path="lease.txt"), call("send"), "It is sent."])
    workers = [Worker("clerk", tools=[files(leases), send], model=model)]
    first = Supervisor("lettings", workers=workers, on_untrusted="allow").run(
        GOAL, id="first", plan=[task("s", "clerk")]
    )
    assert first.status == "succeeded"
    (leases / "lease.txt").write_text("Ended.")
    later = Lettings(OPINION)
    later.team.run(NEXT, continues="first", files=leases)
    assert "It is sent." in later.planner_saw
