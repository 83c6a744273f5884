"""Requests that change something: each is held, and sent at most once."""

import pytest

from chargehand import Runs, Verdict
from chargehand.contracts.messages import ModelError
from chargehand.tools import browser
from chargehand.workspace.bubblewrap import probe
from tests.browser.kit import (
    COOKIE,
    ORDER,
    SECRETS,
    browse,
    do,
    results,
    scripted,
    shop_pages,
    shopping,
    stored,
    team_of,
)
from tests.tools.test_toolsmith import Smith, make, use

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def approved(team, result):
    Runs().approve(result.id)
    return await team.aresume(result.id)


async def test_a_login_and_an_order_each_wait_for_approval_and_are_sent_once(serve, tmp_path):
    site = serve(shop_pages())
    model = scripted(shopping(site.url))
    team = team_of(site.host, model, secrets=SECRETS)

    result = await team.arun("Go")
    [request] = result.waiting
    assert (result.status, request.kind, request.tool, site.sent()) == ("waiting", "approval", "browser_submit", [])
    fields = {"name": "ann", "pw": "[secret password]"}
    assert request.detail == {"method": "POST", "url": f"{site.url}/login", "fields": fields}

    result = await approved(team, result)
    assert result.waiting[0].detail["fields"] == {"csrf": "[hidden]", "item": "Kettle", "quantity": "2", "gift": "on"}
    assert not site.sent("/order")

    result = await approved(team, result)
    assert (result.status, "Thank you for 2 x Kettle." in result.output["job"]) == ("succeeded", True)
    [order] = site.sent("/order")
    assert (order.body, order.headers["origin"]) == (b"csrf=token0&item=Kettle&quantity=2&gift=on", site.url)
    assert "browser_submit" not in [each.name for each in model.requests[0].tools]
    assert model.requests[-1].messages[-1].tool_name == "browser_click"
    for secret in (b"c0rrect", COOKIE.encode()[4:]):
        assert secret not in stored(tmp_path) and secret.decode() not in repr(model.requests)
    assert "Thank you" in "".join(text for _, text in Runs().transcript(result.id, "job"))


SCRIPTED_FORM = """<button onclick="box.hidden = false">Write</button><p id=out></p><div id=box hidden>
<input id=words aria-label=Note><button onclick="confirm('Sure?') && save()">Save</button></div><script>
async function save() {
    const body = JSON.stringify({note: words.value, tags: [1], csrf: '{token}'})
    const made = await (await fetch('/notes', {method: 'POST', body})).json()
    const second = new XMLHttpRequest()
    second.open('PUT', '/notes/' + made.id)
    second.onload = () => out.innerText = 'Saved as ' + made.id + ', ' + second.response
    second.send('publish')
}</script>"""


async def test_a_script_gets_the_answers_to_its_requests_though_each_is_approved_in_a_new_browser(serve):
    loads = []
    page = lambda _: loads.append(1) or SCRIPTED_FORM.replace("{token}", str(len(loads)))  # noqa: E731
    site = serve({"/": page, "POST /notes": '{"id": 7}', "PUT /notes/7": "published"})
    steps = [do("click", "Write"), do("type", "Note", text="hi"), do("click", "Save"), do("dialog", accept=True)]
    team = team_of(site.host, model := scripted([do("open", url=site.url), *steps]))

    result = await team.arun("Go")
    assert "The page asks: Sure?" in results(model)[-1]
    assert result.waiting[0].detail["fields"] == {"note": "hi", "tags": [1], "csrf": "[hidden]"}
    result = await approved(team, result)
    assert (result.waiting[0].detail["method"], result.waiting[0].detail["fields"]) == ("PUT", {"(body)": "publish"})
    result = await approved(team, result)

    assert "Saved as 7, published" in result.output["job"]
    assert [each.body for each in site.sent()] == [b'{"note":"hi","tags":[1],"csrf":"2"}', b"publish"]


async def test_what_is_sent_is_what_was_approved_even_if_the_page_has_changed_since(serve):
    script = "fetch('/pay', {{method: 'POST', body: JSON.stringify({{cents: {}}})}})"
    site = serve({"/": f'<button onclick="{script.format(100)}">Pay</button>', "POST /pay": "ok"})
    team = team_of(site.host, scripted([do("open", url=site.url), do("click", "Pay")]))
    result = await team.arun("Go")
    site.pages["/"] = f'<button onclick="{script.format(9900)}">Pay</button>'
    assert (await approved(team, result)).status == "succeeded"
    assert [each.body for each in site.sent()] == [b'{"cents":100}']


