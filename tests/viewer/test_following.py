"""Streamed answers, conversations and spending in Chromium, and a live run on each store and engine."""

import asyncio
import json
import secrets
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from chargehand import Allowance, Runs, Supervisor, Worker, tool
from chargehand.contracts.limits import Price
from chargehand.contracts.messages import Message, ModelReply, Usage
from chargehand.engines import drafts
from chargehand.models import resolve
from chargehand.store import Store
from chargehand.testing import ScriptedModel, call
from tests.guardrails.rails import SECRET, redact
from tests.servers import ChatServer, Reply
from tests.viewer.kit import PATIENCE, button, driven, packet, until, viewing, visit


class Writer:
    """A model's reply, which stops before each of its pieces until the test lets it go on.

    A piece that a test waits for ends in punctuation, since a last letter is held back if any known secret starts so.
    """

    def __init__(self, *pieces):
        self.pieces, self.allowed, self.written = pieces, 1, 0

    async def __call__(self, request):
        for piece in self.pieces:
            while self.written >= self.allowed:
                await asyncio.sleep(0.01)
            yield piece
            self.written += 1


def writing(*replies, name="desk", tools=(), **team):
    worker = Worker("writer", model=ScriptedModel(replies), tools=tools, evidence="off")
    planner = ScriptedModel(lambda request: {"tasks": [packet("reply", "writer")]})
    return Supervisor(name, workers=[worker], model=planner, **team)


def stored_drafts():
    with Store() as store:
        return store.database.rows("SELECT body FROM drafts UNION ALL SELECT draft FROM calls")


@contextmanager
def served(team, engine):
    """A cluster worker for the team, on a thread of its own."""
    from chargehand.runtime.cluster_worker import serve_cluster_worker

    done = threading.Event()

    async def serve():
        async with serve_cluster_worker(team, engine=engine):
            await asyncio.to_thread(done.wait)

    thread = threading.Thread(target=lambda: engine and asyncio.run(serve()))
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(PATIENCE)


@pytest.mark.parametrize("backend", ["sqlite", "postgres", "temporal"])
def test_a_run_is_approved_in_the_inbox_and_its_answer_is_followed(page, viewer, request, monkeypatch, backend):
    if backend != "sqlite":
        monkeypatch.setenv("CHARGEHAND_STORE", request.getfixturevalue("postgres_url"))
    engine = request.getfixturevalue("temporal").url if backend == "temporal" else None
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-4f9a8b7c6d5e4f3a2b1c")
    refunds = []

    @tool(approval=True)
    async def refund(cents: int) -> str:
        """Refunds."""
        refunds.append(cents)
        return "Refunded."

    reply = Writer(f"It is **refunded** with {key[:9]}", f"{key[9:]} today, ", "in full.")
    team = writing(call("refund", cents=900), reply, name=f"desk-{secrets.token_hex(4)}", tools=[refund])
    with viewing() as own, served(team, engine), driven(team, "t", engine=engine) as results:
        viewer.origin = own.origin
        visit(page, own, "inbox")
        expect(page.locator(".request pre")).to_contain_text('"cents": 900')
        assert refunds == []
        button(page, "Approve").click()
        expect(page.locator(".outcome.done")).to_contain_text("Approved r1.")
        expect(page.get_by_text("Nothing needs you")).to_be_visible()
        visit(page, own, "answer?run=t")
        expect(page.locator(".draft")).to_have_text("It is refunded with")
        reply.allowed = 2
        expect(page.locator(".draft")).to_have_text("It is refunded with [redacted] today,")
        reply.allowed = 3
        expect(page.locator(".goal .badge")).to_have_text("succeeded")
        expect(page.locator(".draft")).to_have_count(0)
        expect(page.locator("main")).to_contain_text("today, in full.")
        until(lambda: results)
        assert stored_drafts() == [] and refunds == [900]
        visit(page, own, "spend")
        expect(page.locator(".spending")).to_contain_text("It has no allowances.")


