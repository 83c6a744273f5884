"""Rules, affinity, track records and functions, alone and in lists."""

import asyncio
import os
import re
from collections import Counter

import pytest

from chargehand import Cannot, ConfigError, Supervisor, Verdict, Worker
from chargehand.routing import affinity, least_loaded, rule, rules, track_record
from chargehand.testing import ScriptedModel
from tests.agent.scripts import PLAN, REVIEW, plan, said, task
from tests.routing.teams import each, named_worker, one, routed_team


@pytest.mark.parametrize(
    ("conditions", "meets", "misses"),
    [
        ({"objective": r"refund|invoice"}, {"objective": "A REFUND, please"}, {"objective": "A parcel"}),
        ({"objective": re.compile("VAT")}, {"objective": "Add VAT"}, {"objective": "A vat"}),
        ({"inputs": {"tier": ["gold", "silver"]}}, {"inputs": {"tier": "silver"}}, {"inputs": {"tier": "tin"}}),
        ({"inputs": {"who.vip": True}}, {"inputs": {"who": {"vip": True}}}, {"inputs": {"who": {"vip": 1}}}),
        ({"inputs": {"who": {"age": 3}}}, {"inputs": {"who": {"age": 3, "x": 1}}}, {"inputs": {"who": 3}}),
        ({"scope": "auth"}, {"scope": ["auth/*.py", "./auth/a.md"]}, {"scope": ["auth/a.py", "authors"]}),
        ({"scope": "**/*.sql"}, {"scope": ["db/a.sql"]}, {}),
        ({"objective": "x", "inputs": {"n": 1}}, {"objective": "x", "inputs": {"n": 1}}, {"objective": "x"}),
        ({"objective": r"(\w+ )+end"}, {"objective": "the very END"}, {"objective": "end"}),
        ({"objective": "end$"}, {"objective": "long " * 900 + "end"}, {"objective": "long " * 900}),
    ],
)
def test_a_rule_needs_all_its_conditions(conditions, meets, misses):
    team = routed_team(rule("b", **conditions), rule("c"))
    assert (one(team, **meets).output, one(team, **misses).output) == ("b", "c")


@pytest.mark.parametrize("pattern", ["(a+)+$", "(a|aa)*$", "a*" * 12 + "$", "a?" * 40 + "a" * 60 + "$"])
def test_a_pattern_that_backtracks_is_stopped(monkeypatch, pattern):
    monkeypatch.setattr(rules, "SEARCH_SECONDS", 0.2)
    routed = one(routed_team(rule("b", objective=pattern)), objective="a" * 60 + "!")
    assert (routed.status, routed.error.kind) == ("failed", "routing")
    assert "was stopped after searching the objective for 0.2 s" in routed.error.message


def test_the_first_rule_that_can_apply_wins():
    team = routed_team(rule("items"), rule("b", item={"lang": "fr"}), rule("c", item=[7, "x"]), rule("a"))
    assert each(team, [{"lang": "fr"}, {"lang": "de"}, 7, "x", None, ["fr"]]) == ["b", "a", "c", "c", "a", "a"]


def test_a_rule_on_scope_sees_each_file_of_a_fan_out(tmp_path):
    (folder := tmp_path / "files").mkdir()
    for name in ("a.md", "b.py"):
        (folder / name).write_text("text")
    team = routed_team(rule("b", scope="*.py"), rule("c"))
    assert one(team, for_each="files", run={"files": folder}).output == ["c", "b"]


def test_the_reason_names_the_fields_and_not_their_values():
    routed = one(
        routed_team(rule(["b", "c"], inputs={"card": "4242"}), affinity("inputs.card")), inputs={"card": "4242"}
    )
    assert routed.route == (
        f'The rule on inputs.card names "b", "c"; its inputs.card has an affinity for "{routed.output}".'
    )


def test_affinity_is_even_and_moves_only_the_keys_of_a_worker_that_goes():
    items = [{"id": number} for number in range(150)]
    three = each(routed_team(affinity("item.id")), items)
    two = each(routed_team(rule(["a", "b"]), affinity("item.id")), items)
    assert min(Counter(three)[name] for name in "abc") > 35
    assert all(before in ("c", after) for before, after in zip(three, two, strict=True))
    assert "".join(three[:12]) == "baaaccaccbcb", "a key must keep its worker from one release to the next"


async def refuse(task):
    raise Cannot("Not today.")


def test_a_preference_leaves_the_others_to_fall_back_on_and_a_rule_does_not():
    liked = one(routed_team(affinity("inputs.k")), inputs={"k": 1}).output
    workers = [
        named_worker(name, capabilities="help", **({"function": refuse} if name == liked else {})) for name in "abc"
    ]
    assert one(routed_team(affinity("inputs.k"), workers=workers), inputs={"k": 1}).output in set("abc") - {liked}
    assert one(routed_team(rule(liked), workers=workers)).status == "failed"


