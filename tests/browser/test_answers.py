"""A browser task succeeds only with an answer that its pages bear out."""

from unittest.mock import patch

import pytest

from chargehand import Verdict
from chargehand.core.recovery import retry
from chargehand.testing import ScriptedModel
from tests.browser.kit import browse, do, scripted, team_of

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_task_whose_submit_could_not_be_sent_fails(serve):
    site = serve({"/": f"<form method=post><input type=hidden name=a value={'x' * 2000}><button>Pay</button></form>"})
    model = scripted([do("open", url=site.url), do("click", "Pay")])
    result = await team_of(site.host, model, max_bytes=1000).arun("Go")
    assert result.status == "failed" and f"did not send POST {site.url}/. It is over" in result.tasks[0].error.message


@pytest.mark.parametrize(
    ("hosts", "objective", "reply", "ending"),
    [
        ("*", "At http://shop.example/ : pick a date and submit", "Submitted.", "invalid_output"),
        ("shop.example", "Buy a lamp at shop.example.", "Bought.", "invalid_output"),
        ("shop.example", "Buy a lamp at shop.example.", '{"cannot": "I have no card."}', "cannot"),
        ("shop.example", "Say hello to ann@shop.example of https://other.example", "Hello.", None),
        ("*", "What kind of file is notes.md?", "Markdown.", None),
    ],
)
async def test_an_answer_about_a_site_that_was_never_opened_is_sent_back(chromium, hosts, objective, reply, ending):
    model = ScriptedModel(lambda request: reply)
    [task] = (await team_of(hosts, model, {"objective": objective}).arun("Go")).tasks
    assert (task.error and task.error.kind) == ending
    assert ("You have not opened the page" in repr(model.requests)) == (ending == "invalid_output")


PAGE = """<p>Your last order was 70-412.</p><form method=post action=/order><input name=n aria-label=Count required>
<input name=to aria-label=Town required><button>Buy</button></form>
<form method=post action=/old><button>Old</button></form>
<input aria-label=Note><button onclick="out.innerText = 'Noted'">Keep</button><button>Dead</button><p id=out></p>
<input aria-label=Filter oninput="out.innerText = 'One hit'">"""


async def test_an_answer_is_sent_back_until_the_pages_bear_it_out(serve):
    site = serve({"/": PAGE, "POST /order": "<p>Order 1001 was placed.</p>"})
    rounds = [
        ([do("click", ref="e1")], "Done.", "You have not opened the page"),
        ([do("open", url=site.url)], "I have ordered it.", "only looked at pages"),
        ([do("click", ref="e99")], "Done.", "Your last action failed. The page has no element"),
        ([do("click", "Dead")], "Done.", "The click changed nothing"),
        ([do("type", "Note", text="hi")], "Done.", "has not been sent"),
        ([do("click", "Keep"), do("type", "Filter", text="a")], "The order number is 1002.", "No page shows the order"),
        ([do("type", "Count", text="2"), do("click", "Buy"), do("read")], "Done.", "has not been sent"),
        (
            [do("type", "Town", text="Rome"), do("click", "Buy")],
            "I placed order 1001, after order #70412. The order is 258 euros.",
            None,
        ),
    ]
    model = scripted([step for steps, answer, _ in rounds for step in (*steps, lambda _, text=answer: text)])
    with patch.object(retry, "MAX_REPAIRS", len(rounds)):
        result = await team_of(site.host, model, allow=site.host).arun("Go")
    told = [each.content for each in model.requests[-1].messages if each.role == "user"][1:]
    assert (result.status, result.output["job"], len(site.sent())) == ("succeeded", rounds[-1][1], 1)
    for (_, _, objection), text in zip(rounds[:-1], told, strict=True):
        assert objection in text


@pytest.mark.parametrize(
    ("objective", "reply", "status"),
    [
        ("Sign in, order 2 kettles, and report back.", "Done.", "failed"),
        ("Give the town as Rome and press Submit.", "Give the town as Rome.", "failed"),
        ("Do the job", "The date was selected and submitted.", "failed"),
        ("Enter a town that starts with R.", "Rome", "failed"),
        ("List each field's name, type and upload limit.", "Count, Town", "succeeded"),
        ("Buy a kettle if one is in stock.", "There is none.", "succeeded"),
        ("Find the date and order number of the last order.", "70-412", "succeeded"),
        ("Order the fields by name, and submit a short summary.", "Count, Filter, Note, Town", "succeeded"),
    ],
)
async def test_a_click_into_a_field_makes_no_change_that_a_task_asks_for(serve, objective, reply, status):
    site = serve({"/": PAGE})
    model = scripted([do("open", url=site.url), do("click", "Town"), *[lambda _: reply] * 3])
    result = await team_of(site.host, model, {"objective": objective}).arun("Go")
    assert result.status == status


async def test_a_filter_needs_no_sending_and_a_refused_repeat_or_request_of_the_pages_own_loses_nothing(serve):
    likes = """<script>fetch('/visit', {method: 'POST'})</script>
    <button onclick="fetch('/like', {method: 'POST'})">Like</button>"""
    site, asked = serve({"/": PAGE + likes, "POST /like": "ok"}), []

    async def pass_one_like(arguments):
        if "method" in arguments:
            asked.append(arguments["url"].rpartition("/")[2])
            return None if asked[-1] == "like" and asked.count("like") == 1 else Verdict.send_back("No")
        return None

    steps = [do("read"), do("click", "Like"), do("click", "Like"), do("type", "Filter", text="a")]
    await browse(site, *steps, allow=site.host, worker={"guardrails": {"arguments": pass_one_like}})
    assert (asked, len(site.sent())) == (["visit", "like", "like"], 1)


@pytest.mark.parametrize(
    ("step", "cause"),
    [(do("type", "Count", text="2"), "has not been sent"), (do("click", "Old"), "The server answered 404 to POST")],
)
async def test_a_task_fails_whatever_its_answer_if_its_form_was_not_sent_or_not_taken(serve, step, cause):
    site = serve({"/": PAGE})
    result = await team_of(site.host, scripted([do("open", url=site.url), step]), allow=site.host).arun("Go")
    assert result.status == "failed" and cause in result.tasks[0].error.message


async def test_a_form_is_not_submitted_in_the_turn_in_which_filling_it_in_failed(serve):
    form = "<form method=post><select name=item aria-label=Item><option>Lamp<option>Kettle</select><button>Buy"
    site = serve({"/": form, "POST /": "Thanks"})

    def buy(item):
        return lambda request: [do("select", "Item", option=item)(request), do("click", "Buy")(request)]

    pages = await browse(site, buy("Teapot"), buy("Kettle"), allow=site.host)
    assert ("Not done" in pages[2], [each.form for each in site.sent()]) == (True, [{"item": "Kettle"}])


async def test_loading_one_page_again_and_again_is_a_loop(serve):
    site = serve({"/": PAGE})
    result = await team_of(site.host, scripted([do("open", url=site.url)] * 6)).arun("Go")
    assert result.tasks[0].error.kind == "loop"
