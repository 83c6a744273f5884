"""What published skills rely on beyond the specification: arguments, hooks, plugins and scripts in several steps."""

from chargehand.spec.skills import read_skills
from chargehand.testing import call
from chargehand.tools import files, toolsmith, write_file
from tests.skills.kit import LOAD, Desk, put, sandboxed, script, skill
from tests.tools.test_toolsmith import make, use


def read(path):
    return call("read_skill_file", skill="report", path=path)


def test_arguments_come_from_the_goal_and_prices_stay(tmp_path):
    [found] = read_skills("skills", skill(tmp_path, body="Fix $ARGUMENTS for $1.50."))
    assert found.instructions_for(r"/office:report a\1 b") == r"Fix a\1 b for $1.50."
    assert found.instructions_for("Go").endswith("Take its arguments from your task, if it gives any.")
    [found] = read_skills("skills", skill(tmp_path, "argument-hint: month", body="Sum $0.\nStatus: !`git status`"))
    assert "were not run" in (text := found.instructions_for("/report May")) and text.endswith("arguments are: May")


def test_no_key_that_limits_a_skill_is_passed_over(tmp_path):
    skill(tmp_path, "hooks:\n  PreToolUse:\n    - matcher: Bash", name="careful")
    skill(tmp_path, "hooks:\n  PostToolUse:\n    - matcher: Edit", name="tidy")
    skill(tmp_path, "context: fork\nagent: auditor", name="audit")
    skill(tmp_path, "context: fork\nagent: Explore\npaths: ['*.csv']")
    skill(tmp_path, "tools: Read, Grep", name="look")
    skill(
        tmp_path, "tools: [claude, cursor]", {"agents/openai.yaml": "policy: {allow_implicit_invocation: false}"}, "x"
    )
    allowed = {each.name: each.allowed_tools for each in read_skills("skills", tmp_path)}
    assert (allowed["look"], allowed["x"]) == (("Read", "Grep"), None)
    replies = [call("load_skill", name="careful"), LOAD, call("write_file", path="a", content="a")]
    desk = Desk(tmp_path, replies, write_file(tmp_path / "out"))
    careful, _, write = desk.run("/careful")
    assert "can't be used: it has a PreToolUse hook" in careful and "does not allow" in write
    prompt = desk.model.requests[0].messages[0].content
    assert "- tidy:" in prompt and "these files: *.csv" in prompt and "- audit:" not in prompt and "- x:" not in prompt
    assert [each.split('"')[3] for each in desk.result.warnings if "the skill" in each] == ["audit", "careful", "tidy"]


@sandboxed
def test_a_plugin_shares_its_files_only_if_the_user_names_it(tmp_path):
    plugin = put(tmp_path / "skills", {".claude-plugin/plugin.json": "{}", "lib/rate.py": "print(19)", ".env": "KEY=1"})
    put(plugin, {"docs/ja/report/SKILL.md": "A translation."})
    code = "import os, runpy; runpy.run_path(os.path.dirname(__file__) + '/../../lib/rate.py')"
    skill(plugin, files={"run.py": code, "peek.sh": "cat $CLAUDE_PLUGIN_ROOT/.env"})
    skill(plugin, files={"notes.md": "Round up."}, name="other")
    replies = [LOAD, script("run"), script("${CLAUDE_PLUGIN_ROOT}/lib/rate.py"), script("peek.sh"), read("../../.env")]
    replies += [read("../other/notes.md"), call("load_skill", name="office:other"), read("../other/notes.md")]
    _, own, shared, peeked, secret, unloaded, _, loaded = Desk(tmp_path, replies).run()
    assert "19" in own and "19" in shared and "KEY" not in peeked + secret
    assert '"other" is not loaded' in unloaded and "Round up." in loaded
    assert "names the folder of its plugin" in Desk(plugin, [LOAD, read("../../lib/rate.py")]).run(id="again")[1]


@sandboxed
def test_a_document_is_unpacked_edited_and_packed_in_one_turn(tmp_path):
    unpack = "mkdir -p u/_rels .state; echo R > u/_rels/.rels; echo '<w:t a=\"1\">30</w:t>' > u/d.xml"
    skill(tmp_path, files={"unpack.sh": unpack, "pack.sh": "cat u/_rels/.rels u/d.xml > packed"})
    (docs := tmp_path / "docs").mkdir()
    edit = call("write_file", path="u/d.xml", content="<w:t>45</w:t>")
    turn = [script("unpack.sh"), call("read_file", path="u/d.xml"), edit, script("pack.sh")]
    _, unpacked, source, *_ = Desk(tmp_path, [LOAD, turn], files(docs), write_file(docs)).run()
    assert '".state/" was NOT kept' in unpacked and '<w:t a="1">30</w:t>' in source
    assert (docs / "packed").read_text() == "R\n<w:t>45</w:t>"


@sandboxed
def test_a_made_tool_gets_an_error_for_a_file_that_was_not_kept(tmp_path):
    skill(tmp_path, files={"a.sh": "echo 1", "b.sh": "echo 1 > out"})
    tool = make(
        "go", "def go(path):\n    return run_skill_script('report', path)", "assert go('a.sh') == 'Exit code 0.\\n1\\n'"
    )
    *_, made, lost = Desk(tmp_path, [LOAD, tool, use("go", path="b.sh")], toolsmith()).run()
    assert "The tests passed" in made and 'ToolError: run_skill_script: "out" was NOT kept' in lost
