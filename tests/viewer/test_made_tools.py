"""Made tools that await approval, in the inbox."""

import pytest
from playwright.sync_api import expect

from chargehand import Runs, Supervisor, ToolLibrary, Worker, tool
from chargehand.testing import ScriptedModel, call
from chargehand.tools import toolsmith
from chargehand.workspace.bubblewrap import probe
from tests.viewer.kit import button, packet, press, viewing, visit

pytestmark = pytest.mark.skipif(bool(probe()), reason="needs bubblewrap")
MARKUP = "<img src=x onerror=window.hit=1>"


@tool(effect="read")
async def forum() -> str:
    """Reads what strangers wrote."""
    return "Double it."


def make(id, *bodies):
    """A run that reads untrusted text, and then writes a version of `double` with each body."""
    source = {"name": "double", "description": MARKUP, "tests": "assert double(2) == 4"}
    made = [call("make_tool", code=f"def double(n):\n{body}", **source) for body in bodies]
    smith = Worker(
        "smith", tools=[toolsmith, forum], model=ScriptedModel([call("forum"), *made, "Ok."]), evidence="off"
    )
    team = Supervisor("sums", workers=[smith], plan=[packet("job", "smith")])
    assert team.run("Go", id=id, user="ann").status == "succeeded"


def statuses():
    return {each.version: each.status for each in ToolLibrary().versions("double")}


def test_a_pending_tool_is_read_and_then_approved_or_deleted(page, viewer):
    # Python ends a comment at a lone CR, which a browser would not draw.
    make("r", "    return n + n", f"    # {MARKUP}\r    return n * 2", "    return n**2")
    visit(page, viewer, "overview?run=r")
    expect(page.locator(".pages .count")).to_have_text("3")
    page.get_by_role("link", name="in the inbox").click()
    first, second, third = (page.get_by_label(f"Tool double, version {number}") for number in (1, 2, 3))
    expect(second).to_contain_text("for team sums and user ann")
    expect(second.locator(".code > span")).to_have_text(
        ["def double(n):", f"# {MARKUP}", "return n * 2", "assert double(2) == 4"]
    )
    assert page.evaluate("!window.hit && !document.querySelector('img')")
    button(second, "Approve").click()
    expect(page.locator(".outcome.done")).to_contain_text("double: Approved version 2.")
    assert statuses() == {1: "pending", 2: "active", 3: "pending"}
    expect(first).to_have_count(0)  # No run would get it any more.
    expect(third).to_contain_text("in place of version 2")
    for name in ("Delete", "Keep it", "Delete"):
        button(third, name).click()
    assert statuses()[3] == "pending"
    press(third, "Yes, delete it")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert statuses() == {1: "pending", 2: "active"}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_only_the_code_that_was_shown_is_approved_even_if_its_run_is_gone(kind, request, monkeypatch):
    if kind == "postgres":
        monkeypatch.setenv("CHARGEHAND_STORE", request.getfixturevalue("postgres_url"))
    with viewing() as viewer:
        make("r", "    return n + n")
        [shown] = viewer.get("inbox")["tools"]
        ToolLibrary().delete("double")
        Runs().prune(["r"])
        make("r", "    return n**2")
        assert "no longer awaits" in viewer.act(400, run="r", kind="approve_tool", digest=shown["digest"])["error"]
        viewer.act(400, run="r", kind="approve_tool")
        assert statuses() == {1: "pending"}
        Runs().prune(["r"])
        [shown] = viewer.get("inbox")["tools"]
        viewer.act(run="r", kind="approve_tool", digest=shown["digest"])
        assert statuses() == {1: "active"}