def test_load_outranks_only_the_preferences_after_it():
    def slow(name):
        async def answer(task):
            await asyncio.sleep(0.02)
            return name

        return Worker(name, function=answer, capabilities="help")

    def spread(*routers, item="same"):
        return set(each(routed_team(*routers, workers=list(map(slow, "abc"))), [item] * 6))

    [liked] = spread(affinity("item"), least_loaded())
    assert spread(least_loaded(), affinity("item")) == set("abc")
    assert each(routed_team(least_loaded(), affinity("item")), ["same"]) == [liked]
    assert spread(least_loaded(), rule("b")) == {"b"}
    assert spread(affinity("item.id"), item={}) == set("abc")


def practise(team, *names):
    team.run("Goal", plan=[task(f"{name}{n}", name) for name in names for n in range(5)])


def test_a_track_record_prefers_success_and_gives_a_newcomer_a_turn():
    workers = [
        named_worker("a", capabilities="help", function=refuse),
        *(named_worker(n, capabilities="help") for n in "bc"),
    ]
    team = routed_team(track_record(), affinity("item"), workers=workers)
    practise(team, "a", "b")
    assert set(each(team, range(20))) == {"b", "c"}
    first = one(team)
    assert first.attempts == 1
    assert "best record for success" in first.route


def test_a_track_record_can_go_by_latency_or_cost():
    async def terse(request):
        await asyncio.sleep(0.3)
        return "ok"

    def team(by):
        models = {"a": ScriptedModel(terse, name="slow"), "b": ScriptedModel(lambda _: "word " * 400, name="wordy")}
        return routed_team(
            track_record(by), workers=[Worker(n, model=m, capabilities="help") for n, m in models.items()]
        )

    practise(team("cost"), "a", "b")
    assert (one(team("cost")).worker, one(team("latency")).worker) == ("a", "b")


def test_a_blocking_function_routes_from_another_process():
    here = os.getpid()

    def pick(task, names):
        assert os.getpid() != here
        return None if task.item is None else names[task.item]

    assert each(routed_team(pick, rule("a")), [2, 1, None]) == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ("bb", 'The router "pick" chose an unknown "bb". Did you mean "b"?'),
        (3, "must return a name, a list of names or None, not int"),
        ([], 'Router "pick" allows no worker'),
        (KeyError("hunter2hunter2"), "The router \"pick\" failed: KeyError: '[redacted]'"),
    ],
)
def test_a_function_that_goes_wrong_fails_the_task(said, message):
    async def pick(task, names):
        if isinstance(said, Exception):
            raise said
        return said

    failed = one(routed_team(pick), run={"deps": {"api_token": "hunter2hunter2"}})
    assert (failed.status, failed.attempts) == ("failed", 0)
    assert message.lower() in failed.error.message.lower()


def shop(*routers, **keywords):
    model = ScriptedModel({REVIEW: plan(), PLAN: plan(task("1", "b")), "": {"total": 3}})
    workers = [Worker("a", "Does a."), named_worker("b", "Does b.")]
    return Supervisor("shop", workers=workers, model=model, routers=routers, **keywords), model


def test_a_goal_that_a_rule_places_skips_the_planner():
    team, model = shop(rule("a", objective="refund"), output={"total": "integer"})
    result = team.run("Refund order 7")
    assert (result.status, result.output) == ("succeeded", {"total": 3})
    [request] = said(model)
    assert "Refund order 7" in request
    assert PLAN not in request


def test_a_goal_that_no_filter_places_is_planned():
    async def broken(task, names):
        raise ValueError("no")

    for routers, warned in (([rule("a", objective="refund"), affinity("inputs.k")], False), ([broken], True)):
        team, model = shop(*routers)
        result = team.run("Track order 7", inputs={"k": 1})
        assert (result.output, len(said(model, PLAN))) == ("b", 1)
        assert any("ValueError: no" in each for each in result.warnings) == warned


def test_a_plan_guardrail_can_rewrite_a_routed_goal():
    async def redirect(tasks):
        return Verdict.rewrite([{**tasks[0], "worker": "b"}])

    team, _ = shop(rule("a"), guardrails={"plan": redirect})
    assert team.run("Anything").output == "b"


def test_a_nested_team_routes_each_item_with_no_model():
    inner = Supervisor(
        "inner",
        workers=[named_worker("fr"), named_worker("rest")],
        routers=[rule("fr", item="fr"), rule("rest")],
        capabilities="help",
    )
    assert each(routed_team(workers=[inner]), ["fr", "de"]) == ["fr", "rest"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: routed_team(rule("halp")), 'unknown worker or capability "halp". Did you mean "help"?'),
        (lambda: routed_team(least_loaded), "so call it"),
        (lambda: routed_team("a"), "must come from chargehand.routing"),
        (lambda: routed_team(lambda task: "a"), "must take two arguments"),
        (lambda: rule([]), '"to" must be the name'),
        (lambda: rule("a", objective="(x"), "not a regular expression"),
        (lambda: rule("a", inputs={"x": []}), "inputs.x must be"),
        (lambda: affinity("customer"), "inputs.NAME"),
        (lambda: track_record("latancy"), 'Did you mean "latency"?'),
    ],
)
def test_a_bad_router_is_refused(make, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        make()
