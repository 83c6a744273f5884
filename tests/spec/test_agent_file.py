"""Claude sub-agent files as model workers."""

import subprocess
import warnings
from dataclasses import replace

import pytest

from chargehand import ConfigError, Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests import warm

FILE = "---\nname: critic\ndescription: Finds flaws, café style.\ntools: Read, Grep\nmodel: inherit\n---\n\nBe harsh.\n"
ALL = ["list_files", "read_file", "search_files"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, **keywords):
        """The worker and its warnings."""
        (tmp_path / "critic.md").write_bytes(text.encode() if isinstance(text, str) else text)
        with warnings.catch_warnings(record=True, action="always") as caught:
            return Worker("w", agent_file="critic.md", **keywords), "\n".join(str(each.message) for each in caught)

    return load


def front(text):
    return f"---\n{text}\n---\nBe harsh."


def tools(worker):
    return sorted(each.name for each in worker.folder.tools) if worker.folder else []


def test_it_runs_as_a_model_worker(load, tmp_path):
    (tmp_path / "notes.txt").write_text("The sky is green.")
    model = ScriptedModel([call("read_file", path="notes.txt"), lambda request: request.messages[-1].content])
    critic, warned = load(FILE, model=model)
    result = Supervisor("t", workers=[critic]).run("Go", plan=[{"id": "a", "worker": "w", "objective": "Read"}])
    assert "The sky is green." in result.output["a"] and not warned
    assert "Be harsh." in model.requests[0].messages[0].content


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode("utf-8-sig"),
        FILE.replace("\n", "\r\n"),
        FILE.replace("\n", "\n\n").replace("---", "--- "),
        f"\n{FILE}",
        FILE.replace("tools: Read, Grep", "Tools:read,GREP").replace("description", "Description"),
        FILE.replace("\nname", "\n  name")
        .replace("\ndes", "\n  des")
        .replace("\ntools", "\n  tools")
        .replace("\nmo", "\n  mo"),
    ],
)
def test_however_it_was_saved(load, saved):
    critic, warned = load(saved)
    assert (critic.description, critic.instructions, warned) == ("Finds flaws, café style.", "Be harsh.", "")
    assert tools(critic) == ["read_file", "search_files"]


def test_a_code_page_is_refused_with_the_fix(load):
    with pytest.raises(ConfigError, match=r"critic.md:\d: it is not UTF-8 text.* Save it as UTF-8"):
        load(FILE.encode("cp1252"))


@pytest.mark.parametrize(
    ("written", "description"),
    [
        ("Use it. Triggers on: 'a', 'b'.", "Use it. Triggers on: 'a', 'b'."),
        (">-\n  One\n  two: three", "One two: three"),
        ('"Says "hi" back"', 'Says "hi" back'),
        ("[beta] Reviews", "[beta] Reviews"),
        ("Examples: <example>\\nuser: hi\\n</example>", "Examples: <example> user: hi </example>"),
        ("Examples:\n<example>\nuser: a\nuser: b\n</example>", "Examples: <example> user: a user: b </example>"),
        ("Reviews.\ncategory: quality", "Reviews."),
        ("|\n\tTabbed", "Tabbed"),
    ],
)
def test_a_description_need_not_be_yaml(load, written, description):
    critic, _ = load(front(f"description: {written}\ntools: Glob"))
    assert (critic.description, tools(critic)) == (description, ["list_files"])


@pytest.mark.parametrize(
    ("written", "granted", "lacking"),
    [
        ("name: a", ALL, ""),
        ("tools: *", ALL, ""),
        ("tools: []", [], ""),
        ("tools: [Read, 'LS']", ["list_files", "read_file"], ""),
        ("tools:\n- Read\n- Bash(git diff:*, git log)", ["read_file"], "Bash(git diff:*, git log)"),
        ("tools: Read Glob mcp__db__*", ["list_files", "read_file"], "mcp__db__*"),
        ("tools: {read: true, grep: false}", ["read_file"], ""),
        ("allowed-tools: Glob", ["list_files"], ""),
        ("tools: Read(src/**), Write", [], "Read(src/**), Write. Set `tools` to choose its own, such as write_file"),
        ("disallowedTools: Read(.env), Write", ["list_files"], ""),
    ],
)
def test_only_tools_that_read_are_granted(load, written, granted, lacking):
    critic, warned = load(front(written))
    assert tools(critic) == granted and len(critic.tools) == bool(granted)
    assert lacking in warned and bool(warned) == bool(lacking)