async def test_a_person_can_refuse_a_request_or_change_its_fields(serve):
    site = serve({"/": ORDER, "POST /order": lambda seen: "Thank you for {quantity} x {item}.".format(**seen.form)})
    model = scripted([do("open", url=site.url), *shopping(site.url)[4:6], *[do("click", '"Buy"')] * 2])
    team = team_of(site.host, model)
    result = await team.arun("Go")
    Runs().deny(result.id, note="Too many")
    result = await team.aresume(result.id)
    assert "A person refused this call: Too many" in results(model)[-1] and not site.sent("/order")

    detail = result.waiting[0].detail
    Runs().answer(result.id, value={**detail, "fields": {**detail["fields"], "quantity": "1"}})
    result = await team.aresume(result.id)
    assert result.status == "succeeded" and "Thank you for 1 x Kettle." in result.output["job"]
    assert len(site.sent("/order")) == 1


async def test_a_new_attempt_is_answered_from_the_record_and_goes_on_logged_in(serve):
    site, failures = serve(shop_pages()), [ModelError("bad_reply", "Garbled.")]
    steps = [*shopping(site.url), lambda request: failures.pop() if failures else do("read")(request)]
    result = await team_of(site.host, scripted(steps), secrets=SECRETS, allow=site.host).arun("Go")
    assert (result.status, failures, "Thank you for 2 x Kettle." in result.output["job"]) == ("succeeded", [], True)
    assert [each.path for each in site.sent()] == ["/login", "/order"]


async def test_a_request_that_gets_no_answer_is_not_sent_again_without_a_person(serve):
    form = "<form method=post action=/pay onsubmit='n.value = Math.random()'><input type=hidden name=n><button>Pay"
    site = serve({"/": form, "POST /pay": lambda _: None})
    team = team_of(site.host, scripted([do("open", url=site.url), *[do("click", "Pay")] * 2]), allow=site.host)
    result = await team.arun("Go")
    assert [each.kind for each in result.waiting] == ["unknown_outcome"]
    Runs().deny(result.id)
    [request] = (await team.aresume(result.id)).waiting
    assert (request.kind, "outcome is unknown" in request.message, len(site.sent())) == ("approval", True, 1)


async def test_a_task_fails_if_a_person_gives_up_on_its_unanswered_request(serve):
    site = serve({"/": "<form method=post><button>Pay", "POST /": lambda _: None})
    team = team_of(site.host, scripted([do("open", url=site.url), do("click", "Pay")]), allow=site.host)
    Runs().deny((result := await team.arun("Go")).id)
    error = (await team.aresume(result.id)).tasks[0].error
    assert (error.kind, "outcome is unknown" in error.message) == ("denied", True)


async def test_no_changing_request_gets_past_the_hold(serve):
    page = """<form method=post action=/first target=_blank><button>Go</button></form><p id=out></p>
    <script>new Worker('/worker.js').onmessage = () => out.innerText = 'Shared: ' + self.SharedWorker</script>"""
    script = (200, {"Content-Type": "text/javascript"}, "fetch('/worker', {method: 'POST'}); postMessage(0)")
    site = serve({"/": page, "/worker.js": script, "POST /first": (307, {"Location": "/second"}, "")})
    site.pages["POST /worker"] = "ok"
    model = scripted([do("open", url=site.url), do("wait", text="Shared", seconds=20), do("click", '"Go"')])
    result = await team_of(site.host, model, allow=[f"{site.url}/first", f"{site.url}/worker"]).arun("Go")
    assert result.waiting[0].detail["url"] == f"{site.url}/second" and "Shared: undefined" in results(model)[1]
    assert [each.path for each in site.sent()] == ["/worker", "/first"]


async def test_a_post_that_only_reads_needs_no_approval_however_often_it_is_made(serve):
    site = serve({"/": "<form method=post action=/find><button>Find</button></form>"})
    site.pages["POST /find"] = "<p>3 hits</p>" + site.pages["/"]
    pages = await browse(site, do("click", ref='button "Find" [ref=e1]'), do("click", "Find"), reads=f"{site.url}/find")
    assert ("3 hits" in pages[-1], len(site.sent())) == (True, 2)


async def test_beacons_pings_popups_and_frames_of_other_hosts_are_held(serve):
    form = "<form method=post action=/{0}><button>{0}</button></form>"
    other = serve({"/": form.format("framed")})
    page = f"""<button onclick="navigator.sendBeacon('/beacon', 'x')">beacon</button>
    <button onclick="fetch('/keepalive', {{method: 'POST', keepalive: true}})">keepalive</button>
    <a href=#top ping=/ping>ping</a><iframe src=http://localhost:{other.server_port}></iframe>
    <a href=/window target=_blank>window</a>"""
    site, names = (
        serve({"/": page, "/window": form.format("popup")}),
        ["beacon", "keepalive", "ping", "framed", "popup"],
    )
    clicks = [do("click", f'"{name}"') for name in (*names[:-1], "window", "popup")]
    held = []

    async def refuse(arguments):
        if "method" in arguments:
            held.append(arguments["url"].rpartition("/")[2])
            return Verdict.send_back("No")
        return None

    hosts, model = [site.host, f"localhost:{other.server_port}"], scripted([do("open", url=site.url), *clicks])
    result = await team_of(hosts, model, worker={"guardrails": {"arguments": refuse}}).arun("Go")
    assert (held, site.sent(), other.sent()) == (names, [], [])
    [task] = result.tasks
    assert '"browser_submit" was refused' in result.warnings[0] and len(task.refusals) == 5
    assert [name for name in names if f"/{name} did not go through" in task.error.message] == [
        "keepalive",
        "framed",
        "popup",
    ]


