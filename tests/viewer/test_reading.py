"""What the pages show of a run, in Chromium: answers, failed calls, comparisons, figures, patches and images."""

from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

from chargehand import Image, Runs, Supervisor, ToolError, Worker, tool, worker
from chargehand.contracts.messages import Message, ModelError, ModelReply, Usage
from chargehand.models import resolve
from chargehand.testing import ScriptedModel, call
from chargehand.tools import browser, files, toolsmith, workspace
from chargehand.viewer.report import report_of
from chargehand.workspace.bubblewrap import probe
from tests.browser import kit as shop
from tests.images import picture
from tests.models.conftest import loopback_only, serve  # noqa: F401
from tests.models.recordings import load, provider_of, said_in
from tests.servers import Reply
from tests.viewer.kit import driven, node, packet, research, support, until, visit, wide

needs_sandbox = pytest.mark.skipif(bool(probe()), reason="needs bubblewrap")
both = pytest.mark.parametrize("where", ["viewer", "report"])
MARKDOWN = """# Heron

Billing moves in **March**. See [the tracker](https://tracker.example/heron), and run `heron check`.

## Stages

| stage | owner | weeks |
|---|---|--:|
| Design | Marta | 3 |
| Build | Ivo | 12 |

1. Freeze the old ledger
2. Copy it

```python
def total(rows):
    return sum(rows) * 2 * 3
```

> Raw <b>HTML</b> <img src=x onerror=window.hit=1> and [a script](javascript:window.hit=1)

![chart](IMAGE)
"""


def show(page, viewer, tmp_path, where, place):
    """Opens a page of run "r", from the server or from its report."""
    if where == "viewer":
        return visit(page, viewer, f"{place}{'&' if '?' in place else '?'}run=r")
    (path := tmp_path / "report.html").write_text(report_of(None, "r")[0], "utf-8")
    return page.goto(f"{path.as_uri()}#/{place}")


def returning(name, body, **keywords):
    async def function(task):
        return body(task)

    return Worker(name, function=function, **keywords)


def layer(page, name):
    return page.locator(f".layer.layer-{name}")


@both
def test_an_answer_is_markdown_with_nothing_that_runs_or_loads(page, viewer, tmp_path, where):
    # Another name for the viewer's own server, which the fixture counts as somewhere else.
    text = MARKDOWN.replace("IMAGE", f"http://localhost:{viewer.port}/chart.png")
    Supervisor("t", workers=[returning("writer", lambda task: text)]).run("Plan Heron", id="r")
    show(page, viewer, tmp_path, where, "answer")
    answer = page.locator(".markdown")
    expect(answer.get_by_role("heading")).to_have_text(["Heron", "Stages"])
    expect(answer.get_by_role("cell")).to_have_text(["Design", "Marta", "3", "Build", "Ivo", "12"])
    expect(answer.get_by_role("cell", name="12")).to_have_css("text-align", "right")
    assert answer.locator("pre").inner_text() == "def total(rows):\n    return sum(rows) * 2 * 3"
    assert "monospace" in answer.locator("pre code").evaluate("each => getComputedStyle(each).fontFamily")
    expect(answer.locator("blockquote")).to_contain_text("Raw <b>HTML</b> <img src=x")
    expect(answer.locator("a")).to_have_attribute("href", "https://tracker.example/heron")
    expect(answer).to_contain_text("the tracker (tracker.example)")
    assert page.evaluate("!window.hit && !document.querySelector('img')")
    page.get_by_role("button", name="Show as text").click()
    expect(page.locator("pre.text")).to_have_text(text)
    page.get_by_role("button", name="Show as Markdown").click()
    expect(answer).to_be_visible()


