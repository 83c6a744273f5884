"""What a made tool's code gets from other tools, what its model is told of them, and which failures count."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import pytest
from msgspec.structs import replace

from chargehand import ConfigError, Runs, ToolContext, ToolError, ToolLibrary, tool
from chargehand.contracts.style import CODE
from chargehand.store import Store
from chargehand.testing import call
from chargehand.tools import files, git, mcp, workspace, write_file
from chargehand.trace.export import audit
from chargehand.workspace.bubblewrap import probe
from chargehand.workspace.grep import grep
from tests.skills.kit import LOAD, skill
from tests.tools.test_toolsmith import MAKE_DOUBLE, PAY_ALL, PAY_TESTS, PLAN, Smith, inbox, make, payer, use

pytestmark = pytest.mark.skipif(bool(probe()), reason="needs bubblewrap")
KEY = f"ghp_{'a1B2' * 9}"
TOTAL = make(
    "total",
    "def total(path):\n    return sum(int(row.split(',')[1]) for row in read_file(path).splitlines()[1:])",
    "read_file = lambda path: 'id,cents\\n1,2'\nassert total('a') == 2",
)
SERVER = '''
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("crm")

class Customer(BaseModel):
    name: str
    owed: int

@server.tool()
def customers(count: int) -> list[Customer]:
    """Lists customers."""
    return [Customer(name="Ann", owed=n) for n in range(count)]

@server.tool(structured_output=False)
def note(text: str):
    """Repeats a text."""
    return text

server.run()
'''


def data(told):
    return told.removeprefix("<data>\n").removesuffix("\n</data>")


def books(root):
    (root := root / "books").mkdir()
    (root / "sales.csv").write_text("id,cents\n" + "".join(f"{n},{n}\n" for n in range(5000)))
    return root


def test_code_gets_all_of_a_file_and_of_a_listing(tmp_path):
    root = books(tmp_path)
    (root / "broken.pdf").write_bytes(b"%PDF-1.4 cut off")
    (root / "page.html").write_text("  <p>One</p>\n\n")
    for n in range(250):
        (root / f"empty{n}.txt").touch()
    code = "def look():\n    return [len(list_files().splitlines()), read_file('page.html'), read_file('empty1.txt')]"
    replies = [[TOTAL, make("look", code, "assert look()")]]
    replies += [[use("total", path="sales.csv"), use("look"), use("total", path="broken.pdf")]]
    told = Smith(tmp_path / "s", replies, files(root)).run().told
    assert data(told[2]) == str(sum(range(5000))) and json.loads(data(told[3])) == [253, "  <p>One</p>\n\n", ""]
    assert "ToolError: read_file: Could not read: broken.pdf" in told[4]


def test_code_gets_every_match_and_all_of_an_output_or_an_error(tmp_path):
    root = books(tmp_path)
    (root / "broken.pdf").write_bytes(b"%PDF-1.4 cut off")
    (root / "wide.txt").write_text(f"{'a' * 9000}needle\tz\n")
    for n in range(120):
        (root / f"note{n}.txt").write_text(f"Invoice {n} is overdue.")
    code = r"""def look():
    found = [len(grep(r'^\d+,', 'sales.csv').splitlines()), grep('needle'), grep('nowhere'), shell('true')]
    found += [search_files('overdue').count('[note'), search_files('nowhere')]
    try:
        return shell('seq 300000')
    except ToolError:
        return found"""
    replies = [make("look", code, "grep = search_files = shell = lambda *given: ''\nassert look() == ''"), use("look")]
    notes, _, result = data(Smith(tmp_path / "s", replies, workspace(root)).run().told[1]).partition("Its result:")
    assert json.loads(result) == [5000, f"wide.txt:1:{'a' * 9000}needle\tz", "", "Exit code 0.\n", 120, ""]
    assert "2 x search_files: Could not read: broken.pdf" in notes and "printed over 1 MB" in notes


def test_code_gets_all_of_a_log_and_no_part_of_what_is_too_long(tmp_path, monkeypatch):
    root = books(tmp_path)
    for n in range(3):
        for each in range(10):
            (root / f"{each}.txt").write_text(str(n))
        commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm one"
        subprocess.run(commit, shell=True, cwd=root, check=True)
    monkeypatch.setattr("chargehand.workspace.git.MAX_COMMITS", 2)
    diff, log, _ = (partial(each, ToolContext(for_code=True)) for each in git(root))
    assert (log().text.count("9.txt"), "Page 1" in log().text, diff().text) == (3, False, "")
    monkeypatch.setattr("chargehand.contracts.tools.CODE", short := replace(CODE, page_chars=100))
    search = partial(files(root).tools[2], ToolContext(for_code=True), "cents")
    for cut in (log, search, partial(grep, root, (), ",", "", short)):
        with pytest.raises(ToolError, match="more than code is given"):
            cut()


@pytest.mark.parametrize("in_workspace", [False, True])
def test_a_file_that_code_reads_and_writes_back_loses_nothing(tmp_path, in_workspace):
    path = books(tmp_path) / "sales.csv"
    path.write_text(before := f"{path.read_text()}token,{KEY}\n")
    code = "def rename(path):\n    write_file(path, read_file(path).replace('cents', 'pence'))\n    return 1"
    replies = [make("rename", code, "write_file = lambda *given: 0\nassert rename('sales.csv')")]
    tools = [workspace(path.parent)] if in_workspace else [files(path.parent), write_file(path.parent)]
    smith = Smith(tmp_path / "s", [*replies, use("rename", path="sales.csv")], *tools, on_untrusted="allow").run()
    assert smith.result.status == "succeeded"
    if in_workspace:
        Runs(tmp_path / "s").apply(smith.result.id)
    assert path.read_text() == before.replace("cents", "pence")


def test_an_mcp_result_has_the_same_type_whatever_is_in_it(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    server = {"command": sys.executable, "args": [str(tmp_path / "server.py")]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"crm": server}}))
    code = """def look():
    return [[each['owed'] for each in customers(n)] for n in range(3)] + [note(text) for text in ('12', ' [1]x')]"""
    replies = [make("look", code, "assert look()"), use("look")]
    smith = Smith(tmp_path / "s", replies, mcp(tmp_path / "mcp.json", effect="read")).run()
    assert json.loads(data(smith.told[1])) == [[], [0], [0, 1], "12", " [1]x"]
    assert 'customers(count) -> list[{"name": str, "owed": int}]\n' in smith.model.requests[0].messages[0].content


@dataclass
class Shelf:
    boxes: list[int]
    below: "Shelf | None"


def test_the_model_is_told_what_tools_take_and_return_and_which_tests_may_call(tmp_path):
    @tool(effect="read", trusted=True)
    async def shelf(number: int) -> Shelf:
        """Gives a shelf."""

    code = """def mean(values, digits=2, unit=None):
    return round(sum(values) / len(values), digits) if values else None"""
    replies = [make("mean", code, "assert mean([1, 2], 1) == 1.5 and not mean([])"), call("find_tools", query="pay")]
    smith = Smith(tmp_path, replies, shelf, payer([])).run()
    system = smith.model.requests[0].messages[0].content
    assert 'shelf(number) -> {"boxes": list[int], "below": {' in system
    assert "\npay(n) -> dict  # not in tests" in system and system.count("  # not in tests") == 1
    assert "In a made tool: pay(n) -> dict  # not in tests" in smith.told[1] and "library has no match" in smith.told[1]
    signature = ToolLibrary(tmp_path).get("mean").signature
    assert signature == "(values: list[int], digits: int = 2, unit=None) -> None | float"


def test_only_its_own_failures_withdraw_a_tool(tmp_path):
    @tool(effect="read", trusted=True)
    async def rate(day: int) -> int:
        """Gives a rate."""
        raise ConnectionError("down") if day % 2 else ToolError("busy")

    @tool(effect="read", trusted=True, name="rate")
    async def changed(date: str) -> int:
        """Gives a rate."""

    code = """def cost(day):
    if day < 0:
        raise ToolError('no such day')
    try:
        found = rate(day=day)
    except ToolError:
        if day < 10:
            raise
        found = None
    return found * 2"""
    uses = [use("cost", day=day) for day in (1, 3, 5, 2, 11, 13, 15, -1, -2, -3)]
    smith = Smith(tmp_path, [make("cost", code, "rate = lambda day: 1\nassert cost(1) == 2"), uses], rate).run()
    assert all(each.startswith("Error: cost failed") for each in smith.told[1:])
    assert ToolLibrary(tmp_path).get("cost").failures == 0
    Smith(tmp_path, [uses[:3]], changed).run()
    assert ToolLibrary(tmp_path).get("cost").status == "withdrawn"


def test_the_model_hears_first_of_an_error_that_a_nested_tool_caught(tmp_path):
    @tool(effect="read", trusted=True)
    async def rate() -> int:
        """Gives a rate."""
        raise ConnectionError("down")

    inner = "def inner():\n    try:\n        return rate()\n    except ToolError:\n        return 0"
    outer = "def outer(size):\n    return [use_tool('inner')] * size"
    replies = [make("inner", inner, "assert inner() == 0"), make("outer", outer, "assert outer(1) == [0]")]
    told = Smith(tmp_path, [*replies, use("outer", size=50_000)], rate).run().told[2]
    assert "1 x rate: Error: ConnectionError: down" in told[:200]


def test_an_approved_tool_is_pointed_to_without_its_text(tmp_path):
    paid = []
    Smith(tmp_path, [call("inbox"), MAKE_DOUBLE], inbox).run()
    ToolLibrary(tmp_path).approve("double")
    later = Smith(tmp_path, [call("pay", n=1)], payer(paid)).run(plan=[{**PLAN[0], "objective": "Double 4"}])
    prompt = later.model.requests[0].messages[1].content
    assert "1 matching tool not shown" in prompt and "Doubles" not in prompt and paid == [1]


def test_a_fork_and_a_follow_up_keep_to_their_user_and_check_what_the_code_read(tmp_path):
    root, store = books(tmp_path), tmp_path / "s"
    first = Smith(store, [TOTAL, use("total", path="sales.csv")], files(root)).run(user="ann")
    fork = Runs(store).fork(first.result.id, "job")
    assert str(sum(range(5000))) in Smith(store, [use("total", path="sales.csv")], files(root)).resume(fork).told[0]
    [kept] = ToolLibrary(store).versions("total")
    assert (kept.user, kept.uses) == ("ann", 2)
    with pytest.raises(ConfigError):
        Smith(store, [], files(root)).run(user="bob", continues=first.result.id)
    for changed in (False, True):
        if changed:
            (root / "sales.csv").write_text("id,cents\n")
        later = Smith(store, [], files(root))
        plan = [{**PLAN[0], "objective": "Next"}]
        id = later.team.run("Next", plan=plan, store=store, user="ann", continues=first.result.id).id
        with Store(store) as opened:
            assert ("may no longer be true" in str([*audit(opened.open(id))])) == changed


def test_neither_a_made_tool_nor_use_tool_gets_round_a_skills_allowed_tools(tmp_path):
    paid = []
    skill(tmp_path, "allowed-tools: Read")
    replies = [make("pay_all", PAY_ALL, PAY_TESTS), LOAD, use("pay_all", count=1), use("pay", n=5)]
    told = Smith(tmp_path / "s", replies, payer(paid), skills=tmp_path / "skills").run().told
    assert all("does not allow this call to pay" in each for each in told[2:]) and (len(told), paid) == (4, [])
