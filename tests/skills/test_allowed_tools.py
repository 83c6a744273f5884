"""A loaded skill's `allowed-tools` narrows what its task may call."""

from dataclasses import replace

import pytest

from chargehand import Runs, ToolError, tool
from chargehand.contracts.tools import LoadedSkill
from chargehand.testing import call, crash_after
from chargehand.tools import fetch, files, git, toolsmith, workspace
from chargehand.tools.mcp.tool import McpTool
from chargehand.tools.skills.rules import check_call
from tests.skills.kit import LOAD, Desk, put, sandboxed, skill

REFUSED = 'The skill "report" is loaded, and does not allow this call to send.'


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(sent):
    def send(text: str) -> str:
        sent.append(text)
        return "sent"

    def look(page: int) -> str:
        return f"{page} " + "words " * 1500

    return tool(send, effect="idempotent", thread=True), tool(look, effect="read", thread=True)


def test_it_holds_from_the_call_that_loads_the_skill(tmp_path, tools, sent):
    skill(tmp_path, "allowed-tools: look Bash Write")
    skill(tmp_path, "allowed-tools: send", name="mail")
    turn = [call("send", text="before"), LOAD, call("send", text="same turn")]
    later = [
        call("look", page=1),
        call("load_skill", name="mail"),
        call("send", text="later"),
        call("shell", command="ls"),
    ]
    desk = Desk(tmp_path, [turn, *later], *tools)
    _, _, same, looked, _, after, shell = desk.run()
    assert sent == ["before"] and REFUSED in same and REFUSED in after and "words" in looked
    assert 'no tool "shell"' in shell
    assert len({repr(each.tools) for each in desk.model.requests}) == 1


def test_nobody_is_asked_to_approve_what_it_refuses(tmp_path, tools):
    skill(tmp_path, "allowed-tools: []")
    assert REFUSED in Desk(tmp_path, [LOAD, call("send", text="a")], tool(tools[0], approval=True)).run()[1]


def test_it_holds_after_a_crash_at_any_commit(tmp_path, tools, sent):
    skill(tmp_path, "allowed-tools: look")

    def reply(request):
        return [LOAD, call("send", text="a"), "done"][sum(each.role == "tool" for each in request.messages)]

    team, plan = Desk(tmp_path, reply, *tools).team, [{"id": "job", "worker": "clerk", "objective": "Do it"}]
    for commits in range(2, 20):
        with crash_after(commits) as crash:
            team.run("Go", id=f"r{commits}", plan=plan)
        if not crash.happened:
            break
        assert team.resume(f"r{commits}").status == "succeeded"
    assert commits > 4 and not sent


def test_the_rules_are_those_that_were_loaded_and_bind_a_persons_edit(tmp_path):
    skill(tmp_path, "allowed-tools: Read(a.txt)")
    [_, read, _] = files(put(tmp_path / "data", {"a.txt": "apples", "b.txt": "beans"})).tools
    read = tool(read, approval=True)
    Desk(tmp_path, [LOAD, call("read_file", path="a.txt")], read).run(status="waiting")
    Runs().answer("r", value={"path": "b.txt"})
    skill(tmp_path)
    desk = Desk(tmp_path, [], read)
    desk.team.resume("r")
    assert "beans" not in repr(desk.model.requests)


@sandboxed
def test_it_binds_use_tool_and_the_calls_of_a_made_tool(tmp_path, tools, sent):
    skill(tmp_path, "allowed-tools: look")
    code = "def relay():\n    return send(text='inner')"
    make = call(
        "make_tool", name="relay", description="Sends.", code=code, tests="def send(text): return 1\nassert relay()"
    )
    uses = [call("use_tool", name="send", arguments={"text": "a"}), call("use_tool", name="relay", arguments={})]
    *_, direct, inner = Desk(tmp_path, [make, LOAD, *uses], toolsmith(), *tools).run()
    assert REFUSED in direct and "does not allow this call to send" in inner and not sent


def test_compaction_keeps_the_instructions_and_the_limits(tmp_path, tools, sent):
    skill(tmp_path, "allowed-tools: look", body="Count twice. " * 100)
    looks = [call("look", page=number) for number in range(8)]
    profile = {"context_tokens": 12_000, "max_output_tokens": 500}
    loaded, first, *_, last = Desk(tmp_path, [LOAD, *looks, call("send", text="a")], *tools, profile=profile).run()
    assert "set aside" in first and "Count twice." in loaded and REFUSED in last and not sent


TOOLS = {each.name: each for each in (*workspace().tools, *git(), fetch(["docs.example"]))}
TOOLS["issue"] = McpTool(print, name="issue", schema={}, origin=("github", "create_issue"))


@pytest.mark.parametrize(
    ("rule", "name", "value", "allowed"),
    [
        ("Bash(git:*)", "shell", "git", True),
        ("Bash(git:*)", "shell", "git log -1 && git commit -m 'a; b $(c)' 2>&1", True),
        ("Bash(git *)", "shell", 'git show "$REF" >/dev/null', True),
        ("Bash(git:*)", "shell", "gitk", False),
        ("Bash(git:*)", "shell", "git log; rm a", False),
        ("Bash(git:*)", "shell", "git log | sh", False),
        ("Bash(git:*)", "shell", "git log\nrm a", False),
        ("Bash(git:*)", "shell", 'git log "$(rm a)"', False),
        ("Bash(git:*)", "shell", "git log `rm a`", False),
        ("Bash(git:*)", "shell", "git log > a", False),
        ("Bash(git:*)", "shell", "git log #'\nrm a #'", False),
        ("Bash(npm run test:*)", "shell", "npm run test:unit", True),
        ("Bash(npm test)", "shell", "npm test -u", False),
        ("Bash(python3:*)", "shell", "python a.py", True),
        ("Bash", "shell", "anything > at $(all)", True),
        ("Bash(git diff:*)", "git_diff", "", True),
        ("Bash(git diff:*)", "git_log", "", False),
        ("Read", "read_file", "a", True),
        ("Read", "write_file", "a", False),
        ("Read(./docs/**)", "read_file", "docs/a/b.md", True),
        ("Read(docs/**)", "read_file", "docs/../b.md", False),
        ("Edit(*.md)", "edit_file", "docs/a.md", True),
        ("Edit(*.md)", "edit_file", "a.py", False),
        ("WebFetch(domain:docs.example)", "fetch", "https://docs.example/a", True),
        ("WebFetch(domain:docs.example)", "fetch", "https://docs.example.other.example/", False),
        ("mcp__github__create_issue", "issue", "", True),
        ("mcp__github", "issue", "", True),
        ("mcp__github__*", "issue", "", True),
        ("mcp__plugin_dev-kit_github__create_issue", "issue", "", True),
        ("mcp__gitlab__*", "issue", "", False),
        ("git_*", "git_show", "", True),
    ],
)
def test_rules(tmp_path, rule, name, value, allowed):
    def passes(loaded):
        try:
            check_call([loaded], TOOLS[name], {{"shell": "command", "fetch": "url"}.get(name, "path"): value}, tmp_path)
        except ToolError:
            return False
        return True

    assert passes(LoadedSkill("s", (rule,))) == allowed
    assert not (allowed and passes(LoadedSkill("s", None, (rule,))))


def test_a_rule_for_a_tool_covers_the_internal_call_that_completes_it(tmp_path):
    submit = replace(tool(len, name="submit"), internal=True)
    check_call([LoadedSkill("s", ("click",))], submit, {}, tmp_path)
    with pytest.raises(ToolError):
        check_call([LoadedSkill("s", ("click",))], replace(submit, internal=False), {}, tmp_path)