AUTOSAVE = """<input id=note aria-label=Note><a href=/next>Next</a><script>let timer, typed
const save = () => fetch('/save', {method: 'POST', body: note.value})
const debounced = () => Date.now() - typed < 60000 ? setTimeout(debounced, 60000) : save()
%s</script>"""
SOON = "note.oninput = () => { clearTimeout(timer); timer = setTimeout(save, 2500) }"
LATE = "note.oninput = () => { typed = Date.now(); timer ??= setTimeout(debounced, 60000) }"


async def test_an_autosave_is_sent_before_its_page_is_left_or_the_task_ends(serve):
    scripts = {"/": LATE, "/soon": SOON, "/next": "note.onchange = save", "/last": "setInterval(save, 90000)"}
    site = serve({path: AUTOSAVE % script for path, script in scripts.items()} | {"POST /save": "ok"})
    moves = [[do("open", url=f"{site.url}/soon")], [do("click", "Next")], [do("open", url=f"{site.url}/last")], []]
    steps = [step for path, move in zip(scripts, moves, strict=True) for step in (do("type", "Note", text=path), *move)]
    await browse(site, *steps, allow=site.host)
    assert [each.body.decode() for each in site.sent()] == list(scripts)


@pytest.mark.parametrize("approve", [True, False])
async def test_an_autosave_after_the_answer_waits_for_approval_and_the_model_is_told(serve, approve):
    site = serve({"/": AUTOSAVE % LATE, "POST /save": "ok"})
    team = team_of(site.host, model := scripted([do("open", url=site.url), do("type", "Note", text="hi")]))
    result = await team.arun("Go")
    assert (result.waiting[0].detail["fields"], site.sent()) == ({"(body)": "hi"}, [])
    (Runs().approve if approve else Runs().deny)(result.id)
    result = await team.aresume(result.id)
    assert (result.status, len(site.sent())) == ("succeeded" if approve else "failed", approve)
    assert ("the server answered 200" if approve else "A person refused") in model.requests[-1].messages[-1].content
    if not approve:
        error = result.tasks[0].error
        assert (error.kind, error.message) == (
            "denied",
            f"POST {site.url}/save did not go through. A person refused this call.",
        )
    assert "browser_submit" in "".join(map(str, Runs().transcript(result.id, "job")))


async def test_a_restore_does_not_repeat_a_click_whose_request_came_later(serve):
    page = """<button onclick="setTimeout(() => fetch('/mail', {method: 'POST', body: Math.random()})
    .then(() => out.innerText = 'Gone'), 2500)">Mail</button><p id=out></p>
    <button onclick="fetch('/other', {method: 'POST'})">Other</button>"""
    site = serve({"/": page, "POST /mail": "ok", "POST /other": "ok"})
    steps = [do("open", url=site.url), do("click", "Mail"), do("wait", seconds=2.5), do("click", "Other")]
    team = team_of(site.host, scripted(steps), allow=f"{site.url}/mail")
    assert (await approved(team, await team.arun("Go"))).status == "succeeded"
    assert [each.path for each in site.sent()] == ["/mail", "/other"]


FORM = "<form method=post action=/order><label>Item <input name=item></label><button>Buy</button></form>"
CODE = r"""import re
def order(url, items):
    pages = []
    for item in items:
        field, button = re.findall(r'ref=(e\d+)', browser_open(url))
        browser_type(field, item)
        pages.append(browser_click(button))
    return pages"""


@pytest.mark.skipif(bool(probe()), reason="needs bubblewrap")
async def test_each_order_of_a_made_tool_waits_for_approval_and_is_sent_once(serve, tmp_path):
    site = serve({"/": FORM, "POST /order": lambda seen: f"Thanks for the {seen.form['item']}"})
    replies = [
        make("order", CODE, f"assert order({site.url!r}, ['test'])"),
        make("order", CODE, "assert order('', []) == []"),
        use("order", url=site.url, items=["lamp", "kettle"]),
    ]
    smith = Smith(tmp_path, replies, browser([site.host]))
    result = await smith.team.arun("Work", store=tmp_path)
    for sent, item in enumerate(["lamp", "kettle"]):
        assert (result.waiting[0].detail["fields"], len(site.sent())) == ({"item": item}, sent)
        (Runs(tmp_path).deny if sent else Runs(tmp_path).approve)(result.id)
        result = await smith.team.aresume(result.id, store=tmp_path)
    assert [each.form for each in site.sent()] == [{"item": "lamp"}]
    assert "tests may call only tools that read" in smith.told[0]
    assert "A person refused" in smith.told[2] and "order failed" in smith.told[2]
