"""Folders of skills as people have them, and what a model is shown of them."""

import pytest

from chargehand import ConfigError, Supervisor, Worker, load_team
from chargehand.testing import ScriptedModel, call
from tests.skills.kit import LOAD, Desk, put, skill


def read(root, text):
    [found] = Worker("w", skills=put(root / "pdf", {"SKILL.md": text})).skills
    return found


@pytest.mark.parametrize(
    "front",
    [
        "allowed-tools: Read Bash(git diff:*) Grep",
        "allowed-tools: Read, Bash(git diff:*), Grep  # no Write",
        "allowed_tools: [Read, Bash(git diff:*), Grep]",
        'allowedTools: ["Read", "Bash(git diff:*)", "Grep"]',
        'Allowed-Tools: "Read,Bash(git diff:*),Grep"',
        "allowed-tools:\n  - Read\n  - Bash(git diff:*) # not Write\n  - Grep",
        "allowed-tools:\n- Read\n- Bash(git diff: *)\n- Grep",
        "allowed-tools:\n\t- Read\n\t- Bash(git diff:*)\n\t- Grep",
        "name: pdf\nallowed tools: Read Bash(git diff:*) Grep",
        "allowed-tools: >\n  Read Bash(git diff:*)\n  Grep",
        "allowed-tools: {Read: true, 'Bash(git diff:*)': true, Write: false, Grep: true}",
        "metadata:\n  allowed-tools: Read Bash(git diff:*) Grep",
    ],
)
def test_spellings_of_allowed_tools(tmp_path, front):
    found = read(tmp_path, f"---\ndescription: Use when: a PDF is named\n{front}\n---\nBody".encode())
    assert (found.name, found.description) == ("pdf", "Use when: a PDF is named")
    assert found.allowed_tools == ("Read", "Bash(git diff:*)", "Grep")


def test_a_file_from_windows_and_one_with_no_front_matter(tmp_path):
    found = read(
        tmp_path, "---\r\nname: Café Menu\r\ndescription: |\r\n  Two\r\n  lines\r\n---\r\nBody".encode("utf-16")
    )
    assert (found.name, found.description, found.instructions) == ("Café Menu", "Two lines", "Body")
    found = read(tmp_path, b"# PDF\n\nFills in forms.\n\nStep one.")
    assert (found.description, found.allowed_tools) == ("Fills in forms.", None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\ndescription: d\nallowed-tools: Bash(git:*\n---\nBody", "never closed"),
        ("---\ndescription: d\nallowed-tools: Read\nBody", "has no end"),
        ("# Title\n---\ndescription: d\nallowed-tools: Read\n---\nBody", "must begin a line of the front matter"),
        ("---\ndescription: a: b\n  allowed-tools: Read\n---\nBody", "must begin a line of the front matter"),
        ("---\nname: n\nallowed-tools = Read\ndescription: d\n---\nBody", "must begin a line of the front matter"),
        ("", "no description and no instructions"),
    ],
)
def test_a_file_whose_limits_would_be_lost_is_refused(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=f"SKILL.md: .*{cause}"):
        read(tmp_path, text.encode())


def test_skills_are_found_at_any_depth_and_through_links(tmp_path):
    skill(tmp_path / "all/.claude", name="a", files={"examples/inner/SKILL.md": "Not a skill of its own."})
    skill(tmp_path / "all/node_modules", name="b")
    (tmp_path / "all/c").symlink_to(skill(tmp_path, name="c"))
    (tmp_path / "all/loop").symlink_to(tmp_path / "all")
    assert [each.name for each in Worker("w", skills=tmp_path / "all").skills] == ["a", "c"]

    other = skill(tmp_path / "all/second", name="a", body="Another.")
    with pytest.raises(ConfigError, match='also named "a"'):
        Worker("w", skills=tmp_path / "all")
    assert [each.instructions for each in Worker("w", skills=[other, tmp_path / "all/.claude"]).skills] == ["Another."]


