"""Reading the cases of an evaluation from each format, and the errors for bad ones."""

import json

import pytest

from chargehand import ConfigError, Runs
from chargehand.judging import evaluate
from chargehand.judging.cases import read_cases
from tests.judging.kit import HANDBOOK, echo_team

CASES = [
    {"id": "a", "goal": "Where, in Malmö?", "expected": "Quay 1", "inputs": {"n": 1}},
    {"id": "b", "goal": "Two\nlines", "contains": ["x", "y"], "cites": True},
]
LINES = "\n".join(map(json.dumps, CASES))
YAML = """\
- {id: a, goal: "Where, in Malmö?", expected: Quay 1, inputs: {n: 1}}
- {id: b, goal: "Two\\nlines", contains: [x, y], cites: yes}
"""
TABLE = """\
id;goal;expected;inputs;contains;cites
a;"Where, in Malmö?";Quay 1;"{""n"": 1}";;
b;"Two
lines";;;"[""x"", ""y""]";TRUE
"""
FILES = {
    "lines.jsonl": LINES.encode(),
    "lines.ndjson": f"\n{LINES}\n\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "list.json": json.dumps(CASES, indent=2).encode(),
    "keyed.json": json.dumps({"cases": CASES}).encode("utf-8-sig"),
    "cases.yaml": YAML.encode(),
    "commas.csv": TABLE.replace(";", ",").encode(),
    "excel.CSV": f"{TABLE};;;;;\n".replace("goal;expected", " Question ;Answer").replace(";", ",").encode("utf-8-sig"),
    "tabs.tsv": TABLE.replace(";", "\t").replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_cases(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    read = read_cases(tmp_path / name)
    assert [(each.id, each.data["goal"], each.checks) for each in read] == [
        ("a", "Where, in Malmö?", {"contains": [["Quay 1"]]}),
        ("b", "Two\nlines", {"contains": [["x"], ["y"]], "cites": True}),
    ]
    assert [each.digest for each in read] == [each.digest for each in read_cases(CASES)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.jsonl", '{"goal": "a"}\n\n{"goal": "b",}', "c.jsonl:3: not valid JSON: a comma"),
        ("c.jsonl", '{"goal": "a"\n{"goal": "b"}', "c.jsonl:1: not valid JSON"),
        ("c.jsonl", '{"goal": "a"}\n{"goal": "b", "goal": "c"}', 'c.jsonl:2: the key "goal" is repeated'),
        ("c.jsonl", '// mine\n{"goal": "a"}', "c.jsonl:1: not valid JSON: it can't have comments"),
        ("c.jsonl", "", "c.jsonl:1: the file is empty"),
        ("c.json", "[]", "1 to 10,000 cases"),
        ("c.yaml", "- goal: a\n- goal: b\n  contain: x", 'c.yaml:2: unknown key "contain". Did you mean "contains"'),
        ("c.yaml", "- {id: 1, goal: a}\n- {id: 1, goal: b}", 'c.yaml:2: the id "1" is also that of'),
        ("c.yaml", "- expected: a", "needs a goal"),
        ("c.yaml", "- just text", "must be a mapping"),
        ("c.yaml", "- {goal: a, contains: []}", "would check nothing"),
        ("c.yaml", "- {goal: a, contains: ' '}", "contains takes some text"),
        ("c.yaml", "- {goal: a, regex: '('}", "not a regular expression"),
        ("c.yaml", "- {goal: a, status: succeded}", 'Did you mean "succeeded"'),
        ("c.yaml", "- {goal: a, fields: x}", "fields must be a mapping"),
        ("c.yaml", "- {goal: a, files: nowhere}", "files must be a folder"),
        ("c.csv", "goal;expected\na;b", "with ',' between them"),
        ("c.csv", "My cases\ngoal,expected\na,b", 'c.csv:1: there is no column named "goal"'),
        ("c.csv", "text,label\na,b", 'no column named "goal"'),
        ("c.csv", "goal,expected\nWho, then?,Marta", "c.csv:2: it has more cells than the header"),
        ("c.csv", 'goal,expected\na,b\n"open,c\nd,e', "c.csv:3: not valid CSV"),
        ("c.csv", "goal,inputs\na,{n: 1}", "c.csv:2: not valid JSON"),
    ],
)
def test_a_bad_file_names_its_line_and_runs_nothing(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError) as raised:
        evaluate(echo_team(), tmp_path / name)
    assert message in str(raised.value)
    assert not Runs().list()


@pytest.mark.parametrize("name", ["c.jsonl", "c.csv", "c.yaml"])
def test_a_file_in_a_code_page_is_refused(name, tmp_path):
    (tmp_path / name).write_bytes("goal: Malmö".encode("cp1252"))
    with pytest.raises(ConfigError, match="not UTF-8 text"):
        read_cases(tmp_path / name)


def test_a_case_keeps_its_digest_when_it_moves_and_a_repeat_gets_its_own():
    one, two = {"goal": "a", "expected": 1}, {"goal": "b"}
    first, second = read_cases([one, two]), read_cases([two, one, one, one | {"expected": 2}])
    assert [each.digest for each in second[:2]] == [first[1].digest, first[0].digest]
    assert len({each.digest for each in second}) == len({each.asked for each in second}) == 4


def test_the_example_cases_are_answered_in_the_files_that_they_name():
    for case in read_cases(HANDBOOK.with_name("handbook-cases.yaml")):
        assert any(str(case.data["expected"]) in (HANDBOOK / name).read_text() for name in case.checks["cites"])
