"""A made tool that works a website."""

import pytest

from chargehand import Runs
from chargehand.tools import browser
from chargehand.workspace.bubblewrap import probe
from tests.tools.test_toolsmith import Smith, make, use

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.skipif(bool(probe()), reason="needs bubblewrap")]
FORM = "<form method=post action=/order><label>Item <input name=item></label><button>Buy</button></form>"
CODE = r"""import re
def order(url, items):
    pages = []
    for item in items:
        field, button = re.findall(r'ref=(e\d+)', browser_open(url))
        browser_type(field, item)
        pages.append(browser_click(button))
    return pages"""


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