def test_a_team_file_names_a_folder_beside_it(tmp_path):
    skill(tmp_path)
    (path := tmp_path / "team.yaml").write_text("workers:\n  clerk:\n    skills: skills/\n")
    assert load_team(path).workers[0].skills[0].name == "report"
    path.write_text("workers:\n  clerk:\n    skills: skils\n")
    with pytest.raises(ConfigError, match=r'team.yaml:3: .*no such folder. Did you mean "skills"'):
        load_team(path)


def test_an_agent_file_gets_the_skills_that_it_names(tmp_path):
    skill(tmp_path)
    skill(tmp_path, name="other")
    put(tmp_path, {"agents/clerk.md": "---\ndescription: d\nskills: report\n---\nWork."})
    assert [each.name for each in Worker("w", agent_file=tmp_path / "agents/clerk.md").skills] == ["report"]


def test_descriptions_come_first_and_the_rest_on_demand(tmp_path):
    files = {"references/Rates.md": "The rate is 7%.", "assets/page.html": "<p>{{total}}</p>", ".env": "KEY=1"}
    folder = skill(tmp_path, body="Count twice. See ${CLAUDE_SKILL_DIR}/references/Rates.md.", files=files)
    (tmp_path / "private.txt").write_text("private words")
    (folder / "link.txt").symlink_to(tmp_path / "private.txt")
    paths = ("/skills/report/references/Rates.md", "references/rates.md", "assets/page.html")
    paths += (".env", "link.txt", "../../private.txt")
    reads = [call("read_skill_file", skill="report", path=each) for each in paths]
    desk = Desk(tmp_path, [reads[0], call("load_skill", name="reprot"), LOAD, reads])
    early, unknown, loaded, rate, again, page, *refused = desk.run()
    first = "".join(each.content for each in desk.model.requests[0].messages)
    assert "report: Writes the report of the month." in first and "Count twice" not in first
    assert "Call load_skill first" in early and 'Did you mean "report"' in unknown
    assert "See /skills/report/references/Rates.md." in loaded and "assets/page.html" in loaded and "7%" not in loaded
    assert "The rate is 7%." in rate and "The rate is 7%." in again and "<p>{{total}}</p>" in page
    assert all(each.startswith("Error") for each in refused) and len(refused) == 3
    assert [each.name for each in desk.model.requests[0].tools] == ["load_skill", "read_skill_file"]


def test_a_reference_can_be_cited(tmp_path):
    skill(tmp_path, files={"rates.md": "Rates\n\nThe rate is 7%."})
    answer = {"answer": "7%", "evidence": [{"quote": "The rate is 7%."}]}
    desk = Desk(tmp_path, [LOAD, call("read_skill_file", skill="report", path="rates.md"), answer], evidence="required")
    desk.run()
    assert [each.label for each in desk.result.citations] == ["report/rates.md:3"]


@pytest.mark.parametrize(("goal", "offered"), [("Please report", False), ("Run /report now", True)])
def test_a_skill_for_people_to_invoke_needs_a_goal_that_names_it(tmp_path, goal, offered):
    skill(tmp_path, "disable-model-invocation: true")
    desk = Desk(tmp_path, [LOAD])
    assert ("Count twice." in desk.run(goal)[0]) == offered
    assert ("of the month" in desk.model.requests[0].messages[0].content) == offered


def test_of_very_many_skills_the_best_matches_are_described(tmp_path):
    for number in range(60):
        skill(tmp_path, f"when_to_use: {'Filler. ' * 100}", name=f"kind{number}")
    skill(tmp_path, "when_to_use: For zebras.", name="zoo")
    desk = Desk(tmp_path, [])
    desk.run(objective="Count the zebras")
    system = desk.model.requests[0].messages[0].content
    assert "For zebras." in system and "kind59" in system and len(system) < 26_000


def test_the_planner_is_told_the_names(tmp_path):
    model = ScriptedModel([{"tasks": [{"id": "a", "worker": "clerk", "objective": "Do it"}]}])
    workers = [Worker("clerk", skills=skill(tmp_path)), Worker("other")]
    Supervisor("desk", workers=workers, model=model).draft("Go")
    assert "(skills: report)" in "".join(each.content for each in model.requests[0].messages)
