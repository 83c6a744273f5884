"""What is read from a stored name agrees with what the state knows."""

import pytest

from chargehand.contracts import events as e
from chargehand.contracts import ids
from chargehand.contracts.limits import Budget
from chargehand.contracts.results import Waiting
from chargehand.core import invariants
from tests.core.bench import Bench, model, task, team
from tests.simulation.run import simulate


def test_the_id_of_each_simulated_task_says_what_its_fields_say(monkeypatch):
    seen = set()

    def check(state):
        for each in list(state.tasks.values())[1:]:
            lineage = list(state.self_and_ancestors(each))
            facts = (ids.is_item(each.id), ids.is_generated(each.id), ids.is_outside_plan(each.id))
            assert ids.parent_id(each.id) == each.parent
            assert facts[:2] == (each.index is not None, each.role != "work" or each.origin.link is not None)
            if each.role == "work":
                assert facts[2] == each.origin.background
                assert ids.is_inside_help(each.id) == any(above.helping for above in lineage)
            seen.add(facts)

    monkeypatch.setattr(invariants, "check", check)
    for seed in range(30):
        simulate(seed)
    assert all({facts[place] for facts in seen} == {False, True} for place in range(3))


def test_names_with_colons_survive_keys_and_slots():
    assert ids.parse_resource(ids.resource_key("model", "openai:gpt")) == ("model", "openai:gpt")
    assert ids.failed_task_of(ids.make_slot("failure", 2, "a/@legal:1")) == "a/@legal:1"
    assert ids.failed_task_of(slot := ids.make_slot("question", "Which: this?")) is None
    assert (ids.slot_kind(slot), ids.slot_detail(slot)) == ("question", "Which: this?")


def test_a_name_is_within_a_team_only_by_whole_parts():
    assert [ids.is_within(name, "a") for name in ("a", "a/b", "ab")] == [True, True, False]


@pytest.mark.parametrize(("cap", "value"), [("tokens", 10), ("usd", 0.0), ("calls", 1), ("seconds", 1.0)])
def test_a_wait_for_budget_names_its_cap(cap, value):
    bench = Bench(team(task("a"), task("b")), Budget(**{cap: value}), w=model())
    bench.brief("a")
    bench.brief("b")
    if cap == "calls":
        bench.send(e.ModelReplied("a", bench.call("a").call))
    bench.send(after=2.0 * (cap == "seconds"))
    assert [Waiting(each.kind, each.kind, each.message).cap for each in bench.state.reasons] == [cap]
    assert Waiting("r1", "approval", "Spend a budget of $5?").cap is None
