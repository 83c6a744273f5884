"""Team files mean what the same keywords mean in Python, and a bad one is refused with its line."""

import json
from pathlib import Path
from textwrap import dedent

import pytest

from chargehand import Breaker, Budget, ConfigError, Price, Rate, load_team

JOBS = '''
from dataclasses import dataclass
from chargehand import worker

@dataclass
class Size:
    lines: int

def count(task):
    """Counts the lines
    of one file.

    Not part of the description."""
    return {"lines": 3}

@worker(timeout=5, attempts=1)
def echo(task):
    """Echoes."""
    return task.inputs

def refund(order: str) -> str:
    """Refunds an order."""
    return order

def charge(order: str) -> str:
    return order

NUMBER = 3
'''
TEAM = """\
name: review
model: openai:MODEL          # provider:model; with OPENAI_BASE_URL, any Chat Completions server
concurrency: 8               # tasks in flight
workers:
  security:
    description: Finds exploitable flaws in code.
    instructions: Ignore style.
    tools: [{files: src}, "jobs:refund"]
    output: {findings: array, severity: low|medium|high}    # shorthand, JSON Schema, or module:Class
    evidence: required       # or optional (checked where given; the default), or off
  count:
    function: jobs:count     # module:name, found beside the team file
    timeout: 30              # seconds, or 30s, 5m
    attempts: 3              # in all, the first included
"""
PLAN = """\
tasks:
  - id: auth
    worker: security
    objective: Review the sign-in code
    scope: [auth/*.py]
    constraints: [exploitable risks only]
    allowed_tools: [read_file, search_files]
    expected_output: {findings: array}
    done_criteria: Every finding names a file and a line
  - {id: size, worker: count, objective: Count lines, inputs: {path: auth/login.py}, estimate: 0.1}   # seconds
  - {id: recheck, worker: security, objective: Confirm this finding, after: [auth], for_each: auth.findings}
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)

    def load(text, name="team.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(dedent(text))
        return load_team(tmp_path / name)

    return load


def test_a_team_and_its_plan_load_and_the_folder_is_checked_later(load, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    (tmp_path / "plan.yaml").write_text(PLAN)
    team = load(TEAM)
    security, count = team.workers
    assert (team.name, team.model, security.evidence) == ("review", "openai:MODEL", "required")
    assert security.folder.root == tmp_path / "src"
    assert (count.description, count.timeout) == ("Counts the lines of one file.", 30)
    with pytest.raises(ConfigError, match="There is no folder"):
        team.check(plan=tmp_path / "plan.yaml")
    team.check(plan=tmp_path / "plan.yaml", files=tmp_path)


def test_the_name_defaults_to_the_stem(load):
    assert load(json.dumps({"workers": {"a": {}}}), "My team (2).JSON").name == "My-team-2"


def test_the_file_overrides_a_decorated_worker(load):
    [echo] = load("workers: {again: {function: jobs:echo, timeout: 2m}}").workers
    assert (echo.name, echo.description, echo.timeout, echo.attempts) == ("again", "Echoes.", 120, 1)


def test_limits_flags_and_tools(load, tmp_path):
    team = load("""
        x-shared: &shared {attempts: "2", backoff: 0s}
        model: {name: openai:x, price: {input: 1, output: 2}, context_tokens: 9000, rate: {calls: 5, per: 1m}}
        fallback_models: [openai:y]
        budget: {tokens: 1e3, seconds: 2m}
        intensity: {calls: 3.0, per: 5s}
        cite: yes
        approve_plan: no
        workers:
          no:
            <<: *shared
            evidence: off
            output: jobs:Size
            breaker: {failures: 2, cooldown: 1m, last_good: on}
            tools:
              - files
              - {function: jobs:charge, name: bill, effect: read, timeout: 5s, approval: yes, undo: jobs:refund,
                 fallback: jobs:refund, rate: {calls: 1}}
    """)
    [worker] = team.workers
    profile, bill = team.model.profile, worker.tools[1]
    assert (profile.price, profile.context_tokens, profile.rate) == (Price(1, 2), 9000, Rate(5, 60))
    assert (team.budget, team.intensity) == (Budget(tokens=1000, seconds=120), Rate(3, 5))
    assert (team.cite, team.approve_plan, team.fallback_models) == (True, False, ("openai:y",))
    assert (worker.name, worker.evidence, worker.attempts, worker.backoff) == ("no", "off", 2, 0)
    assert (worker.breaker, worker.output.__name__, worker.folder.root) == (Breaker(2, 60, True), "Size", tmp_path)
    assert (bill.name, bill.effect, bill.timeout, bill.approval, bill.rate) == ("bill", "read", 5, True, Rate(1))
    assert (bill.undo.__name__, bill.fallback.name, bill.fallback.effect) == ("refund", "refund", "read")


def test_nested_teams_and_their_plans_run(load, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/plan.json").write_text('[{"id": "n", "worker": "count", "objective": "Count"}]')
    load("{plan: plan.json, workers: {count: {function: ../jobs.py:count, thread: true}}}", "sub/other.yaml")
    team = load("""
        workers:
          other: {team: sub/other.yaml, concurrency: 2}
          inner:
            workers: {echo: {function: jobs:echo, thread: true}}
            plan: [{id: e, worker: echo, objective: Echo, inputs: {at: 12:30}}]
          finder: {team: research}
        plan:
          tasks:
            - {id: a, worker: other, objective: One}
            - {id: b, worker: inner, objective: Two}
    """)
    assert [(each.name, each.concurrency) for each in team.workers] == [("other", 2), ("inner", 8), ("finder", 8)]
    assert team.run("Go").output == {"a": {"n": {"lines": 3}}, "b": {"e": {"at": "12:30"}}}


def test_an_inline_plan_has_lines_too(load):
    team = load("workers: {count: {function: jobs:count}}\nplan:\n  - id: a\n    objective: x\n    worker: cont\n")
    with pytest.raises(ConfigError, match=r'team.yaml:5: task "a": unknown worker "cont". Did you mean "count"\?'):
        team.check()


def test_files_that_include_each_other(load, tmp_path):
    (tmp_path / "other.yaml").write_text("workers:\n  back:\n    team: team.yaml\n")
    with pytest.raises(ConfigError, match=r"other.yaml:3: .* itself: team.yaml -> other.yaml -> team.yaml"):
        load("workers: {a: {team: other.yaml}}")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("name: x\nworker: {}", 2, 'unknown key "worker". Did you mean "workers"?'),
        ("name: x", 1, '"workers" is missing'),
        ("- a", 1, "must be a mapping"),
        ("tasks: []", 1, "this is a plan"),
        ("name: x\nworkers: {}", 2, "at least one worker"),
        ("name: x\nworkers:\n  - name: a", 2, "workers must be a mapping"),
        ("workers:\n  a: {}\n  a: {}", 3, 'the key "a" is repeated'),
        ("workers:\n  a: {}\n  b/c: {}", 3, "name must be up to 64"),
        ("workers:\n  a: {}\n  b:", 3, "must be a mapping"),
        ("workers: {a: {}}\nconcurrency: 0", 2, "whole number"),
        ("workers: {a: {}}\nplan: none.yaml", 2, "no such file"),
        ("workers: {a: {}}\nmodel: opnai:x", 2, 'Did you mean "openai"?'),
        ("workers: {a: {}}\nmodel:\n  name: openai:x\n  price: {input: 1}", 4, '"output" is missing'),
        ("workers: {a: {}}\nbudget:\n  usd: 1\n  tokens: lots", 4, "whole number"),
        ("workers: {a: {}}\nintensity: 3", 2, "the keys calls, per"),
    ],
)
def test_a_bad_team(load, tmp_path, text, line, cause):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert str(caught.value).startswith(f"{tmp_path / 'team.yaml'}:{line}: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("timout: 3", 'Did you mean "timeout"?'),
        ("retries: 3", 'Did you mean "attempts"?'),
        ("timeout: soon", "must be a time"),
        ("ask: maybe", "true or false"),
        ("name: other", "named by its key"),
        ("evidence: requird", 'Did you mean "required"?'),
        ("effect: once", "is a model, so it takes no effect"),
        ("fallback: securty", 'Did you mean "security"?'),
        ("function:", "function is empty"),
        ("function: count", "not of the form module:name"),
        ("function: job:count", 'Did you mean "jobs"?'),
        ("function: jobs:cuont", 'Did you mean "count"?'),
        ("function: jobs:NUMBER", "must be a function"),
        ("output: {a: strng}", 'Did you mean "string"?'),
        ("output: jobs:count", "not a function"),
        ("tools: [fils]", "Write files"),
        ("tools: [{files: 3}]", "must be a path"),
        ("tools: [jobs:NUMBER]", "must be a function"),
        ("tools: [{function: jobs:refund, efect: read}]", 'Did you mean "effect"?'),
        ("tools: [{function: jobs:refund, effect: raed}]", 'Did you mean "read"?'),
        ("tools: [jobs:refund, jobs:refund]", "two tools are named"),
        ("team: reserch", 'Did you mean "research"?'),
        ("team: team.yaml", "can't include itself"),
    ],
)
def test_a_bad_worker(load, tmp_path, setting, cause):
    with pytest.raises(ConfigError) as caught:
        load(f"workers:\n  security: {{}}\n  b:\n    description: B\n    {setting}\n")
    assert str(caught.value).startswith(f"{tmp_path / 'team.yaml'}:5: ")
    assert str(caught.value).count("team.yaml:") == 1
    assert cause in str(caught.value)


def test_paths_do_not_depend_on_the_current_folder(load, tmp_path, monkeypatch):
    load("workers: {a: {tools: [{files: docs}]}}", "sub/team.yml")
    monkeypatch.chdir(tmp_path)
    assert load_team(Path("sub/team.yml")).workers[0].folder.root == tmp_path / "sub/docs"
