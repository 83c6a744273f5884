"""Pages, the tools that work them, and a browser's settings."""

import io
import json
import os
import runpy
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

from chargehand import ConfigError, Runs, load_team
from chargehand.cli import starters
from chargehand.tools import browser
from chargehand.tools.browser import chromium as process
from chargehand.tools.browser.access import find_chromium
from chargehand.tools.browser.transfers import save_download
from chargehand.trace.result import describe_earlier
from tests.browser.kit import LOGIN, PASSWORD, SECRETS, browse, do, results, scripted, shopping, team_of

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_long_page_is_paged_and_a_quote_across_a_link_is_cited_by_url(serve):
    rows = "".join(f"<tr><td>Part {n}<td>{n} kg<td><button>Drop {n}</button>" for n in range(400))
    site = serve({"/": f"<table>{rows}</table><p>Returns are free <a href=/terms>within 30 days</a> of delivery.</p>"})
    quote = "Returns are free within 30 days of delivery."
    answer = {"answer": "30 days", "evidence": [{"quote": quote}]}
    model = scripted([do("open", url=site.url), do("read", page=2), lambda _: answer])
    result = await team_of(site.host, model, worker={"evidence": "required"}).arun("Go")
    first, second = results(model)
    assert 'Part 0 | 0 kg | button "Drop 0" [ref=e1]' in first and "Page 1 of 2" in first and "Returns" not in first
    assert second.startswith("<") and "Part 399" in second
    assert [(each.source, each.text) for each in result.tasks[0].evidence] == [(f"{site.url}/", quote)]


async def test_a_pdf_is_read_as_text_and_saved(serve, tmp_path):
    async with process.shared_chromium(find_chromium(None), True) as shared:
        page = await (await shared.browser()).new_page()
        await page.set_content("<p>The total is 38 euros.</p>")
        pdf = await page.pdf()
        await page.close()
    site = serve({"/": "<a href=/invoice>Invoice</a>", "/invoice": (200, {"Content-Type": "application/pdf"}, pdf)})
    pages = await browse(site, do("click", "Invoice"), do("back"), downloads=tmp_path / "in")
    assert f"[{site.url}/invoice p.1]\nThe total is 38 euros." in pages[1] and 'link "Invoice"' in pages[2]
    assert (tmp_path / "in" / "invoice.pdf").read_bytes() == pdf


async def test_back_tabs_keys_scrolling_dialogs_and_stale_refs(serve):
    page = """<title>One</title><form action=/two><input name=q aria-label=Search></form>
    <button onclick="alert('Hello'); innerText = 'Named ' + prompt('Name?')">Ask</button>
    <div style="height: 3000px" onmouseover="this.innerText = 'Hovered'">Tall</div>
    <script>onscroll = () => document.body.append('More')</script>"""
    site = serve({"/": page, "/two": "<title>Two</title><p>Found it.</p>"})
    pages = await browse(
        site,
        *(do("click", "Ask"), do("click", "Ask"), do("dialog", accept=True, text="Bo"), do("hover", "Tall")),
        *(do("scroll"), do("type", "Search", text="tea"), do("press", key="Enter"), do("click", "Named")),
        *(do("back"), do("open", url=f"{site.url}/two", new_tab=True), do("tab", number=1, close=True), do("back")),
    )
    expected = ["(The page said: Hello)\nThe page asks: Name?", "browser_dialog first", "Named Bo", "Hovered", "More"]
    expected += [
        "[focused]: tea",
        "/two?q=tea]",
        "The page has no element",
        "Title: One",
        "Tabs: 1 One; 2* Two",
        "Found it.",
    ]
    for text, page in zip([*expected, "no earlier page"], pages[1:], strict=True):
        assert text in page


async def test_what_can_be_used_gets_a_ref_and_a_name_and_plain_text_gets_none(serve):
    page = """<style>i { display: inline-block; width: 9px; height: 9px; background: url(/trash.png) }</style>
    <div>Plain</div><div style="cursor: pointer"><span id=a>Reply</span> <span id=b>Forward</span></div>
    <div style="cursor: pointer"><div>Ann</div><div>Hello</div><div><i></i><i class=star></i></div></div>
    <i id=open onclick="outerHTML = '<i id=shut onclick=0></i>'"></i><p id=out></p>
    <input aria-label=Date readonly><input aria-label=Old disabled><p aria-live=polite>3 results</p>
    <input aria-label=Town oninput="setTimeout(() => out.innerText = 'Paris', 600)">
    <script>for (let e of [a, b]) e.addEventListener('click', () => out.innerText = e.id + (e.role ?? '!'))</script>"""
    steps = [do("click", "Forward"), do("click", "Forward"), do("click", '"open"'), do("click", '"open"')]
    first, *pages = await browse(serve({"/": page}), *steps, do("type", "Town", text="Pa"))
    for text in ("\nPlain\n", 'button "Reply" [ref', "Ann | Hello [ref", 'button "trash" [ref', 'button "star" [ref'):
        assert text in first
    assert "[read-only]" in first and '"Old" [disabled]' in first and "status: 3 results" in first
    expected = ["\nb!\n", "did not change", 'button "shut"', "The page has no element", "[focused]: Pa"]
    for text, page in zip(expected, pages, strict=True):
        assert text in page
    assert "Paris" in pages[-1] and "did not change" not in pages[0]