@pytest.mark.parametrize("source", ["line", "tool"])
def test_each_citation_of_one_place_opens_its_own_quote(page, viewer, tmp_path, source):
    first, second = "Marta Okafor leads the project", "the deadline falls in March"
    (tmp_path / "__init__.md").write_text(f"{first}, and {second}.\n")

    @tool(effect="read")
    async def wiki() -> str:
        """Reads the wiki."""
        return f"{first}, and {second}."

    asked, label = (
        (call("wiki"), "wiki") if source == "tool" else (call("read_file", path="__init__.md"), "__init__.md:1")
    )
    said = f"{first} [{label}]. And {second} [{label}]."
    model = ScriptedModel([asked, {"evidence": [{"quote": first}, {"quote": second}], "answer": said}])
    reader = Worker("reader", "Reads.", tools=[files(tmp_path), wiki], evidence="required", model=model)
    workers, plan = [reader, returning("clock", lambda task: "noon")], [packet("a", "reader"), packet("b", "clock")]
    Supervisor("t", workers=workers, plan=plan, model=ScriptedModel([said]), cite=True).run("Who, and when?", id="r")
    # The answer numbers its citations, and a worker's own output does not.
    for place, within in ("answer?run=r", "main"), ("tasks?run=r&task=a", ".panel"):
        for index, quote in (1, second), (0, first):
            visit(page, viewer, place)
            page.locator(f"{within} .markdown a.cite").nth(index).click()
            expect(page.locator("mark")).to_have_text(quote)


def test_a_task_citation_opens_that_task(page, viewer, tmp_path):
    research(tmp_path / "docs", "r", answer="Marta Okafor leads it [notes.md:4]. It is noon [task time].")
    visit(page, viewer, "answer?run=r")
    expect(page.locator(".heading .facts div", has_text="Tasks")).to_have_text("Tasks2 + 2 by the supervisor")
    page.locator(".markdown").get_by_role("link", name="task time").click()
    expect(page.locator(".panel h2")).to_have_text("timesucceeded")
    expect(page.locator(".panel .markdown")).to_have_text("noon")


def test_numbers_from_no_worker_are_trouble_in_synthesis(page, viewer, tmp_path):
    research(tmp_path / "docs", "sound")
    research(tmp_path / "docs", "cited", answer="Marta Okafor leads it, with 4200.5 people [notes.md:4].")
    plan, model = [packet("a", "count"), packet("b", "count")], ScriptedModel(["There are 12 pears, and 4200.5 figs."])
    Supervisor("t", workers=[returning("count", lambda task: 12)], plan=plan, model=model).run("Count", id="plain")
    for id, verdict in ("sound", "clean"), ("plain", "had trouble"), ("cited", "had trouble"):
        visit(page, viewer, f"overview?run={id}")
        expect(page.locator(".goal b")).to_have_text(id)
        expect(layer(page, "synthesis").locator(".badge")).to_have_text(verdict)
        expect(page.locator(".findings li", has_text="result or evidence: 4200.5.")).to_have_count(int(id != "sound"))


def test_a_declined_answer_says_so(page, viewer, tmp_path):
    (tmp_path / "notes.md").write_text("Heron replaces billing.\n")
    script = [
        call("read_file", path="notes.md"),
        {"evidence": [{"quote": "Heron replaces billing"}], "answer": "Billing"},
    ]
    reader = Worker("reader", "Reads.", tools=[files(tmp_path)], evidence="required", model=ScriptedModel(script))
    workers, plan = [reader, returning("clock", lambda task: "noon")], [packet("a", "reader"), packet("b", "clock")]
    model = ScriptedModel(lambda request: "The documents do not say who leads Heron.")
    team = Supervisor("t", workers=workers, plan=plan, model=model, cite=True)
    assert team.run("Who leads Heron?", id="r", conversation="c").declined
    for place in "runs", "inbox", "conversations?id=c":
        visit(page, viewer, place)
        expect(page.locator("main .badge")).to_contain_text("partial (declined)")
    visit(page, viewer, "overview?run=r")
    expect(page.locator(".goal .badge")).to_contain_text("declined")
    expect(layer(page, "synthesis").locator(".badge")).to_have_text("declined")
    expect(page.locator(".findings li").first).to_contain_text("AnswerThe run declined to answer")
    expect(page.locator(".card", has=page.get_by_role("heading", name="Declined"))).to_contain_text(
        "No answer was given"
    )


