"""Long ids on narrow screens, and the keys that scroll and move the focus, in Chromium."""

import pytest
from playwright.sync_api import expect

from chargehand import Allowance, Supervisor, Worker, worker
from chargehand.testing import ScriptedModel
from tests.viewer.kit import packet, visit, wide

ID = "quarterly-reconciliation-of-the-european-subsidiaries-{}-with-all-of-the-late-corrections"
OVERFLOWS = """() => [document.documentElement, ...document.querySelectorAll("main, .list, .inside, .sideways")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.className)"""
SHOWS = """(row, word) => {
    const text = [...row.querySelectorAll(".id > span")].find((each) => each.textContent.includes(word));
    const range = new Range(), at = text.textContent.indexOf(word);
    range.setStart(text.firstChild, at), range.setEnd(text.firstChild, at + word.length);
    return range.getBoundingClientRect().right <= Math.min(text.getBoundingClientRect().right + 1, innerWidth);
}"""


@pytest.mark.parametrize("width", [390, 700])
def test_what_differs_between_long_ids_stays_in_sight(page, viewer, width):
    @worker(attempts=1)
    async def broken(task):
        raise ValueError(f"/srv/{ID}/ledger.csv")

    @worker
    async def lister(task):
        return {"all": [f"/srv/{ID.format(side)}.csv" for side in ("east", "west")]}

    workers = [Worker("writer", model=ScriptedModel(lambda request: "Done.")), broken, Worker("chief", person=True)]
    team = Supervisor("desk", workers=[*workers, lister], allowances=[Allowance(tokens=10**7, each="user")])
    short = ID[12:-15]
    plan = [packet(short.format("north"), "writer"), packet(short.format("south"), "broken"), packet("sign", "chief")]
    plan += [packet("list", "lister"), packet("each", "writer", for_each="list.all")]
    for side in ("north", "south"):
        team.run("Go", id=ID.format(side), plan=plan, user=ID.format(side), conversation=ID.format(side))
    page.set_viewport_size({"width": width, "height": 800})
    id = ID.format("north")
    for place in ("runs", "conversations", f"tasks?run={id}", f"timeline?run={id}"):
        visit(page, viewer, place)
        expect(page.locator(".list.tight")).to_have_accessible_name(place.partition("?")[0].title())
        for side in ("north", "south", "east", "west")[: 4 if place.startswith("tasks") else 2]:
            assert page.locator(".row", has_text=side).evaluate(SHOWS, side), place
        assert all(each.is_visible() for each in page.locator(".head > :not(:empty)").all())
        assert page.evaluate(OVERFLOWS) == [], place
    for place, part in {
        "inbox": f".card:has(.dead) .whose:has-text('Team desk, for {id}')",
        f"coverage?run={id}": ".row :text('ValueError')",
        "spend": ".gauge",
        f"metrics?run={id}": "tbody td",
        f"conversations?id={id}&user={id}": ".turn",
        f"overview?run={id}": ".request dd:text-is('Do sign')",
        f"tasks?run={id}&task={short.format('south')}": ".packet",
    }.items():
        visit(page, viewer, place)
        expect(page.locator(part).first).to_be_visible()
        assert page.evaluate(OVERFLOWS) == [], place


def test_page_down_scrolls_the_answer_from_its_tab(page, viewer):
    model = ScriptedModel(["A paragraph.\n\n" * 200])
    Supervisor("desk", workers=[Worker("writer", model=model)]).run("Go", id="t", plan=[packet("a", "writer")])
    visit(page, viewer, "overview?run=t")
    page.locator(".tabs").get_by_text("Answer").click()
    expect(page.locator(".column")).to_contain_text("A paragraph.")
    for key, scrolled in (("PageDown", True), ("PageUp", False), ("End", True), ("Home", False)):
        page.keyboard.press(key)
        assert page.locator("main").evaluate("(main) => main.scrollTop > 200") is scrolled, key


def test_the_focus_never_goes_behind_a_panel(page, viewer):
    wide("t", 3)
    page.set_viewport_size({"width": 700, "height": 800})
    visit(page, viewer, "tasks?run=t")
    row = page.locator("main .row", has_text="each[1]")
    row.click()
    expect(page.locator(".packet")).to_be_visible()
    on_top = """() => {
        const focused = document.activeElement, box = focused.getBoundingClientRect();
        return focused.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
    }"""
    for _ in range(5):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(on_top)
    page.keyboard.press("Escape")
    expect(row).to_be_focused()


def test_the_chosen_row_stays_in_sight_as_a_panel_narrows_its_list(page, viewer):
    wide("t", 60)
    page.set_viewport_size({"width": 1100, "height": 800})
    visit(page, viewer, "tasks?run=t")
    page.locator(".row").first.press("End")
    row = page.locator("main .row", has_text="each[55]")
    row.click()
    expect(page.locator("main .list.tight")).to_be_visible()
    expect(row).to_be_in_viewport()
