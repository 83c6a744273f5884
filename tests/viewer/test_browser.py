"""The pages, in Chromium."""

import pytest
from playwright.sync_api import expect

from chargehand import Runs, Supervisor, Worker, tool, worker
from chargehand.store import Store
from chargehand.testing import ScriptedModel, call
from chargehand.viewer.report import report_of
from tests.viewer.kit import (
    QUOTE,
    driven,
    gated,
    node,
    packet,
    press,
    research,
    sociable,
    support,
    unserved,
    visit,
    wide,
)

TABS = ("overview", "plan", "timeline", "tasks", "answer", "coverage", "metrics")


def status(page, name):
    return node(page, name).locator(".icon")


def test_a_live_run_is_watched_with_the_token_from_an_empty_store_to_its_end(page, viewer):
    page.goto(viewer.origin)
    expect(page.get_by_text("This page needs the token")).to_be_visible()
    page.goto(viewer.link)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert viewer.token not in page.url
    gates = set()
    with driven(Supervisor("t", workers=[gated(gates)], plan=[packet("a", "held"), packet("b", "held", "a")]), "live"):
        page.get_by_role("link", name="live").click()
        expect(status(page, "a")).to_have_accessible_name("running")
        expect(status(page, "b")).to_have_accessible_name("pending")
        node(page, "b").focus()
        gates.add("a")
        expect(status(page, "b")).to_have_accessible_name("running")
        expect(node(page, "b")).to_be_focused()
        gates.add("b")
    expect(page.locator(".goal .badge")).to_have_text("succeeded")
    expect(page.locator(".edges .critical")).to_have_count(1)
    page.reload()
    expect(status(page, "b")).to_have_accessible_name("succeeded")


