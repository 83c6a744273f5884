"""A browser task after a crash, a pause or a hang."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from chargehand import Runs
from chargehand.tools.browser import chromium as process
from chargehand.tools.browser import session
from chargehand.tools.browser.access import find_chromium
from tests.browser.kit import SECRETS, browse, do, results, scripted, shop_pages, shopping, team_of

pytestmark = pytest.mark.asyncio(loop_scope="module")


DRIVER = """
import os, signal, sys
from tests.browser.kit import *
url, stop = sys.argv[1], int(sys.argv[2])
steps = shopping(url)
if stop:
    steps.insert(stop, lambda request: os.kill(os.getpid(), signal.SIGKILL))
team = team_of(url, scripted(steps), secrets={"password": PASSWORD}, allow=url + "/login")
team.run("Go", id="shop") if stop else team.resume("shop")
"""


def is_running(argument):
    return subprocess.run(["pgrep", "-f", argument], capture_output=True).returncode == 0


async def test_a_run_that_is_killed_before_and_after_the_submit_places_one_order(serve, tmp_path):
    site, running = serve(shop_pages()), []
    take_order = site.pages["POST /order"]

    def take_order_and_kill(seen):
        answers.append((take_order(seen), is_running(marked["TMPDIR"])))
        running[-1].kill()
        running[-1].wait()

    async def drive(stop):
        command = [sys.executable, "-c", DRIVER, site.url, str(stop)]
        running.append(subprocess.Popen(command, cwd=Path(__file__).parents[2], env=os.environ | marked))
        assert await asyncio.to_thread(running[-1].wait) == -signal.SIGKILL

    answers, site.pages["POST /order"] = [], take_order_and_kill
    marked = {"TMPDIR": tempfile.mkdtemp()}  # Chromium's profile is there, so its processes have it as an argument.
    await drive(7)  # The form is filled in, and not yet submitted.
    team = team_of(site.url, scripted(shopping(site.url)), secrets=SECRETS, allow=f"{site.url}/login")
    result = await team.aresume("shop")
    assert result.waiting[0].detail["fields"] == {"csrf": "[hidden]", "item": "Kettle", "quantity": "2", "gift": "on"}
    Runs().approve("shop")
    await drive(0)

    result = await team.aresume("shop")
    assert [each.kind for each in result.waiting] == ["unknown_outcome"]
    Runs().answer("shop", value="The order is there.")
    assert (await team.aresume("shop")).status == "succeeded"
    assert (answers, len(site.sent("/login"))) == ([("<p>Thank you for 2 x Kettle.</p>", True)], 1)
    while is_running(marked["TMPDIR"]):
        await asyncio.sleep(0.2)
    shutil.rmtree(marked["TMPDIR"], ignore_errors=True)


async def test_a_restore_keeps_tabs_and_storage_and_adds_nothing_to_a_cart_twice(serve):
    cart = """<button onclick="localStorage.n = +(localStorage.n ?? 0) + 1; sessionStorage.who = 'ann'; show()">Add
    </button><p id=out></p><form method=post><button>Save</button></form><script>
    const show = () => out.innerText = `Cart of ${sessionStorage.who}: ${localStorage.n}.`; show()</script>"""
    site = serve({"/": "<title>Home</title><a href=/cart target=_blank>Cart</a>", "/cart": cart})
    steps = [do("open", url=site.url), do("click", "Cart"), do("click", "Add"), do("click", "Save"), do("read")]
    team = team_of(site.host, model := scripted(steps))
    result = await team.arun("Go")
    Runs().deny(result.id)
    assert (await team.aresume(result.id)).status == "failed"
    assert "Cart of ann: 1." in results(model)[-1] and "Tabs: 1 Home; 2* " in results(model)[-1]


async def test_a_form_that_could_not_be_restored_is_shown_again_and_not_submitted(serve):
    site = serve({"/": "<form method=post><input name=a aria-label=Amount><button>Pay</button></form>"})
    steps = [do("open", url=site.url), do("type", "Amount", text="5"), do("click", "Pay"), do("click", "Pay")]
    team = team_of(site.host, model := scripted(steps))
    result = await team.arun("Go")
    site.pages["/"] = site.pages["/"].replace("Amount", "Sum")
    Runs().deny(result.id)
    assert not (await team.aresume(result.id)).waiting
    assert "Nothing was done: the browser was restarted" in results(model)[3]


async def test_a_form_in_a_frame_survives_a_crash_of_chromium(serve):
    form = "<form method=post><input name=to aria-label=To><button>Send</button></form>"
    site = serve({"/": "<iframe src=/form></iframe>", "/form": form, "POST /form": "<p>Done.</p>"})

    async def crash_and_click(request):
        async with process.shared_chromium(find_chromium(None), True) as shared:
            running, gone = await shared.browser(), asyncio.Event()
            running.on("disconnected", lambda _: gone.set())
            found = await (await running.new_browser_cdp_session()).send("SystemInfo.getProcessInfo")
            os.kill(next(each["id"] for each in found["processInfo"] if each["type"] == "browser"), signal.SIGKILL)
            await gone.wait()
        return do("click", "Send")(request)

    pages = await browse(site, do("type", "To", text="bo"), crash_and_click, allow=site.host)
    assert ("iframe: Done." in pages[-1], [each.body for each in site.sent()]) == (True, [b"to=bo"])


async def test_a_page_that_hangs_is_closed_and_the_task_goes_on(serve, monkeypatch):
    # A request that blocks stops the page as an endless loop would, and uses no CPU.
    page = "<button onclick=\"const x = new XMLHttpRequest(); x.open('GET', '/never', false); x.send()\">Hang</button>"
    over = threading.Event()
    site = serve({"/": page, "/never": lambda _: over.wait() and None, "/next": "<p>Fine.</p>"})

    def within(timeouts, step):
        return lambda request: monkeypatch.setattr(session, "_TIMEOUTS_IN_STEP", timeouts) or step(request)

    pages = await browse(site, within(0.07, do("click", "Hang")), within(3, do("open", url=f"{site.url}/next")))
    over.set()
    assert "The page stopped responding" in pages[1] and "Fine." in pages[2]