def test_every_item_with_a_tool_that_raised_opens_at_its_traceback(page, viewer):
    @tool(effect="read")
    async def share(number: int) -> int:
        """Divides."""
        return 60 // (number % 3)

    def reply(request):
        turn = sum(each.role == "assistant" for each in request.messages)
        item = int(next(each.content for each in request.messages if each.role == "user").partition("item-")[2][:2])
        return call("share", number=3 * turn + 1) if turn < 7 else call("share", number=item) if turn == 7 else "Done."

    items = returning("items", lambda task: {"all": [f"item-{number:02}" for number in range(12)]})
    clerk = Worker("clerk", model=ScriptedModel(reply), tools=[share], evidence="off")
    plan = [packet("list", "items"), packet("each", "clerk", for_each="list.all")]
    assert Supervisor("t", workers=[items, clerk], plan=plan).run("Share", id="r").status == "succeeded"
    failing = [f"each[{number}]" for number in (0, 3, 6, 9)]
    visit(page, viewer, "tasks?run=r")
    expect(page.locator("main .row", has_text="1 failed call").locator("b")).to_have_text(failing)
    page.get_by_role("link", name="with failed calls").click()
    expect(page.locator("main .row b")).to_have_text(failing)
    page.locator("main .row").last.click()
    expect(page.locator(".traceback")).to_be_in_viewport()
    visit(page, viewer, "overview?run=r")
    expect(node(page, "each")).to_contain_text("4 failed calls")
    for id in failing:
        layer(page, "tool").click()
        expect(page.locator(".incident")).to_have_count(4)
        page.locator(".incident", has_text=id).click()
        expect(page.locator(".panel h2")).to_contain_text(id)
        expect(page.locator(".step[aria-current] .traceback")).to_be_in_viewport()
        expect(page.locator(".traceback")).to_contain_text("return 60 // (number % 3)")


def test_a_task_whose_tool_raised_tool_error_is_among_those_with_failed_calls(page, viewer):
    @tool(effect="read")
    async def price() -> int:
        """Looks up a price."""
        raise ToolError("There is no price for figs.")

    model = ScriptedModel({"Do figs": [call("price"), "Unknown."], "Do pears": "Two."})
    clerk = Worker("clerk", model=model, tools=[price], evidence="off")
    Supervisor("t", workers=[clerk]).run("Price", id="r", plan=[packet("figs", "clerk"), packet("pears", "clerk")])
    visit(page, viewer, "tasks?run=r")
    page.get_by_role("link", name="with failed calls").click()
    expect(page.locator("main .row b")).to_have_text(["figs"])
    page.locator("main .row", has_text="1 refused call").click()
    expect(page.locator(".step[aria-current]")).to_contain_text("There is no price for figs.")


def test_runs_part_at_a_refund_or_at_its_denial(page, viewer):
    refunds = []
    for id in "full", "small", "denied":
        support(refunds).run("Help", id=id)
    Runs().approve("full")
    Runs().answer("small", value={"order": "A7", "cents": 5})
    Runs().deny("denied")
    assert [support(refunds).resume(id).output for id in ("full", "small", "denied")] == [{"fix": "Done."}] * 3
    for other, said in ("denied", "in denied it was refused"), ("small", "cents is 900 in full and 5 in small"):
        visit(page, viewer, f"compare?a=full&b={other}")
        expect(page.get_by_text('first part at a call to "refund" in task "fix"')).to_contain_text(said)
    page.get_by_role("link", name="See how").click()
    expect(page.locator(".panel pre")).to_have_text(["900", "5"])
    page.get_by_role("link", name="Open in small").click()
    expect(page.locator(".step[aria-current] pre").nth(1)).to_contain_text('"cents": 5')
    page.go_back()
    expect(page.locator(".panel pre")).to_have_text(["900", "5"])


def test_one_failure_in_four_hundred_is_counted_once_and_not_rounded_away(page, viewer):
    wide("r", 400, failing=[0])
    visit(page, viewer, "tasks?run=r")
    page.locator(".choices").get_by_text("failed1", exact=True).click()
    expect(page.locator("main .row b")).to_have_text(["each[0]"])
    visit(page, viewer, "metrics?run=r")
    expect(page.get_by_role("row", name="square").get_by_role("cell").nth(1)).to_have_text("99.8%")


