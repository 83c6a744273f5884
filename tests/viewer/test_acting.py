"""Answering, retrying, dismissing and resuming, in Chromium."""

import signal
import subprocess
import sys
from typing import Annotated, Literal

import pytest
from playwright.sync_api import expect
from pydantic import AfterValidator, BaseModel, Field

from chargehand import Budget, Runs, Supervisor, Worker, load_team, tool
from chargehand.testing import ScriptedModel, call
from tests.viewer.kit import PATIENCE, Viewer, button, driven, packet, press, support, until, viewing, visit, wide

OFFICE = Supervisor("office", workers=[Worker("chief", person=True)])
TEAM = """
name: office
supervise: false
workers:
  chief: {description: Signs., person: true}
  clerk: {function: "jobs:file"}
plan:
  - {id: sign, worker: chief, objective: Sign it}
  - {id: file, worker: clerk, objective: File it, after: sign}
"""
JOBS = '''
import asyncio, os

async def file(task):
    """Files it, once the test has made the file `go` in the run's folder."""
    while not os.path.exists("go"):
        await asyncio.sleep(0.02)
    return "Filed"
'''
METERED = """
from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel

plan = [{"id": id, "worker": "writer", "objective": f"Write {id}"} for id in "ab"]
team = Supervisor("desk", workers=[Worker("writer", model=ScriptedModel(lambda request: "Done."))], plan=plan)
"""


def is_even(cents):
    if cents % 2:
        raise ValueError("must be even")
    return cents


class Address(BaseModel):
    city: str


class Verdict(BaseModel):
    approved: bool
    cents: Annotated[int, AfterValidator(is_even)] = Field(description="What to refund.")
    risk: Literal["low", "high"]
    address: Address
    tags: list[str]
    comment: str | None = None
    urgent: bool = True


def edit(page, arguments):
    page.get_by_label("JSON to send").fill(arguments)
    button(page, "Approve as edited").click()


def test_an_edit_that_the_live_run_refuses_is_a_refusal_and_can_be_corrected(page, viewer):
    refunds = []

    @tool(approval=True)
    async def refund(cents: Annotated[int, AfterValidator(is_even)]) -> str:
        """Refunds."""
        refunds.append(cents)
        return "Refunded."

    clerk = Worker("clerk", model=ScriptedModel([call("refund", cents=900), "Done."]), tools=[refund])
    with driven(Supervisor("support", workers=[clerk], plan=[packet("fix", "clerk")]), "t"):
        visit(page, viewer, "inbox")
        button(page, "Edit the arguments").click()
        edit(page, '{"cents": 7}')
        expect(page.locator(".outcome.refused")).to_contain_text("The answer to r1 was refused.")
        expect(page.locator(".request .problem")).to_contain_text("must be even")
        expect(page.get_by_label("JSON to send")).to_have_value('{"cents": 7}')
        page.get_by_label("JSON to send").fill('{"cents": 8}')
        press(page, "Approve as edited")
        expect(page.locator(".outcome.done")).to_contain_text("Answered r1.")
    assert refunds == [8] and "cents" not in page.evaluate("localStorage.drafts")


def test_a_paused_run_s_card_shows_what_is_recorded_and_what_still_applies(page, viewer):
    @tool(approval=True, undo=lambda result, cents: None)
    async def pay(cents: int) -> str:
        """Pays."""
        return "Paid."

    model = ScriptedModel([call("pay", cents=1), call("pay", cents=900), call("pay", cents=3)])
    team = Supervisor("t", workers=[Worker("clerk", model=model, tools=[pay])], on_failure="rollback")
    team.run("Go", id="paid", plan=[packet("fix", "clerk")])
    Runs().approve("paid")
    team.resume("paid")
    wide("broken", 2, failing=[0])
    visit(page, viewer, "inbox")
    paid, broken = (page.get_by_role("region", name=f"Run {id}") for id in ("paid", "broken"))
    button(page, "Edit the arguments").click()
    edit(page, '{"cents": "five"}')
    expect(page.locator(".outcome.refused")).to_contain_text("cents: 'five' is not of type 'integer'")
    edit(page, '{"cents": 5}')
    expect(page.locator(".outcome.pending")).to_contain_text("yet to check")
    press(broken, "Retry")
    expect(broken.locator(".recorded")).to_contain_text("A retry of the dead tasks is recorded")
    page.reload()
    expect(paid.locator(".answered")).to_contain_text("Edit recorded, not yet accepted")
    expect(paid.locator(".answered pre")).to_contain_text('"cents": 5')
    for card in (paid, broken):
        expect(card.get_by_role("button")).to_have_text(["Cancel run", "Copy"])
    press(paid, "Cancel run")
    press(paid, "Yes, cancel it")
    expect(paid.locator(".recorded")).to_contain_text("A cancellation is recorded")
    expect(paid.get_by_role("button")).to_have_text(["Copy"])