async def test_styled_fields_are_used_by_their_labels_and_a_form_says_why_it_was_not_sent(serve, tmp_path):
    (outbox := tmp_path / "out").mkdir()
    (outbox / "art.txt").write_text("A logo")
    page = """<form method=post><select name=paper aria-label=Paper><option>Matte<option disabled>Linen</select>
    <input type=radio id=r name=round style="position: absolute; clip: rect(0, 0, 0, 0)"><label for=r>Rounded</label>
    <label><input type=checkbox name=gift hidden>Gift</label><label><input type=file name=art hidden>Artwork</label>
    <label>Count <input type=number name=n min=100 value=5></label><input type=date aria-label=Day>
    <button>Buy</button></form>"""
    site = serve({"/": page, "POST /": "Thanks"})
    steps = [do("click", "Rounded"), do("click", "Gift"), do("upload", "Artwork", path="logo.png")]
    steps += [do("upload", "Artwork", path="art.txt"), do("click", "Buy"), do("type", "Count", text="100")]
    steps += [do("type", "Day", text="01/15/2027"), do("click", "Buy")]
    pages = await browse(site, *steps, uploads=outbox, allow=site.host)
    assert '"Linen" [disabled]' in pages[0] and 'checkbox "Gift" [checked]' in pages[2] and "art.txt" in pages[3]
    assert 'The form was not sent. "Count": ' in pages[5] and "such as 2030-12-31" in pages[7]
    assert site.sent()[0].form == {"paper": "Matte", "round": "on", "gift": "on", "art": "art.txt", "n": "100"}


async def test_dragging_repeated_keys_and_a_click_at_a_position(serve):
    page = """<canvas style="display: block" onclick="out.innerText = 'At ' + event.clientX"></canvas><p id=out></p>
    <div draggable=true>Card</div><div ondragover="return false" ondrop="out.innerText = 'Dropped'">Bin</div>
    <input type=range aria-label=Level value=10>"""
    steps = [do("drag", "Card", to="e3"), do("press", "Level", key="ArrowRight", times=7), do("click_at", x=40, y=30)]
    pages = await browse(serve({"/": page}), *steps)
    assert ("Dropped" in pages[1], ": 17" in pages[2], "At 40" in pages[3]) == (True, True, True), pages


async def test_a_screenshot_is_an_image_with_the_secrets_covered(serve):
    site = serve({"/": "<input aria-label=Code style='position: fixed; inset: 0; width: 100%; height: 100%'>"})
    steps = [do("open", url=site.url), do("screenshot"), do("type", "Code", secret="password"), do("screenshot")]
    await team_of(site.host, model := scripted(steps), secrets=SECRETS).arun("Go")
    images = [image for each in model.requests[-1].messages for image in each.attachments]
    colours = [Image.open(io.BytesIO(each.data)).convert("RGB").getpixel((200, 200)) for each in images]
    assert (colours, images[0].source) == ([(255, 255, 255), (255, 0, 255)], f"{site.url}/")


async def test_a_model_that_cannot_see_is_not_offered_screenshots(chromium):
    await team_of("a.example", model := scripted([], vision=False)).arun("Go")
    names = [each.name for each in model.requests[0].tools]
    assert "browser_open" in names and "browser_screenshot" not in names


async def test_uploads_and_downloads_keep_to_their_folders_and_to_the_scope(serve, tmp_path):
    (outbox := tmp_path / "out").mkdir()
    (inbox := tmp_path / "in").mkdir()
    for path in (outbox / "cv.txt", outbox / "pay.txt", tmp_path / "up.txt", inbox / "list.csv"):
        path.write_text(f"Text of {path.name}")
    page = """<form method=post enctype=multipart/form-data><input name=who value=ann aria-label=Who>
    <input type=file name=f aria-label=File><button>Send</button></form><a href=/a>List</a><a href=/b>Program</a>"""
    attached = lambda name: (200, {"Content-Disposition": f'attachment; filename="{name}"'}, "a,b")  # noqa: E731
    site = serve({"/": page, "POST /": "Got it", "/a": attached("list.csv"), "/b": attached("run.txt")})
    steps = [do("open", url=site.url), do("click", "List"), do("click", "Program")]
    steps += [*(do("upload", "File", path=each) for each in ("../up.txt", "pay.txt", "cv.txt")), do("click", "Send")]
    task = {"scope": [site.host, "cv.txt", "*.csv"]}
    team = team_of(site.host, model := scripted(steps), task, uploads=outbox, downloads=inbox)

    result = await team.arun("Go")
    assert {path.name: path.read_text() for path in inbox.iterdir()} == {
        "list.csv": "Text of list.csv",
        "list-2.csv": "a,b",
    }
    assert all("outside" in each for each in results(model)[2:5])
    detail = result.waiting[0].detail
    assert detail["fields"]["f"].startswith("cv.txt (14 bytes")
    Runs().answer(result.id, value={**detail, "fields": {**detail["fields"], "who": "bo"}})
    assert "Got it" in (await team.aresume(result.id)).output["job"]
    assert b'"who"\r\n\r\nbo\r\n' in site.sent()[0].body and b"\r\n\r\nText of cv.txt\r\n" in site.sent()[0].body