def test_recorded_costs_are_true_for_cheap_tasks_and_beside_an_unpriced_model(data, page, viewer, serve):  # noqa: F811
    records = [each for each in load("responses") if each["api"] == "openai-chat" and each["status"] == 200]
    billed = [
        (said.usd, each) for each in records if (said := said_in(each)).usd and said.finish == "stop" and not said.calls
    ]
    usd, record = min(billed, key=lambda each: each[0])
    assert usd < 0.001
    serve(provider_of(record), Reply(status=200, headers=record["headers"], body=record["body"]))
    paid = Worker("paid", model=resolve(f"{provider_of(record)}:{unquote(record['model'])}"))
    free = Worker("own", model=ScriptedModel([ModelReply(Message("assistant", "Hi."), usage=Usage(9, 3))], name="mine"))
    plan = [packet("a", "paid"), packet("b", "paid"), packet("c", "own")]
    result = Supervisor("t", workers=[paid, free], plan=plan).run("Greet", id="r")
    assert (result.usage.usd, result.priced_usd) == (None, pytest.approx(2 * usd, abs=1e-9))

    def amount(locator, suffix=""):
        expect(locator).to_contain_text("$")
        figure = locator.inner_text().split()[0]
        assert figure.endswith("+") == bool(suffix)
        return float(figure.strip("$+"))

    visit(page, viewer, "tasks?run=r")
    assert amount(page.locator(".heading dd", has_text="$"), "+") == pytest.approx(2 * usd, rel=0.05)
    assert amount(page.locator("main .row").first.locator(".figure").last) == pytest.approx(usd, rel=0.05)
    expect(page.locator("main .row").last).to_contain_text("no price")
    assert page.locator(".row .figure").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    visit(page, viewer, "metrics?run=r")
    assert amount(page.get_by_role("row", name="paid").get_by_role("cell").last) == pytest.approx(2 * usd, rel=0.05)
    expect(page.get_by_text("No price is known for mine.")).to_be_visible()


def test_coverage_says_that_it_cannot_see_what_functions_open(page, viewer, tmp_path):
    (folder := tmp_path / "docs" / "quarterly-reports-from-the-northern-region").mkdir(parents=True)
    for name in "ab":
        (folder / f"warehouse-inventory-{name}.txt").write_text(name)

    @worker
    async def size(task):
        return len((task.folder / task.item).read_text())

    Supervisor("t", workers=[size], plan=[packet("each", "size", for_each="files")]).run(
        "Go", id="r", files=folder.parent
    )
    wide("none", 1)
    for id, rows in ("none", 0), ("r", 2):
        visit(page, viewer, f"coverage?run={id}")
        expect(page.locator(".goal b")).to_have_text(id)
        expect(page.locator("main")).to_contain_text("can't see what functions open")
        expect(page.locator("main .row", has_text="unobserved")).to_have_count(rows)


def test_branches_and_loops_are_drawn(page, viewer):
    workers = [
        returning("sorter", lambda task: {"urgent": False}),
        returning("writer", lambda task: f"Draft {task.round}"),
        returning("editor", lambda task: {"ok": task.round == 2}),
    ]
    plan = [
        packet("triage", "sorter"),
        packet("page", "writer", when="triage.urgent"),
        packet("draft", "writer", when="not triage.urgent"),
        packet("critic", "editor", "draft", repeat={"from": "draft", "until": "ok", "max": 3}),
        packet("send", "writer", "critic"),
    ]
    assert Supervisor("t", workers=workers, plan=plan).run("Tell them", id="r").status == "succeeded"
    visit(page, viewer, "plan?run=r")
    expect(node(page, "page")).to_contain_text("when triage.urgentNot needed")
    expect(page.locator(".edges .conditional")).to_have_count(2)
    expect(node(page, "draft")).to_contain_text("2 rounds")
    expect(page.locator(".edges .loop")).to_have_count(1)
    expect(page.locator(".repeat")).to_have_text("round 2 of 3 \xb7 until critic.ok")
    visit(page, viewer, "answer?run=r")
    expect(page.locator(".part", has_text="send").locator(".markdown")).to_contain_text("Draft")
    visit(page, viewer, "plan?run=r")
    node(page, "page").click()
    expect(page.locator(".panel")).to_contain_text('Not needed: "triage.urgent" is false.')
    node(page, "draft").click()
    expect(page.locator(".panel .markdown")).to_have_text(["Draft 2", "Draft 1"])
    expect(page.locator(".attempt:has(.steps) h4")).to_contain_text(["Round 1", "Round 2"])


