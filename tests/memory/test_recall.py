"""What a run leaves in memory, and what a later run's models are sent of it."""

import time
from itertools import count

import pytest

from chargehand import Memory, Runs, Supervisor, Worker, tool, worker
from chargehand.models import ModelError
from chargehand.testing import ScriptedModel, call, crash_after
from tests.agent.scripts import said, task
from tests.team.lettings import ANSWER, FACT, GOAL, GUESS, NOTICE, OPINION, QUOTE, Lettings, folder

AGAIN = "How long is the notice for the Harbour Street lease?"


@pytest.fixture
def leases(tmp_path):
    return folder(tmp_path)


@pytest.fixture
def first(leases):
    result = Lettings(NOTICE, OPINION, memory=True).team.run(GOAL, id="first", files=leases)
    assert result.status == "succeeded"
    return result


def kept():
    return [(each.kind, each.status, each.run) for each in Memory().list()]


def test_a_run_leaves_its_outcome_and_only_the_results_that_have_evidence(first):
    outcome, fact = Memory().list("lettings")
    assert (outcome.kind, outcome.subject, outcome.status, outcome.text) == ("outcome", GOAL, "succeeded", ANSWER)
    assert (fact.kind, fact.subject, fact.text, fact.run) == ("fact", NOTICE["objective"], FACT, "first")
    assert [(each.label, each.text) for each in fact.evidence] == [("lease.txt:2", QUOTE)]
    assert outcome.evidence == ()


def test_without_the_keyword_nothing_is_left_or_recalled(first, leases):
    before, later = Memory().list(), Lettings(NOTICE, OPINION)
    later.team.run(AGAIN, files=leases)
    assert "ninety" not in later.planner_saw
    assert Memory().list() == before


def test_a_later_run_answers_from_memory_with_its_date_and_source(first, leases):
    Runs().prune("first")
    later = Lettings(memory=True, answer="Ninety days.")
    result = later.team.run(AGAIN, files=leases)
    assert FACT in later.planner_saw
    assert f"From memory ({time.strftime('%Y-%m-%d', time.localtime(Memory().list()[-1].at))})" in later.planner_saw
    assert (result.status, result.tasks, later.reader.requests) == ("succeeded", (), [])
    assert FACT in said(later.supervisor)[-1]


@pytest.mark.parametrize("goal", ["What is the capital of Peru?", "Who painted the harbour at dawn?", "What is it?"])
def test_nothing_is_recalled_for_another_subject(first, leases, goal):
    later = Lettings(OPINION, memory=True)
    later.team.run(goal, files=leases)
    assert "From memory" not in "".join(said(later.supervisor) + said(later.pundit))


def test_another_team_sees_none_of_it(first, leases):
    Memory().add("lettings", "The agent is Mirabel.")
    Memory().add("lettings", "Write in Welsh.", kind="rule")
    other = Lettings(OPINION, name="sales", memory=True)
    other.team.run(AGAIN, files=leases)
    everything = "".join(said(other.supervisor) + said(other.pundit))
    assert [word for word in ("From memory", "Mirabel", "Welsh") if word in everything] == []


def test_what_the_user_added_applies_to_any_goal_with_no_keyword(leases):
    Memory().add("lettings", "The agent is Mirabel.")
    Memory().add("lettings", "Write in Welsh.", kind="rule")
    inner = ScriptedModel(["Iawn."], name="inner")
    nested = Supervisor("desk", "Helps.", workers=[Worker("a", "Helps.", model=inner)], plan=[task("t")])
    later = Lettings(task("help", "desk"), OPINION, more=[nested])
    later.team.run("Draft a greeting", files=leases)
    assert "The agent is Mirabel." in later.planner_saw
    assert all("Write in Welsh." in text for text in (later.planner_saw, *said(later.pundit), said(inner)[0]))


def test_a_draft_is_planned_with_memory_and_leaves_nothing(first, leases):
    before, later = Memory().list(), Lettings(OPINION, memory=True)
    later.team.draft(AGAIN, files=leases)
    assert FACT in later.planner_saw
    assert (Memory().list(), len(Runs().list())) == (before, 1)


@pytest.mark.parametrize(("profile", "most"), [({}, 5), ({"small": True}, 2)])
def test_only_a_few_entries_are_recalled(leases, profile, most):
    for year in range(2001, 2009):
        Lettings(OPINION, memory=True, guess=f"Rent{year}").team.run(f"Harbour Street lease in {year}", files=leases)
    later = Lettings(OPINION, memory=True, profile=profile)
    later.team.run("Harbour Street lease in 2003", files=leases)
    assert "Rent2003" in later.planner_saw
    assert sum(f"Rent{year}" in later.planner_saw for year in range(2001, 2009)) == most


def test_a_long_answer_is_kept_in_part_and_says_so(leases):
    Lettings(OPINION, memory=True, guess="word " * 2000).team.run(GOAL, files=leases)
    [entry] = Memory().list()
    assert len(entry.text) < 3100
    assert entry.text.endswith("more characters]")


