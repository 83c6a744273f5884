"""Plan files are read as they were typed, however they were saved, and a bad one is refused with its line."""

import json
from dataclasses import dataclass

import pytest
import yaml

from chargehand import Budget, ConfigError, Packet, Plan, Supervisor, worker
from chargehand.spec.data_file import read_data
from chargehand.spec.plan_file import dump_plan


@worker
async def echo(task):
    return task.inputs


TEAM = Supervisor("team", workers=[echo])
TASK = "- id: a\n  worker: echo\n  objective: Echo\n"
DATA = {"tasks": [{"id": "a", "worker": "echo", "objective": "Echo", "inputs": {"word": "café 😀\nb", "n": 1e-7}}]}
BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))


@pytest.fixture
def save(tmp_path):
    def save(content, name="plan.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plan.YML", f"---\n{yaml.safe_dump(DATA, allow_unicode=True)}---\n"),
        ("plan.JSON", json.dumps(DATA, indent="\t", ensure_ascii=False)),
        ("plan.yaml", json.dumps(DATA, indent="\t")),
        ("plan.json", f"```json\n{json.dumps(DATA)}\n```\n"),
    ],
)
def test_however_it_was_saved(save, name, text, encoding):
    assert read_data(save(text.replace("\n", "\r\n").encode(encoding), name)) == DATA


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_any_form_of_unicode_reads_the_same(save, encoding):
    assert read_data(save("tasks:\n- {objective: café}".encode(encoding))) == {"tasks": [{"objective": "café"}]}


def test_a_code_page_is_refused_with_the_fix(save):
    with pytest.raises(ConfigError, match=r"plan.yaml:1: it is not UTF-8 text \(line 2\)\. Save it as UTF-8"):
        read_data(save("tasks:\n- {objective: café}".encode("cp1252")))


@pytest.mark.parametrize("libyaml", [True, False])
def test_values_stay_as_typed(save, monkeypatch, libyaml):
    if not libyaml:
        monkeypatch.delattr(yaml, "CBaseLoader", raising=False)
    words = ["no", "on", "12:30", "007", "2024-01-02", "+44", "0x1F", "1_000", "1e999", "="]
    plan = "".join(f"- {{id: {each}, worker: echo, objective: x, inputs: {{v: {each} }}}}\n" for each in words)
    plan += "- {id: 1, worker: echo, objective: x, optional: yes, inputs: {1: [1, -2.5, 1e3, true, ~, !!str 2, '3']}}"
    expected = {each: {"v": each} for each in words} | {"1": {"1": [1, -2.5, 1000.0, True, None, "2", "3"]}}
    assert TEAM.run("Go", plan=save(plan)).output == expected


def test_anchors_and_merge_keys(save):
    plan = save("""
        x-base: &base {worker: echo, objective: Echo, inputs: {n: 1}}
        x-more: &more {inputs: {n: 2}}
        tasks: [{<<: *base, id: a}, {id: b, <<: [*more, *base]}, {inputs: {n: 3}, <<: *base, id: c}]
    """)
    assert TEAM.run("Go", plan=plan).output == {"a": {"n": 1}, "b": {"n": 2}, "c": {"n": 3}}