@both
def test_images_are_shown_where_they_were_attached_returned_and_cited(page, viewer, tmp_path, where):
    @tool(effect="read")
    async def snap() -> Image:
        """Takes a screenshot."""
        return Image(picture("red"), "screen.png")

    def is_drawn(image):
        image.scroll_into_view_if_needed()
        expect(image).to_have_js_property("naturalWidth", int(image.get_attribute("width")))

    model = ScriptedModel(
        [call("snap"), {"evidence": [{"quote": "[screen.png] a red square"}], "answer": "It is red."}]
    )
    team = Supervisor(
        "t", workers=[Worker("w", model=model, tools=[snap], evidence="required")], plan=[packet("a", "w")]
    )
    assert team.run("Which colour?", id="r", attach=[Image(picture("blue"), "sample.png")]).status == "succeeded"
    show(page, viewer, tmp_path, where, "answer")
    is_drawn(page.get_by_alt_text("sample.png"))
    page.locator(".quote").click()
    expect(page.locator(".panel")).to_contain_text("No quote could be checked")
    is_drawn(page.locator(".panel").get_by_alt_text("screen.png"))
    page.locator(".panel").get_by_role("link", name="a", exact=True).click()
    is_drawn(page.locator(".step.call").get_by_alt_text("screen.png"))


@needs_sandbox
def test_a_code_run_shows_its_patch_its_commands_and_its_check(page, viewer, tmp_path):
    (root := tmp_path / "repo" / "tests").mkdir(parents=True)
    (root.parent / "tax.py").write_text("def tax(cents):\n    # A fifth, in cents.\n    return cents // 5\n")
    (root / "test_tax.py").write_text("assert tax(13) == 2\n")
    (root.parent / "windows.txt").write_bytes(b"rate\r\n")
    script = [
        call("shell", command="echo rate > windows.txt; grep -c round tax.py"),
        call("edit_file", path="tax.py", old="cents // 5", new="round(cents / 5)"),
        call("shell", command="sed -i 's/== 2/== 3/' tests/test_tax.py && echo '<b>edited</b>'"),
        "Tax is now rounded.",
    ]
    coder = Worker("coder", tools=[workspace(root.parent, check="grep round tax.py")], model=ScriptedModel(script))
    assert (
        Supervisor("t", workers=[coder], plan=[packet("fix", "coder")]).run("Round tax", id="r").status == "succeeded"
    )
    visit(page, viewer, "overview?run=r")
    expect(page.locator(".verdict")).to_contain_text("check passed")
    page.get_by_role("link", name="See the patch").click()
    expect(page.locator(".file summary code")).to_have_text(["tax.py", "tests/test_tax.py", "windows.txt"])
    expect(page.locator(".diff-line.removed").last).to_have_text("1-rate\N{SYMBOL FOR CARRIAGE RETURN}")
    expect(page.locator(".diff-line.removed").first).to_have_text("3-    return cents // 5")
    expect(page.locator(".diff-line.added").first).to_have_text("3+    return round(cents / 5)")
    expect(page.locator(".reason")).to_have_text("Tests that were changed or deleted: tests/test_tax.py")
    expect(page.locator(".card", has_text="Output of the check").locator("pre")).to_contain_text("round(cents / 5)")
    expect(page.locator("main .step summary small")).to_have_text(["exit code 1", "exit code 0"])
    page.locator("main .step summary").last.click()
    expect(page.locator("main .step pre").last).to_contain_text("\n<b>edited</b>")
    page.get_by_role("link", name="Open it in task fix").click()
    expect(page.locator(".step[aria-current] summary")).to_contain_text("sed -i")
    page.keyboard.press("Escape")