def test_asking_again_or_forking_replaces_entries(first, leases):
    Lettings(NOTICE, OPINION, memory=True).team.run(GOAL, id="second", files=leases)
    assert kept() == [("outcome", "succeeded", "second"), ("fact", None, "second")]
    Lettings(memory=True).team.resume(Runs().fork("second", "notice", "copy"))
    assert kept() == [("outcome", "succeeded", "copy"), ("fact", None, "copy")]


def test_a_failure_is_remembered_with_its_cause_until_a_retry_succeeds(leases):
    broken = Lettings(OPINION, memory=True, guess=ModelError("refusal", "No comment on landlords."))
    broken.team.run(GOAL, id="one", files=leases)
    [entry] = Memory().list()
    assert (entry.status, "No comment on landlords." in entry.text) == ("failed", True)
    Runs().retry("one")
    Lettings(memory=True).team.resume("one")
    assert [(each.status, each.text) for each in Memory().list()] == [("succeeded", GUESS)]


def test_a_crash_at_any_commit_leaves_each_entry_once(leases, tmp_path):
    for commits in count(1):
        store, team = tmp_path / f"store{commits}", Lettings(memory=True).team
        with crash_after(commits) as crash:
            team.run(GOAL, id="one", files=leases, store=store, plan=[NOTICE])
        assert bool(Memory(store).list()) == (Runs(store).show("one").status == "succeeded")
        team.resume("one", store=store)
        assert [each.kind for each in Memory(store).list()] == ["outcome", "fact"]
        if not crash.happened:
            break


def test_resuming_an_ended_run_does_not_bring_back_what_was_deleted(first):
    Memory().delete(*(each.id for each in Memory().list()))
    assert Lettings(memory=True).team.resume("first").status == "succeeded"
    assert kept() == []


def test_a_waiting_run_that_is_cancelled_is_remembered_too(leases):
    Lettings(NOTICE, memory=True, approve_plan=True).team.run(GOAL, id="one", files=leases)
    assert kept() == []
    Runs().cancel("one")
    assert kept() == [("outcome", "cancelled", "one")]


def test_resume_keeps_what_was_recalled_at_the_start(first, leases):
    with crash_after(1):
        Lettings(memory=True).team.run(AGAIN, id="later", files=leases)
    Memory().delete(*(each.id for each in Memory().list()))
    later = Lettings(memory=True)
    later.team.resume("later")
    assert FACT in later.planner_saw


def test_untrusted_text_is_still_untrusted_when_it_is_recalled(first, leases):
    sent = []

    @tool
    async def send(text: str) -> str:
        """Sends a letter."""
        sent.append(text)
        return "sent"

    def run(goal):
        model = ScriptedModel([call("send", text="Notice"), "Sent."], name="clerk")
        clerk = Worker("clerk", "Sends letters.", tools=[send], model=model)
        return Lettings(task("post", "clerk", goal), memory=True, more=[clerk]).team.run(goal, files=leases)

    assert all(each.untrusted for each in Memory().list())
    assert [each.kind for each in run("Send the notice for the Harbour Street lease").waiting] == ["approval"]
    assert (sent, run("Send a birthday card").status, sent) == (["Notice"], "succeeded", ["Notice"])


def test_a_secret_in_deps_is_not_remembered(leases):
    team = Lettings(OPINION, memory=True, guess="Use tok-4f9a8b7c6d.").team
    team.run("Is tok-4f9a8b7c6d the door code?", files=leases, deps={"token": "tok-4f9a8b7c6d"})
    assert [(each.subject, each.text) for each in Memory().list()] == [
        ("Is [redacted] the door code?", "Use [redacted].")
    ]


def test_a_team_of_functions_neither_reads_nor_writes_memory(monkeypatch):
    @worker
    async def echo(task):
        """Echoes."""
        return task.objective

    rule = Memory().add("plain", "Write in Welsh.", kind="rule")
    with monkeypatch.context() as patch:
        patch.delattr("chargehand.store.Store.memories")
        assert Supervisor("plain", workers=[echo], memory=True).run("Hello").output == "Hello"
    assert list(Memory().list()) == [rule]


def test_a_goal_that_a_guardrail_stopped_is_not_remembered(leases):
    async def closed(goal):
        raise ValueError("Not today.")

    result = Lettings(NOTICE, memory=True, guardrails={"goal": [closed]}).team.run(GOAL, files=leases)
    assert (result.error.kind, kept()) == ("blocked", [])


def test_what_is_cited_from_memory_says_so_and_is_not_remembered_anew(first, leases):
    model = ScriptedModel(lambda request: {"evidence": [{"quote": QUOTE}], "answer": FACT})
    team = Supervisor("lettings", workers=[Worker("reader", evidence="required", model=model)], memory=True)
    [citation] = team.run(AGAIN, plan=[NOTICE]).citations
    assert citation.label == f"(memory, {time.strftime('%Y-%m-%d')}) lease.txt:2"
    assert [each.run for each in Memory().list(kind="fact")] == ["first"]