def test_a_draft_is_saved_only_while_a_viewer_asks_for_it(viewer, monkeypatch):
    checks, check = [], drafts.RequestedDraftWriter._save_if_requested
    monkeypatch.setattr(drafts.RequestedDraftWriter, "_save_if_requested", lambda self: checks.append(1) or check(self))
    reply = Writer("So far,", " so good.")
    with driven(writing(reply), "t"):
        until(lambda: len(checks) > 1)
        assert stored_drafts() == []
        until(lambda: viewer.get("run", run="t", since="")["head"]["draft"])
        assert stored_drafts() == [('"So far,"',)]
        reply.allowed = 2
    assert stored_drafts() == []


def test_a_draft_that_a_guardrail_must_see_is_never_asked_for(viewer):
    reply = Writer(f"It is {SECRET}", ".")
    with driven(writing(reply, guardrails={"answer": redact}), "t"):
        until(lambda: reply.written)
        assert viewer.get("run", run="t", since="")["head"]["draft"] is None and stored_drafts() == []
        reply.allowed = 2


def test_a_conversation_is_read_turn_by_turn_and_followed(page, viewer):
    reply = Writer("Last year's, ", "too.")
    team = writing("It is **covered**.", "Bob's own.", reply)
    team.run("Is <b>this</b> covered?", id="one", user="ann", conversation="c1")
    team.run("And mine?", id="other", user="bob", conversation="c1")
    Runs().prune(["one"])
    with driven(team, "one", user="ann", conversation="c1"):
        visit(page, viewer, "conversations")
        page.locator(".row", has_text="ann").click()
        expect(page.locator(".asked")).to_have_text(["Is <b>this</b> covered?", "Go"])
        first, second = (page.get_by_role("article", name=f"Turn {number}") for number in (1, 2))
        expect(first.locator("strong")).to_have_text("covered")
        expect(first).to_contain_text("Its run was pruned")
        expect(second.locator(".draft")).to_have_text("Last year's,")
        assert viewer.get("conversation", id="c1", user="ann")["turns"][1]["answer"] is None
        reply.allowed = 2
        expect(second).to_contain_text("Last year's, too.")
    second.get_by_role("link", name="one").click()
    page.locator(".goal").get_by_role("link", name="c1").click()
    expect(page.locator(".turn")).to_have_count(2)


def test_spending_is_shown_by_user_against_the_latest_allowances(page, viewer):
    def desk(calls):
        reply = ModelReply(Message("assistant", "Done."), usage=Usage(1000, 200))
        writer = Worker("writer", model=ScriptedModel(lambda request: reply, price=Price(2, 10)))
        allowances = [Allowance(calls=calls, per="day", each="user"), Allowance(usd=5)]
        return Supervisor("desk", workers=[writer], plan=[packet("a", "writer")], allowances=allowances)

    for id, user in enumerate(("bob", "ann", "ann", "ann")):
        result = desk(2).run("Go", id=f"t{id}", user=user)
    assert result.status == "waiting"
    desk(2).run("Go", id="newest", user="cy")
    visit(page, viewer, "spend")
    used = ["ann2 of 2 calls, used up", "bob1 of 2 calls", "cy1 of 2 calls"]
    expect(page.locator(".balances").first.locator("li")).to_have_text(used)
    expect(page.locator(".balances").last).to_contain_text("$0.016")
    expect(page.get_by_role("row", name="ann").get_by_role("cell")).to_contain_text(["2", "2,400", "$0.008"])
    assert desk(10).resume("t3").status == "succeeded"
    page.get_by_label("Filter users").fill("AN")
    expect(page.locator(".balances").first.locator("li")).to_have_text(["ann3 of 10 calls"])


def test_a_provider_s_recorded_usage_is_what_a_user_has_spent(data, page, viewer):
    recorded = json.loads((data / "providers" / "responses.jsonl").read_text("utf-8").partition("\n")[0])
    usage = json.loads(recorded["body"])["usage"]
    with ChatServer(lambda request: Reply(body=recorded["body"], headers=recorded["headers"])) as server:
        writer = Worker("writer", model=resolve("openai:gpt-4o", base_url=server.url, price=Price(2.5, 10)))
        team = Supervisor("desk", workers=[writer], allowances=[Allowance(usd=0.5, each="user")])
        team.run("Go", user="ann", plan=[packet("a", "writer")])
    visit(page, viewer, "spend")
    usd = (2.5 * usage["prompt_tokens"] + 10 * usage["completion_tokens"]) / 10**6
    expect(page.locator(".balances li")).to_have_text(f"ann${usd:.5f} of $0.50")