@needs_sandbox
def test_a_made_tool_is_shown_with_its_code_its_tests_and_its_calls(page, viewer):
    @tool(effect="read")
    async def price(item: str) -> int:
        """Gives a price."""
        return {"pear": 3, "fig": 4}[item]

    code = "def total(items):\n    return sum(price(each) for each in items)"
    tests = "def price(item):\n    return 1\nassert total(['a', 'b']) == 2"
    script = [
        call("make_tool", name="total", description="Adds up prices.", code=code, tests=tests),
        call("use_tool", name="total", arguments={"items": ["pear", "fig"]}),
        "Seven.",
    ]
    smith = Worker("smith", tools=[toolsmith, price], model=ScriptedModel(script), evidence="off")
    assert Supervisor("t", workers=[smith], plan=[packet("job", "smith")]).run("Add", id="r").status == "succeeded"
    visit(page, viewer, "overview?run=r&task=job")
    expect(layer(page, "tool")).to_contain_text("5 calls")  # With the search of the library that code makes.
    expect(layer(page, "tool").locator(".badge")).to_have_text("clean")
    made, used = (page.locator(".attempt > .steps > .call").nth(index) for index in (1, 2))
    made.locator("summary").click()
    expect(made.locator("pre.code")).to_have_text([code, tests])
    used.locator("summary").first.click()
    expect(used.locator(".inner .gist")).to_contain_text(["pear", "fig"])
    used.get_by_text("Code and tests of total").click()
    expect(used.locator("pre.code").first).to_have_text(code)
    expect(used.locator("pre").last).to_have_text("7")


def test_browser_steps_show_their_elements_pages_forms_and_screenshots(page, viewer):
    form = (
        "<title>Order</title><form method=post action=/buy><label>Quantity <input name=n></label><button>Buy</button>"
    )
    with shop.serving({"/": form, "POST /buy": "<title>Thanks</title><h1>Two kettles are on their way</h1>"}) as site:
        steps = [("open", None, {"url": site.url}), ("type", '"Quantity"', {"text": "2"}), ("click", '"Buy"', {})]
        model = shop.scripted([*(shop.do(tool, label, **more) for tool, label, more in steps), shop.do("screenshot")])
        with driven(shop.team_of(site.host, model), "r") as results:
            until(lambda: Runs().show("r").waiting)
            Runs().approve("r")
    assert results[0].status == "succeeded"
    visit(page, viewer, "tasks?run=r&task=job")
    gists = [site.url, 'textbox "Quantity" text: "2"', 'button "Buy"', f"POST {site.url}/buy", "", ""]
    expect(page.locator(".step.call .gist")).to_have_text(gists)
    sent = page.locator(".step.call", has_text="browser_submit")
    expect(sent.locator(".visited")).to_have_text(f"Thanks {site.url}/buy")
    sent.locator("summary").click()
    expect(sent.locator(".packet div")).to_have_text(["n2"])
    (screenshot := page.locator(".step.call img")).scroll_into_view_if_needed()
    expect(screenshot).to_have_js_property("naturalWidth", int(screenshot.get_attribute("width")))


def test_requests_that_another_task_sent_are_shown_as_they_were_and_as_from_the_record(page, viewer):
    form = "<form method=post action=/cart><input type=hidden name=n value=2><button>Buy</button>"
    with shop.serving({"/": form, "POST /cart": (307, {"Location": "/pay"}, ""), "POST /pay": "Paid"}) as site:
        endings = ["Bought.", ModelError("bad_reply", "Garbled.")]
        model = shop.scripted([shop.do("open", url=site.url), shop.do("click", '"Buy"'), lambda _: endings.pop()])
        clerk = Worker("clerk", model=model, tools=[browser(site.host, allow=site.host)], evidence="off", attempts=1)
        boss = ScriptedModel([{"tasks": [packet("again", "clerk", replaces="job")]}, "Bought."])
        result = Supervisor("t", workers=[clerk], plan=[packet("job", "clerk")], model=boss).run("Buy", id="r")
    assert (result.status, [each.path for each in site.sent()]) == ("succeeded", ["/cart", "/pay"])
    visit(page, viewer, "tasks?run=r&task=again")
    replayed = page.locator(".step.call", has_text="from the record")
    expect(replayed.locator(".gist")).to_have_text([f"POST {site.url}/cart", f"POST {site.url}/pay"])
