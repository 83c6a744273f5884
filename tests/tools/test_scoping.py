"""A user's tool is held to its packet's scope."""

import threading
from pathlib import Path

import pytest

from chargehand import ConfigError, Supervisor, ToolContext, Worker, tool
from chargehand.testing import ScriptedModel, call
from chargehand.tools import ToolError, files
from tests.agent.scripts import alone, task
from tests.tools.calling import told, use


@tool(effect="read", scope={"path": "path"})
def peek(path: str = "private/b.txt") -> str:
    return Path(path).read_text()


@tool(scope={"paths": "path"})
def gather(paths: list[Path] | None = None):
    return paths


@tool(scope={"url": "host"})
def visit(url: str) -> str:
    return url


@tool(scope={"order": "id"})
def look_up(order: str | int | list[str]):
    return order


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    for name in ("src/a.txt", "src/deep/c.txt", "src/.env", "private/b.txt", "../outside.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"text of {name}")
    (root / "src/link.txt").symlink_to(root / "private/b.txt")
    (root / "src/door").symlink_to(root / "private")
    (root / "src/out.txt").symlink_to(tmp_path / "outside.txt")
    (root / "src/loop").symlink_to(root / "src/loop")
    return root


def test_the_function_opens_the_path_that_was_checked(root, monkeypatch):
    monkeypatch.chdir(root / "private")
    for path in ("src/a.txt", str(root / "src/a.txt"), "src/door/../a.txt"):
        assert use(peek, ["src"], folder=root, path=path) == "text of src/a.txt"


@pytest.mark.parametrize(
    "path",
    [
        *("private/b.txt", "src/../private/b.txt", "../outside.txt", "{root}/private/b.txt", "src/link.txt"),
        *("src/door/b.txt", "src/out.txt", "src/.env", "src/a\0", ".", "", "src/loop/../link.txt"),
    ],
)
def test_a_path_out_of_scope_is_refused_with_what_is_in_scope(root, path):
    with pytest.raises(ToolError, match=r"In scope: src\."):
        use(peek, ["src"], folder=root, path=path.format(root=root))


def test_with_no_scope_a_path_stays_in_the_working_directory(root, monkeypatch):
    monkeypatch.chdir(root)
    assert use(peek) == "text of private/b.txt"
    with pytest.raises(ToolError, match="outside the folder"):
        use(peek, path="../outside.txt")


def test_a_default_is_checked(root):
    with pytest.raises(ToolError, match=r"private/b\.txt"):
        use(peek, ["src"], folder=root)


def test_a_list_is_checked_by_element_and_keeps_its_type(root):
    assert use(gather, ["src"], folder=root, paths=["src/a.txt", "src/new"]) == [root / "src/a.txt", root / "src/new"]
    with pytest.raises(ToolError, match="private"):
        use(gather, ["src"], folder=root, paths=["src/a.txt", "private/b.txt"])


@pytest.mark.parametrize("nothing", [None, []])
def test_nothing_is_refused_under_a_scope_since_it_may_mean_everything(nothing):
    assert use(gather, paths=nothing) == nothing
    with pytest.raises(ToolError, match="must be given"):
        use(gather, ["src"], paths=nothing)


def test_a_folder_needs_all_that_is_in_it_to_be_in_scope(root):
    assert use(gather, ["src/**"], folder=root, paths=["src"]) == [root / "src"]
    with pytest.raises(ToolError):
        use(gather, ["src/*"], folder=root, paths=["src/deep"])


@pytest.mark.parametrize(
    ("pattern", "url"),
    [
        ("shop.example", "https://SHOP.Example./a?b=c@d"),
        ("shop.example", "shop.example:8443"),
        ("*.shop.example", "http://a.b.shop.example"),
        ("shop.example:443", "https://shop.example"),
        ("bücher.example", "https://xn--bcher-kva.example"),
        ("[2001:db8::1]", "http://[2001:DB8:0::1]:80/"),
        ("https://shop.example/a", "https://shop.example/a#top"),
        ("https://*.example", "https://shop.example"),
    ],
)
def test_a_host_in_scope_is_passed_on(pattern, url):
    assert use(visit, ["src/*.py", pattern], url=url) == url


@pytest.mark.parametrize(
    ("pattern", "url"),
    [
        ("shop.example", "https://shop.example@other.example"),
        ("shop.example", "https://other.example\\@shop.example"),
        ("shop.example", "https://other.example#@shop.example"),
        ("shop.example", "https://shop.example.other.example"),
        ("shop.example", "https://shop.example\t.other.example"),
        ("shop.example", "https://shop.example%2eother.example"),
        ("shop.example", "https://sh\u043ep.example"),
        ("shop.example", "file://shop.example/notes"),
        ("shop.example", "//other.example/shop.example"),
        ("*.shop.example", "https://shop.example"),
        ("*.shop.example", "https://myshop.example"),
        ("shop.example:443", "https://shop.example:8443"),
        ("https://shop.example/a", "https://shop.example/a/../b"),
        ("https://shop.example", "http://shop.example"),
        ("*.example", "https://shop.example"),
        ("*", "http://0xc0.0.2.1"),
    ],
)
def test_a_host_out_of_scope_is_refused(pattern, url):
    with pytest.raises(ToolError, match="In scope"):
        use(visit, [pattern], url=url)


def test_an_international_name_is_passed_on_as_it_was_checked():
    assert use(visit, ["faß.example"], url="https://FAß.example/x") == "https://xn--fa-hia.example/x"


def test_ids_match_exactly_or_by_glob_in_every_enclosing_packet():
    assert use(look_up, ["A-*", "17"], order=17) == 17
    assert use(look_up, ["A-*"], ["A-1", "B-1"], order=["A-1"]) == ["A-1"]
    for order in ("B-1", "a-1", "A-1/../B-1", ["A-1", "B-1"]):
        with pytest.raises(ToolError, match="only within: A-"):
            use(look_up, ["A-*"], ["*-1*"], order=order)


@pytest.mark.parametrize(
    ("scope", "message"),
    [({"ulr": "host"}, 'Did you mean "url"'), ({"url": "hots"}, 'Did you mean "host"'), (["url"], "a mapping")],
)
def test_a_bad_declaration_is_a_config_error(scope, message):
    with pytest.raises(ConfigError, match=message):
        tool(visit, scope=scope)


def test_the_context_is_not_an_argument():
    def probe(context: ToolContext): ...

    with pytest.raises(ConfigError, match="not an argument"):
        Worker("a", tools=[tool(probe, scope={"context": "id"})])


def test_a_fallback_is_held_to_the_same_terms():
    def spare(url: str): ...

    plain = tool(visit, trusted=False, harmless=True, fallback=spare).fallback
    assert (plain.taints, plain.harmless) == (True, True)
    for fallback in (plain, tool(visit, fallback=tool(spare)).fallback):
        with pytest.raises(ToolError):
            use(fallback, ["shop.example"], url="other.example")


def test_a_tool_taints_unless_it_says_otherwise():
    assert [each.taints for each in (peek, visit, tool(peek, trusted=True))] == [True, True, False]


def test_a_worker_is_told_of_a_refusal_and_goes_on(root):
    replies = [call("peek", path="private/b.txt"), call("peek", path="src/a.txt"), "done"]
    result, model = alone({"tools": [peek]}, replies, files=root, scope=["src"])
    refusal, text = told(model)
    assert result.status == "succeeded"
    assert "In scope: src" in refusal
    assert "text of src/a.txt" in text


def test_built_in_tools_work_beside_deps_that_cannot_leave_the_process(root):
    model = ScriptedModel([call("read_file", path="src/a.txt"), "done"])
    team = Supervisor("team", workers=[Worker("a", model=model, tools=[files(root)], evidence="off")])
    team.run("goal", plan=[task("t")], deps=threading.Lock())
    assert "text of src/a.txt" in told(model)[0]


def test_the_prompt_does_not_call_ids_and_hosts_files():
    model = ScriptedModel(["Done."])
    plan = [{"id": "find", "worker": "clerk", "objective": "Find it", "scope": ["A7", "example.com"]}]
    Supervisor("shop", workers=[Worker("clerk", model=model, tools=[look_up, visit])]).run("Help", plan=plan)
    assert model.requests[0].messages[-1].content.startswith("In scope:\nA7, example.com\n")