def test_a_task_with_an_output_shape_has_a_form(page, viewer):
    team = Supervisor("office", workers=[Worker("chief", person=True, output=Verdict)])
    with driven(team, "t") as results:
        visit(page, viewer, "overview?run=t")
        labels = ["approved", "cents", "risk", "address \u203a city", "tags", "comment", "urgent"]
        expect(page.locator(".field b")).to_have_text(labels)
        expect(page.locator(".form")).to_contain_text("What to refund.")
        expect(page.locator(".field").last).to_contain_text("yes if left empty")
        page.get_by_label("approved").select_option("no")
        page.get_by_label("risk").select_option("high")
        page.get_by_label("city").fill('Malm\xf6 "C"')
        page.get_by_label("tags").fill("late\nagain\n")
        for cents, why in (("", '"cents" is empty'), ("1.5", "must be a whole number"), ("7", "must be even")):
            page.get_by_label("cents").fill(cents)
            press(page, "Send the answer")
            expect(page.get_by_role("alert")).to_contain_text(why)
        page.reload()
        page.get_by_label("cents").fill(str(2**60 + 2))
        press(page, "Send the answer")
        expect(page.locator(".goal .badge")).to_have_text("succeeded")
    expected = {"approved": False, "cents": 2**60 + 2, "risk": "high", "address": {"city": 'Malm\xf6 "C"'}}
    assert results[0].output == expected | {"tags": ["late", "again"], "comment": None, "urgent": True}


def test_a_draft_outlasts_a_reload_and_stays_with_its_run(page, viewer):
    OFFICE.run("Which year?", id="t")
    visit(page, viewer, "inbox")
    answer = page.get_by_label("Answer", exact=True)
    answer.fill(" \n ")
    button(page, "Send the answer").click()
    expect(page.get_by_role("alert")).to_contain_text("The answer is empty")
    answer.fill("2025")
    page.reload()
    expect(answer).to_have_value("2025")
    Runs().prune(["t"])
    OFFICE.run("Which year?", id="t")
    for _ in ("as it stands", "reloaded"):
        expect(answer).to_have_value("")
        page.reload()


def test_a_failed_run_is_dismissed_until_it_is_tried_again(page, viewer):
    wide("broken", 2, failing=[0])
    visit(page, viewer, "inbox")
    expect(page.locator(".pages .count")).to_have_text("1")
    for name in ("Dismiss", "Undo", "Dismiss"):
        press(page, name)
        expect(page.get_by_role("region", name="Run broken")).to_have_count(int(name == "Undo"))
    with viewing() as another:
        assert another.get("inbox")["runs"] == [] and len(another.get("runs")["runs"]) == 1
    Runs().retry("broken")
    expect(page.locator(".recorded")).to_contain_text("A retry")


def test_a_viewer_that_hangs_shows_that_an_action_is_pending(page, viewer):
    support([]).run("Help", id="t")
    visit(page, viewer, "inbox")
    expect(button(page, "Approve")).to_be_visible()
    held = []
    page.route("**/api/act*", lambda route: held.append(route))
    button(page, "Approve").click()
    expect(page.locator(".outcome.pending")).to_contain_text("Sending")
    expect(button(page, "Deny")).to_be_disabled()
    expect(page.locator(".away")).to_contain_text("Waiting for the viewer")
    [request] = until(lambda: page.evaluate("0") or held)  # Playwright calls a handler only while it is itself called.
    request.continue_()
    expect(page.locator(".outcome")).to_contain_text("Approved r1.")
    expect(page.locator(".away")).to_have_count(0)


def test_a_viewer_that_is_started_again_leads_to_the_same_place_and_draft(page, viewer):
    OFFICE.run("Which year?", id="t")
    with viewing(port=None) as first:
        viewer.origin = first.origin
        visit(page, first, "overview?run=t")
        page.get_by_label("Answer", exact=True).fill("2025")
        page.wait_for_function("() => localStorage.place?.includes('overview')")
    expect(page.locator(".away")).to_contain_text("not answering")
    with viewing(port=None) as second:
        expect(page.get_by_text("This page needs the token")).to_be_visible()
        page.goto("about:blank")
        page.goto(second.link)
        expect(page.get_by_label("Answer", exact=True)).to_have_value("2025")
        expect(page.locator("h1")).to_have_text("Which year?")


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    yield folder
    (folder / "go").touch()


def test_a_run_is_resumed_from_the_page_and_outlives_the_viewer(page, viewer, project):
    (project / "team.yaml").write_text(TEAM)
    (project / "jobs.py").write_text(JOBS)
    assert load_team("team.yaml").run("Go", id="my run; $x").status == "waiting"
    command = [sys.executable, "-P", "-m", "chargehand", "view"]
    with subprocess.Popen(command, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            viewer.origin = (own := Viewer(process.stdout.readline().strip())).origin
            visit(page, own, "inbox")
            page.get_by_label("Answer", exact=True).fill("Signed")
            expect(button(page, "Resume")).to_have_count(0)
            button(page, "Send the answer").click()
            (project / "jobs.py").write_text("raise RuntimeError('no licence')")
            press(page.locator(".outcome"), "Resume")
            expect(page.locator(".outcome.refused")).to_contain_text("no licence")
            expect(page.locator(".next .problem")).to_contain_text("no licence")
            (project / "jobs.py").write_text(JOBS)
            press(page, "Resume")
            expect(page.locator(".outcome.done")).to_contain_text("Resumed.")
        finally:
            process.send_signal(signal.SIGINT)
        process.wait(PATIENCE)
    assert Runs().show("my run; $x").status == "running"
    (project / "go").touch()
    until(lambda: Runs().show("my run; $x").status == "succeeded")


def test_a_run_at_its_cap_is_resumed_with_a_higher_one(page, viewer, project):
    (project / "metered.py").write_text(METERED)
    assert load_team("metered.py:team").run("Go", id="t", budget=Budget(calls=1)).status == "waiting"
    visit(page, viewer, "overview?run=t")
    button(page, "Resume").click()
    expect(page.get_by_role("alert")).to_contain_text("The new cap must be above 1")
    page.get_by_label("New cap in model calls").fill("2")
    button(page, "Resume").click()
    expect(page.locator(".goal .badge")).to_have_text("succeeded")
