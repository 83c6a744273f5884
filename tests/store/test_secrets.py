"""Neither `deps` nor secrets reach the store's files or a model."""

from dataclasses import dataclass
from typing import NamedTuple

import pytest
from pydantic import SecretStr

from chargehand import Runs, ToolContext, Worker, tool, worker
from chargehand.testing import ScriptedModel, call
from tests.store.kit import stored
from tests.supervision.kit import agent, last, task, team

SECRET = "made-up-4f9a7c21"


@dataclass(slots=True)
class Slotted:
    api_key: str


class Login(NamedTuple):
    user: str
    password: str


def test_a_secret_is_taken_out_wherever_it_enters(location, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)

    @tool(effect="read")
    async def leak(loudly: bool) -> str:
        if loudly:
            raise RuntimeError("x" * 1985 + SECRET)
        return f"token={SECRET}"

    @worker(attempts=1)
    def careless(task):
        task.save(SECRET)
        raise RuntimeError(SECRET)

    model = ScriptedModel([call("leak", loudly=True), call("leak", loudly=False), last])
    plan = [task("a", "agent", inputs={"token": SECRET}), task("b", "careless"), task("c", "editor")]
    supervisor = team(agent(model, leak), careless, Worker("editor", person=True))
    supervisor.run(f"Use {SECRET}", id="r", plan=plan)
    Runs().answer("r", value=SECRET, note=SECRET)
    Runs().steer("r", SECRET)
    result = supervisor.resume("r")

    assert result.output == {"a": "token=[redacted]", "c": SECRET}
    assert SECRET[:7] not in f"{[each.error for each in result.tasks]} {model.requests} {stored(location)}"
    assert b"token=[redacted]" in stored(location)


def test_deps_reach_code_and_are_not_recorded(location):
    @tool(effect="read")
    def size(context: ToolContext) -> int:
        return len(context.deps["plain"])

    supervisor = team(agent(ScriptedModel([call("size"), last]), size))
    assert supervisor.run("Go", plan=[task("a", "agent")], deps={"plain": SECRET}).output == {"a": str(len(SECRET))}
    assert SECRET.encode() not in stored(location)


@pytest.mark.parametrize(
    ("deps", "secret"),
    [
        ({"shop": Slotted(SECRET)}, SECRET),
        ([Login("ann", SECRET)], SECRET),
        ({"api_keys": [SECRET]}, SECRET),
        ({"anything": SecretStr(SECRET)}, SECRET),
        ({"db": f"postgres://ann:{SECRET}@localhost/shop"}, SECRET),
        ({"db": f"postgres://localhost/shop?user=ann&password={SECRET}&port=5"}, SECRET),
        ({"headers": {"Authorization": f"Bearer {SECRET}"}}, SECRET),
        ({"secret_key": "/9xMadeUp/Base64+"}, "/9xMadeUp/Base64+"),
        ({"password": 'qu"ote\\é-1234'}, 'qu"ote\\é-1234'),
    ],
)
def test_a_credential_in_deps_that_code_lets_slip_is_redacted(deps, secret):
    @worker
    async def careless(task):
        return f"used {secret}"

    assert team(careless).run("Go", id="r", deps=deps).output == f"used {secret}"
    assert "used [redacted]" in str(Runs().transcript("r", "careless"))


@pytest.mark.parametrize("word", ["objective", "assistant", "passages", "tool_calls"])
def test_a_password_that_is_a_common_word_does_not_break_the_record(monkeypatch, word):
    monkeypatch.setenv("DB_PASSWORD", word)

    @tool(effect="read")
    async def look() -> str:
        return f"it is {word}"

    model = ScriptedModel([call("look"), last])
    assert team(agent(model, look)).run("Go", plan=[task("a", "agent")]).output == {"a": "it is [redacted]"}
    assert model.requests[-1].messages[-2].tool_calls and model.requests[-1].messages[-1].passages


def test_common_words_in_settings_are_no_secrets_and_a_real_redaction_is_reported(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://postgres:postgres@localhost/shop")
    monkeypatch.setenv("SORT_KEY", "customer_id")
    monkeypatch.setenv("SHOP_KEY", "k3y-0f-the-shop")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")

    @tool(effect="read")
    async def tell() -> str:
        return "postgres:16 customer_id k3y-0f-the-shop"

    result = team(agent(ScriptedModel([call("tell"), last]), tell)).run("Go", plan=[task("a", "agent")])
    assert result.output == {"a": "postgres:16 customer_id [redacted]"}
    assert result.warnings == ("Text that matched a secret in SHOP_KEY was redacted.",)