def test_an_edit_gives_the_command_that_resumes_the_run(page, viewer):
    refunds = []
    support(refunds).run("Help", id="ticket")
    visit(page, viewer, "overview?run=ticket")
    page.get_by_role("button", name="Edit the arguments").click()
    page.get_by_label("JSON to send").fill('{"order": "A7", "cents": 5')
    page.get_by_role("button", name="Approve as edited").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was sent")
    page.get_by_label("JSON to send").press_sequentially("0}")
    page.get_by_role("button", name="Approve as edited").click()
    expect(page.locator(".outcome")).to_contain_text("nothing happens until it is resumed")
    page.locator(".outcome").get_by_role("button", name="Copy").click()
    expect(page.locator(".outcome").get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "chargehand resume ticket --team module:name"
    support(refunds).resume("ticket")
    expect(page.locator(".goal .badge")).to_have_text("succeeded")
    assert refunds == [("A7", 50)]


def test_a_question_is_answered_and_runs_are_retried_and_cancelled(page, viewer):
    team = Supervisor("office", workers=[Worker("chief", person=True)])
    team.run("Which year?", id="asks")
    team.run("Which day?", id="doomed")
    wide("broken", 2, failing=[0])
    visit(page, viewer, "inbox")
    asks, doomed, broken = (page.get_by_role("region", name=f"Run {id}") for id in ("asks", "doomed", "broken"))
    asks.get_by_label("Answer", exact=True).fill("2025")
    asks.get_by_role("button", name="Send the answer").click()
    expect(asks.locator(".request")).to_have_count(0)
    press(broken, "Retry")
    expect(broken.locator(".command")).to_contain_text("chargehand resume broken")
    press(doomed, "Cancel run")
    press(doomed, "Yes, cancel it")
    expect(page.locator(".outcome")).to_contain_text("nothing more will run")
    assert (team.resume("asks").output, Runs().show("doomed").status) == ("2025", "cancelled")


def test_a_citation_opens_its_source_at_the_quote(page, viewer, tmp_path):
    research(tmp_path / "docs", "r", notes="filler\n" * 300 + f"{QUOTE} now.\n" + "more\n" * 50, line=301)
    visit(page, viewer, "answer?run=r")
    page.locator(".prose").get_by_role("link", name="notes.md:301").click()
    for _ in ("followed", "as a deep link"):
        expect(page.locator("mark")).to_have_text(QUOTE)
        expect(page.locator("mark")).to_be_in_viewport()
        expect(page.locator(".line:has(mark) .number")).to_have_text("301")
        page.reload()
    page.locator(".panel").get_by_role("link", name="lead").click()
    page.locator(".step.call summary").click()
    expect(page.locator(".step.call")).to_contain_text("filler")


@pytest.mark.parametrize("where", ["viewer", "report"])
def test_markup_in_a_run_stays_text(page, viewer, tmp_path, where):
    # Another name for the viewer's own server, which the fixture counts as somewhere else.
    image = f"http://localhost:{viewer.port}/pixel.png"
    markup = f"</script></title><script>window.hit=1</script><img src={image} onerror=window.hit=1> ![x]({image}) <!--"

    @tool(effect="read")
    async def look(word: str) -> str:
        """Looks."""
        return markup

    @worker(attempts=1)
    async def broken(task):
        raise ValueError(markup)

    model = ScriptedModel([call("look", word=markup), {"evidence": [{"quote": markup}], "answer": markup}])
    team = Supervisor("t", workers=[Worker("w", model=model, tools=[look], evidence="required"), broken])
    plan = [packet("a", "w", objective=markup), packet("b", "broken")]
    id = "</title><img src=x>"
    assert team.run(markup, id=id, plan=plan).status == "partial"
    if where == "report":
        (tmp_path / "report.html").write_text(report_of(None, id)[0], "utf-8")
        page.goto((tmp_path / "report.html").as_uri())
    else:
        page.goto(viewer.link)
        page.locator(".row").click()
    expect(page.locator("h1")).to_have_text(markup)

    def is_inert():
        expect(page.locator(".loading")).to_have_count(0)
        return page.evaluate("!window.hit && !document.querySelector('img, #app script, a:not([href^=\"#/\"])')")

    for name in reversed(TABS):
        page.locator(".tabs").get_by_text(name).press("Enter")
        expect(page.locator(".tabs [aria-current]")).to_have_text(name.title())
        assert is_inert(), name
    for task in "ba":
        node(page, task).click()
        expect(page.locator(".panel h2")).to_contain_text(task)
        expect(page.locator(".attempt")).to_contain_text(markup)
        assert is_inert(), task
    page.locator(".quote").click()
    expect(page.locator("mark")).to_have_text(markup)
    assert is_inert()
    assert page.evaluate("() => { try { document.createElement('p').innerHTML = '<b>' } catch { return true } }")


def test_a_wide_run_is_folded_and_reached_by_keyboard_alone(page, viewer):
    wide("r", 300, failing=[299])
    page.goto(viewer.link)
    key = page.keyboard.press
    expect(page.locator(".row")).to_have_count(1)
    for each in ("/", "ArrowDown", "Enter"):
        key(each)
    expect(node(page, "each")).to_contain_text("300 items")
    expect(page.locator(".node")).to_have_count(2)
    key("2")
    expect(page.locator(".crumbs")).to_be_visible()
    for _ in range(20):
        if not page.locator(".node:focus").count():
            key("Tab")
    key("ArrowRight")
    key("Enter")
    expect(page.locator(".panel h2")).to_contain_text("each")
    key("Escape")
    expect(node(page, "each")).to_be_focused()
    key("4")
    expect(page.get_by_label("Filter tasks")).to_be_visible()
    for each in ("/", "ArrowDown", "End"):
        key(each)
    expect(page.locator(".row:focus")).to_contain_text("each[299]")
    expect(page.locator(".row:focus")).to_be_in_viewport()
    assert page.locator(".row").count() < 100
    key("Enter")
    expect(page.locator(".panel")).to_contain_text("299 is unlucky")
    key("t")
    assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"


def test_nested_teams_and_crowds_unfold(page, viewer):
    @worker
    async def step(task):
        return 1

    inner = Supervisor("inner", workers=[step], plan=[packet("x", "step"), packet("y", "step", "x")])
    plan = [*(packet(f"t{n}", "step") for n in range(20)), packet("in", "inner", "t0")]
    Supervisor("t", workers=[step, inner]).run("Go", id="r", plan=plan)
    visit(page, viewer, "plan?run=r")
    expect(page.locator(".node b")).to_have_text(["20 tasks", "in"])
    node(page, "20 tasks").click()
    expect(page.locator(".panel .row")).to_have_count(20)
    node(page, "in").click()
    page.get_by_role("link", name="Open its plan").click()
    expect(page.locator(".node b")).to_have_text(["x", "y"])


def test_peers_and_subscribers_are_drawn_with_what_set_them_off(page, viewer):
    sociable("r")
    visit(page, viewer, "plan?run=r")
    expect(node(page, "sale")).to_contain_text("asked for help")
    expect(node(page, "3 tasks")).to_contain_text("On task.succeeded")
    assert page.get_by_role("button", name="Retry").count() == 0
    page.locator(".node", has_text="On task.succeeded of sale").click()
    page.locator(".facts div", has_text="Set off by").get_by_role("link", name="sale").click()
    page.locator(".panel .row", has_text="The list is lost").click()
    expect(page.locator(".facts div", has_text="Asked by")).to_contain_text("sale")
    assert page.get_by_role("button", name="Retry").count() == 0


def test_a_run_that_nobody_serves_says_so(page, viewer):
    unserved("r")
    for place in ("overview?run=r", "inbox"):
        visit(page, viewer, place)
        expect(page.locator("h1")).to_have_text("Inbox" if place == "inbox" else "Go")
        expect(page.locator(".reason")).to_contain_text('No process serves team "far"')


def test_two_runs_are_compared(page, viewer, tmp_path):
    research(tmp_path / "docs", "one")
    research(tmp_path / "docs", "two", said="Okafor does")
    visit(page, viewer, "compare?a=one")
    page.get_by_label("Second run").select_option(label="two \xb7 Who leads Heron?")
    expect(page.get_by_text('first part at task "lead"')).to_be_visible()
    page.get_by_role("link", name="See how").click()
    expect(page.locator(".panel pre")).to_have_text(["Marta Okafor leads it", "Okafor does"])


def refunds_of(id, *orders, **settings):
    """Starts a run with a task for each order, and returns its team. Each waits for its refund to be approved."""

    @tool(**settings or {"effect": "once", "approval": True})
    async def refund(order: str) -> str:
        """Refunds an order."""
        return f"Refunded <b>{order}</b>."

    script = {f"Do {each}": [*(call("refund", order=order) for order in each.split("_")), "Done."] for each in orders}
    clerk = Worker("clerk", model=ScriptedModel(script), tools=[refund])
    team = Supervisor("support", workers=[clerk], plan=[packet(each, "clerk") for each in orders], concurrency=1)
    team.run("Help", id=id)
    return team


def still_open(id):
    """The orders whose requests nobody has answered."""
    with Store() as store:
        answered = {control.request for control in store.open(id).inbox().values()}
    return [each.detail["order"] for each in Runs().show(id).waiting if each.tool and each.id not in answered]


def approval(page, order):
    return page.locator(".request").filter(has_text=f'"{order}"').get_by_role("button", name="Approve", exact=True)


def spot(button):
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_run_that_arrives_does_not_take_the_click_meant_for_another(page, viewer):
    refunds_of("old", "A1")
    visit(page, viewer, "inbox")
    aim = spot(approval(page, "A1"))
    refunds_of("new", "B2")
    expect(approval(page, "B2")).to_be_attached()
    page.mouse.click(*aim)
    expect(page.locator(".outcome")).to_contain_text("old: Approved r1.")
    assert (still_open("old"), still_open("new")) == ([], ["B2"])


@pytest.mark.parametrize("place", ["inbox", "overview?run=both"])
def test_a_request_that_leaves_keeps_its_space(page, viewer, place):
    team = refunds_of("both", "A1", "B2")
    visit(page, viewer, place)
    first, second = spot(approval(page, "A1")), spot(approval(page, "B2"))
    Runs().deny("both", "r1")
    expect(page.locator(".answered")).to_contain_text("Denied")
    assert spot(approval(page, "B2")) == pytest.approx(second, abs=1)
    team.resume("both")
    expect(page.get_by_text("r1 is no longer open.")).to_be_visible()
    assert spot(approval(page, "B2")) == pytest.approx(second, abs=1)
    page.mouse.click(*first)
    page.get_by_role("button", name="Close the gaps").click()
    expect(page.locator(".settled")).to_have_count(0)
    assert (spot(approval(page, "B2")), still_open("both")) == (pytest.approx(first, abs=1), ["B2"])


def test_a_run_that_leaves_or_asks_for_more_moves_no_other(page, viewer):
    refunds_of("low", "C3")
    team = refunds_of("top", "A1_B2")
    visit(page, viewer, "inbox")
    approval(page, "C3").focus()
    aim = spot(approval(page, "C3"))
    Runs().approve("top")
    team.resume("top")
    expect(approval(page, "B2")).to_be_attached()
    assert spot(approval(page, "C3")) == pytest.approx(aim, abs=1)
    Runs().cancel("top")
    expect(page.get_by_role("region", name="run top")).to_have_count(0)
    assert spot(approval(page, "C3")) == pytest.approx(aim, abs=1)
    page.keyboard.press("Enter")
    expect(page.locator(".outcome")).to_contain_text("low: Approved r1.")


def test_a_click_on_a_button_that_took_the_place_of_another_sends_nothing(page, viewer):
    team = refunds_of("both", "A1", "B2")
    visit(page, viewer, "inbox")
    aim = spot(approval(page, "A1"))
    Runs().deny("both", "r1")
    team.resume("both")
    expect(page.locator(".settled")).to_be_visible()
    # The page closes up by itself when it has too many gaps.
    page.get_by_role("button", name="Close the gaps").evaluate("(button) => button.onclick()")
    expect(page.locator(".settled")).to_have_count(0)
    page.mouse.click(*aim)
    expect(page.get_by_role("alert")).to_contain_text("The page moved")
    assert still_open("both") == ["B2"]
    page.mouse.click(*aim)
    expect(page.locator(".outcome")).to_contain_text("Approved r2.")


def test_an_answer_is_for_the_request_as_it_was_shown(viewer):
    refunds_of("ticket", "A1")
    [shown] = viewer.get("inbox")["runs"][0]["requests"]
    Runs().prune(["ticket"])
    refunds_of("ticket", "B2")
    refusal = viewer.act(400, run="ticket", kind="approve", request=shown["id"], digest=shown["digest"])
    assert "nothing was sent" in refusal["error"] and still_open("ticket") == ["B2"]


def test_earlier_calls_are_shown_and_a_tool_is_allowed_for_the_run(page, viewer):
    team = refunds_of("ticket", "A1_B2_C3", timeout=60)
    visit(page, viewer, "inbox")
    expect(page.locator(".earlier pre")).to_contain_text(['"order": "A1"', "Refunded <b>A1</b>."])
    page.get_by_role("button", name="Allow for the rest of the run").click()
    expect(page.locator(".outcome")).to_contain_text("allowed its tool")
    assert team.resume("ticket").status == "succeeded"
