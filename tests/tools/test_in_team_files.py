"""Team files name the built-in tools, and the settings of users' tools."""

import pytest

from chargehand import ConfigError, load_team
from tests.tools.calling import use


@pytest.fixture
def load(tmp_path):
    (tmp_path / "shelf.py").write_text(
        "from chargehand.tools import git\nhistory = git()\ndef refund(order: str): return order\n"
    )

    def load(*lines):
        head = "name: team\nworkers:\n  a:\n    description: Does a.\n    tools:\n"
        (tmp_path / "team.yaml").write_text(head + "".join(f"      {line}\n" for line in lines))
        return {each.name: each for each in load_team(tmp_path / "team.yaml").workers[0].tools}

    return load


def test_the_short_forms(load, tmp_path):
    tools = load("- git: .", "- write_file: out", "- fetch: [a.example]", "- web_search: http://search.example")
    assert list(tools) == ["git_diff", "git_log", "git_show", "write_file", "fetch", "web_search"]
    use(tools["write_file"], path="a", content="x")
    assert (tmp_path / "out/a").read_text() == "x"
    assert list(load("- git")) == list(load("- shelf:history")) == list(tools)[:3]


def test_python_with_and_without_limits(load):
    pytest.importorskip("pydantic_monty")
    assert use(load("- python")["python"], code="6 * 7").text == "42"
    assert "MemoryError" in use(load("- python: {max_memory: 9000000}")["python"], code="'a' * 10**8").text


def test_the_long_forms_take_a_tools_settings(load, monkeypatch):
    monkeypatch.setenv("WIKI", "abc")
    tools = load(
        "- write_file: {root: out, max_bytes: 5, harmless: yes}",
        "- fetch: {hosts: a.example, headers: {X-Key: '${WIKI}'}, timeout: 5s, name: wiki, trusted: true}",
        "- {function: 'shelf:refund', scope: {order: id}, trusted: false}",
    )
    assert (tools["write_file"].harmless, tools["wiki"].taints, tools["refund"].taints) == (True, False, True)
    assert tools["refund"].scope == {"order": "id"}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["- fetch"], ":6: .*needs its hosts"),
        (["- write_file:"], ":6: .*needs its root"),
        (["- python: 3"], ":6: .*takes a mapping"),
        (["- gti: ."], ':6: .*Did you mean "git"'),
        (["- fetch:", "    host: a.example"], ':7: .*Did you mean "hosts"'),
        (["- fetch:", "    timeout: 5", "    hosts: ['a b']"], ":8: .*not a host"),
        (["- fetch:", "    hosts: a.example", "    max_bytes: lots"], ":8: .*whole number"),
        (["- write_file: out", "  harmless: true"], ":7: .*must go inside"),
        (["- web_search: ${NO_SUCH_URL}"], ":6: .*NO_SUCH_URL is not set"),
        (["- function: shelf:refund", "  scope: {ordr: id}"], ':7: .*Did you mean "order"'),
    ],
)
def test_a_mistake_is_reported_on_its_line(load, lines, message):
    with pytest.raises(ConfigError, match=message):
        load(*lines)