@pytest.mark.parametrize(
    ("name", "model", "warning"),
    [("sonnet", None, '"sonnet"'), ("claude-x-1", None, "anthropic:claude-x-1"), ("ollama:qwen", "ollama:qwen", "")],
)
def test_a_provider_is_never_guessed(load, name, model, warning):
    critic, warned = load(front(f"model: {name}"))
    assert critic.model == model and warning in warned and bool(warned) == bool(warning)


def test_keywords_override_the_file_even_at_their_defaults(load):
    text = front("description: Old.\ntools: Read, Bash, AskUserQuestion\nmodel: opus\nmaxTurns: 4\nhooks: {Stop: x}")
    critic, warned = load(text)
    assert (critic.max_turns, critic.ask, len(warned.splitlines())) == (4, True, 3)
    assert (replace(critic, attempts=1).max_turns, tools(replace(critic, attempts=1))) == (4, ["read_file"])

    critic, warned = load(text, description="New.", tools=(), model="ollama:qwen", max_turns=20, instructions="")
    assert (critic.description, critic.tools, critic.max_turns, critic.instructions) == ("New.", (), 20, "")
    assert warned == 'worker "w": critic.md sets hooks, which can\'t be carried over and will have no effect.'
    assert tools(load(text, tools=[files(".")])[0]) == ALL


def test_with_no_front_matter_it_is_a_prompt_with_no_tools(load):
    critic, warned = load("Be harsh.\n\n---\ntools: Read\n---")
    assert critic.instructions.startswith("Be harsh.") and not critic.tools and "no front matter" in warned


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\nname: a\nBe harsh.", "has no end"),
        ("", "no description and no prompt"),
        (front("tools: Read\ntools: Glob"), '"tools" twice'),
        (front("maxTurns: many"), "maxTurns must be a whole number"),
        (bytes(range(256)) * 4, "not UTF-8"),
        ("x" * 1_000_001, "limit is 1 MB"),
        (front("\x1b[1mtools\x1b[0m: Glob"), "critic.md:2: there is a control character"),
    ],
    ids=range(7),
)
def test_a_bad_file(load, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load(text)


@pytest.mark.filterwarnings("ignore")
def test_published_files(data):
    workers = {path.stem: Worker("w", agent_file=path) for path in (data / "agent-files" / "agents").rglob("*.md")}
    assert len(workers) == 21
    for each in workers.values():
        assert len(each.description) > 80 and len(each.instructions) > 1000 and each.model is None
        assert each.description[0].isalpha() and each.description.endswith(".")
    assert workers["cohort-analysis"].description.endswith("'retention curve'.")
    assert (tools(workers["cohort-analysis"]), tools(workers["arm-cortex-expert"])) == (ALL, [])


def test_a_result_has_the_warnings_of_an_inner_teams_file_too(load):
    critic, warned = load(front("tools: Read, Bash"), model=ScriptedModel(["Fine."]))
    inner = Supervisor("inner", workers=[critic], plan=[{"id": "a", "worker": "w", "objective": "Judge"}])
    team = Supervisor("t", workers=[inner])
    result = team.run("Go", id="a", plan=[{"id": "b", "worker": "inner", "objective": "Judge"}])
    assert "Bash" in warned and result.warnings == team.resume("a").warnings == (warned,)


def test_check_and_a_run_show_the_warnings(tmp_path, monkeypatch):
    from tests.servers import ChatServer

    (tmp_path / "critic.md").write_text(front("tools: Read, Bash"))
    (tmp_path / "team.yaml").write_text("workers:\n  critic: {agent_file: critic.md}\n  lister: {command: ls}")
    (tmp_path / "plan.yaml").write_text("tasks: [{id: a, worker: critic, objective: Judge}]")
    warning = 'worker "critic": critic.md names tools that it is not given: Bash.'
    with ChatServer(lambda body: "Fine.") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("CHARGEHAND_MODEL", "openai:stand-in")
        for words in (["check", "team.yaml"], ["run", "team.yaml", "Go", "--plan", "plan.yaml"]):
            done = subprocess.run([*warm.command(), *words], cwd=tmp_path, capture_output=True, text=True)
            # A run tells it before anything is spent, and again in its report.
            assert (done.returncode, done.stderr.count(warning)) == (0, 1 + (words[0] == "run")), done.stderr
            assert ("lister (command)" if words[0] == "check" else "Fine.") in done.stdout