@pytest.mark.parametrize("name", ["../../up.txt", "/etc/up.txt", "..", "..\\up.txt", "a\0\n\x1b.pdf", ".bashrc"])
async def test_the_name_of_a_download_cannot_leave_its_folder(name, tmp_path):
    saved = save_download(b"text", tmp_path / "in", name, (), 100)
    assert (os.listdir(tmp_path / "in"), saved.isprintable(), saved[0] == ".") == ([saved], True, False)


async def test_a_team_file_names_hosts_and_reads_secrets_from_the_environment(serve, tmp_path, monkeypatch):
    site = serve({"/": LOGIN, "POST /login": "Thank you"})
    monkeypatch.setenv("SHOP_LOGIN", PASSWORD)
    entry = {"browser": {"hosts": [site.host], "allow": [site.host], "secrets": {"password": "${SHOP_LOGIN}"}}}
    workers = {"clerk": {"tools": [entry], "evidence": "off"}, "reader": {"tools": [{"browser": [site.host]}]}}
    plan = [{"id": "job", "worker": "clerk", "objective": "Buy"}]
    (path := tmp_path / "team.yaml").write_text(json.dumps({"supervise": False, "workers": workers, "plan": plan}))
    assert "Thank you" in (await load_team(path).arun("Go", model=scripted(shopping(site.url)[:4]))).output["job"]
    assert site.sent()[0].form["pw"] == PASSWORD


async def test_the_starter_orders_from_its_shop_once_approved(chromium, tmp_path):
    source = Path(starters.__file__).with_name("errands")
    shop = runpy.run_path(str(source / "server.py"))
    with ThreadingHTTPServer(("127.0.0.1", 0), shop["Shop"]) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        port = str(server.server_port)
        (path := tmp_path / "team.yaml").write_text((source / "team.yaml").read_text().replace(str(shop["PORT"]), port))
        steps = [do("open", url=f"http://127.0.0.1:{port}/"), do("type", "Password", secret="password")]
        steps += [do("click", "Sign in"), do("select", "Item", option="Kettle"), do("type", "Quantity", text="2")]
        team, model = load_team(path), scripted([*steps, do("click", '"Order"')])
        result = await team.arun("Go", model=model)
        assert (result.status, shop["orders"]) == ("waiting", [])
        [earlier] = describe_earlier(result.waiting[0])
        assert "/login" in earlier and "Quantity" not in earlier
        Runs().approve(result.id)
        assert (await team.aresume(result.id, model=model)).status == "succeeded"
        server.shutdown()
    assert shop["orders"] == ["Order 1001: 2 x Kettle"]


@pytest.mark.parametrize(
    ("hosts", "settings", "message"),
    [
        ([], {}, "browser needs hosts"),
        ("https://a.example/cart", {}, "takes hosts, not the URLs of pages"),
        ("*", {"secrets": SECRETS}, "could be typed into any site"),
        (["a.example", "b.example"], {"secrets": SECRETS}, "which host they belong to"),
        ("a.example", {"secrets": {"pin": 1234}}, 'The secret "pin" must be text'),
        ("a.example", {"executable": "/nowhere/chrome"}, "is not a program"),
        ("a.example", {}, "not on PATH. Run `"),
    ],
)
async def test_bad_settings_and_a_missing_browser_are_explained(hosts, settings, message, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    with pytest.raises(ConfigError, match=message):
        browser(hosts, **settings)


async def test_a_scroll_says_where_it_ended(serve):
    site = serve({"/": "<textarea aria-label=Terms rows=10>" + "Line\n" * 25 + "</textarea>"})
    pages = await browse(site, do("scroll"), do("scroll", "Terms"), do("scroll", "Terms"))
    for page, note in zip(pages[1:], ("nothing to scroll.", "%.", "Scrolled to the bottom."), strict=True):
        assert note in page