BAD = [
    ("plan.yaml", TASK + "  afer: [a]", 4, 'Did you mean "after"?'),
    ("plan.yaml", TASK + "  depends_on: [a]", 4, 'Did you mean "after"?'),
    ("plan.yaml", TASK + "  after: [a]", 4, "cycle: a -> a"),
    ("plan.yaml", TASK + "  after: [aa]", 4, 'Did you mean "a"?'),
    ("plan.yaml", TASK + "  after: [A]", 4, 'unknown task "A" in after. Did you mean "a"?'),
    ("plan.yaml", TASK + "  after:\xa0[]\n  scope: a", 4, "no-break"),
    ("plan.yaml", TASK + "  allowed_tools: [x]", 4, 'has no tool "x"'),
    ("plan.yaml", TASK + "  inputs: [x]", 4, "must be a mapping"),
    ("plan.yaml", TASK + TASK, 4, "this id is repeated"),
    ("plan.yaml", TASK + "- {id: 1.10, worker: echo, objective: x}", 4, "Put it in quotes"),
    ("plan.yaml", TASK + "  id: b", 4, 'the key "id" is repeated. It is also on line 1'),
    ("plan.yaml", "tasks:\n" + TASK + "- id: b", 5, '"worker" is missing'),
    ("plan.yaml", "\ntask:\n" + TASK, 2, 'Did you mean "tasks"'),
    ("plan.yaml", TASK + "\tafter: []", 4, "not tabs"),
    ("plan.yaml", TASK + "  done_criteria: Note: this", 4, "quote text"),
    ("plan.yaml", TASK + "  done_criteria: 'open\n\n", 4, "Close the quote"),
    ("plan.yaml", TASK + "  scope: [*.py]", 4, "quote text"),
    ("plan.yaml", TASK + "  inputs: {{name}}", 4, "a key must be text"),
    ("plan.yaml", TASK + "  inputs: *none", 4, "no anchor"),
    ("plan.yaml", TASK + "  inputs: &me {me: *me}", 4, "inside the value that it names"),
    ("plan.yaml", TASK + "  inputs: !!python/object/apply:os.getcwd []", 4, "tag !!python/object"),
    ("plan.yaml", TASK + "  inputs: !!python/name:os.getcwd ''", 4, "tag !!python/name"),
    ("plan.yaml", TASK + "  inputs: \x07", 4, "U+0007"),
    ("plan.yaml", TASK + "---\n" + TASK, 5, "a second document"),
    ("plan.yaml", TASK + "  inputs: " + "[" * 100_000, 4, "nested too deeply"),
    ("plan.yaml", "- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(99)), 64, "nested too deeply"),
    ("plan.yaml", BOMB, 6, "aliases expand"),
    ("plan.yaml", "# nothing\n", 1, "empty"),
    ("plan.yaml", bytes(range(256)) * 4, 1, "not UTF-8"),
    ("plan.json", "", 1, "empty"),
    ("plan.json", "[" * 100_000, 1, "nested too deeply"),
    ("plan.json", '[{"id": "a",\n"id": "b"}]', 2, "is repeated"),
    ("plan.json", '[{"id": "a",\n"objective": "x",\n"worker": "eco"}]', 3, 'Did you mean "echo"?'),
    ("plan.json", '[\n{"id": "a"},\n]', 2, "a comma comes before"),
    ("plan.json", "[\n// note\n]", 2, "comments"),
    ("plan.json", '[\n{"estimate": NaN}]', 2, "NaN is not a number"),
]


@pytest.mark.parametrize(("name", "content", "line", "cause"), BAD, ids=[each[-1] for each in BAD])
def test_a_bad_file(save, name, content, line, cause):
    path = save(content, name)
    with pytest.raises(ConfigError) as caught:
        TEAM.check(plan=path)
    assert str(caught.value).startswith(f"{path}:{line}: ")
    assert cause in str(caught.value)


def test_what_is_no_plan_file(save, tmp_path):
    with save("").open("wb") as file:
        file.truncate(10**9)
    for name, cause in (("plan.yaml", "limit is 32 MB"), ("plan.yml", 'Did you mean "plan.yaml"'), (".", "a folder")):
        with pytest.raises(ConfigError, match=cause):
            TEAM.check(plan=tmp_path / name)


def test_a_long_chain_that_shares_an_anchor(save):
    chain = "".join(f"- {{<<: *first, id: t{n + 1}, after: t{n}}}\n" for n in range(10_000))
    path = save(f"- &first {{id: t0, worker: echo, objective: x}}\n{chain}- {{<<: *first, id: z, after: t5000x}}")
    with pytest.raises(ConfigError, match=r'plan.yaml:10002: .* Did you mean "t5000"'):
        TEAM.check(plan=path)


def test_a_dumped_plan_reads_back(save):
    texts = ["no", "007", "1e3", "12:30", "null", "", " x ", "a\nb", "a \n\n", "a\r\nb", "\x85\u2028\x07", "#1: é😀"]
    inputs = {"texts": texts, "<<": {"1": [1e-7, 1e22, None, True]}}
    first = {"id": "1", "worker": "echo", "objective": "Two\nlines", "inputs": inputs, "allowed_tools": []}
    second = Packet(id="on", worker="echo", objective="x", scope=[], after=["1"], budget=Budget(usd=0.5))
    text = dump_plan(Plan([first, second]))
    expected = {"id": "on", "worker": "echo", "objective": "x", "after": ["1"], "budget": {"usd": 0.5}}
    assert read_data(save(text)) == yaml.safe_load(text) == {"tasks": [first, expected]}


def test_a_dumped_class_becomes_its_schema(save):
    @dataclass
    class Size:
        lines: int

    plan = Plan([Packet(id="a", worker="echo", objective="x", inputs={"lines": 2}, expected_output=Size)])
    assert TEAM.run("Go", plan=save(dump_plan(plan))).output == {"a": {"lines": 2}}
