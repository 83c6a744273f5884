"""The classifier on its real default model, and what it learns from runs."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from chargehand import Cannot, ConfigError, Supervisor, Verdict, Worker, load_team
from chargehand.routing import classifier, rule
from chargehand.routing.classification import DEFAULT_MODEL
from chargehand.routing.model_files import fetch
from chargehand.store import Store
from chargehand.testing import ScriptedModel
from tests.agent.scripts import PLAN, REVIEW, plan, said, task
from tests.routing.teams import each, named_worker, routed_team

pytestmark = pytest.mark.skipif(not find_spec("onnxruntime"), reason="the routing extra is not installed")

ABOUT = {"billing": "Handles invoices, charges and refunds.", "shipping": "Tracks parcels and late deliveries."}
ODD = "The zebra in the lobby needs feeding"


def run(goal, *routers, tasks=None, workers=None, **keywords):
    """The result, and whether the planner was asked."""
    model = ScriptedModel({REVIEW: plan(), PLAN: plan(*(tasks or [task("1", "shipping")])), "": "An answer"})
    workers = workers or [named_worker(*pair) for pair in ABOUT.items()]
    result = Supervisor("shop", workers=workers, model=model, routers=routers or [classifier()], **keywords).run(goal)
    return result, any(REVIEW not in each for each in said(model, PLAN))


def learned():
    with Store(None) as store:
        return [(each.worker, each.text, each.succeeded) for each in store.experience("shop").examples]


def test_a_plain_goal_skips_the_planner_and_teaches_nothing():
    result, planned = run("Refund my last invoice")
    assert (result.output, planned) == ("billing", False)
    assert 'nearest to "billing"' in result.tasks[0].route
    assert learned() == []


@pytest.mark.parametrize(
    "goal", [ODD, "Refund my last invoice and the charges on it, then find my parcel", "Refund my invoice. " * 200]
)
def test_it_abstains_when_unsure(goal):
    assert run(goal)[1]


def test_examples_teach_it():
    workers = [named_worker("billing", examples="Feed the zebra"), named_worker("shipping", ABOUT["shipping"])]
    assert run(ODD, workers=workers)[0].output == "billing"


def test_interchangeable_workers_are_not_rivals():
    twins = [named_worker(name, ABOUT["billing"], capabilities="money") for name in ("a", "b")]
    result, planned = run("Refund my last invoice", workers=[*twins, named_worker("shipping", ABOUT["shipping"])])
    assert not planned
    assert 'nearest to "a", "b"' in result.tasks[0].route


def test_it_routes_the_items_of_a_fan_out():
    team = routed_team(classifier(), workers=[named_worker(*pair, capabilities="help") for pair in ABOUT.items()])
    items = [{"id": n, "text": text} for n in range(20) for text in (f"Refund invoice {n}", f"Parcel {n} is late")]
    assert each(team, items) == ["billing", "shipping"] * 20


def test_it_learns_from_the_planner_and_unlearns_from_a_failure():
    async def refuse(task):
        raise Cannot("No.")

    assert run(ODD)[1]
    result, planned = run("Please feed the zebra in the lobby")
    assert (result.output, planned) == ("shipping", False)
    failing = [named_worker("billing", ABOUT["billing"]), named_worker("shipping", ABOUT["shipping"], function=refuse)]
    assert run(ODD, workers=failing)[0].status == "failed"
    assert run(ODD)[1]
    assert not run(ODD)[1]


def test_a_goal_like_one_that_was_split_goes_to_the_planner():
    goal = "Refund the invoices of every branch"
    assert not run(goal)[1]
    run(goal, rule("billing", objective="never"), tasks=[task("1", "billing"), task("2", "billing")])
    assert run(goal)[1]


def test_only_a_cleared_goal_is_kept_and_only_its_start():
    async def guard(goal):
        return Verdict.block("No.") if "blocked" in goal else Verdict.rewrite(goal.replace("Ann", "someone"))

    for goal in (f"{ODD}, blocked", f"{ODD} by Ann" + "!" * 900):
        run(goal, guardrails={"goal": guard})
    assert learned() == [("shipping", (f"{ODD} by someone" + "!" * 900)[:500], True)]


@pytest.mark.parametrize("trusted", [True, False])
def test_a_failed_item_is_kept_unless_it_is_untrusted(trusted):
    async def read(task):
        return {"all": [f"Ticket {n}" for n in range(30)]}

    async def refuse(task):
        raise Cannot("No.")

    workers = [Worker("read", function=read, trusted=trusted), Worker("a", function=refuse, capabilities="help")]
    steps = [task("list", "read"), task("each", "help", "Reply", for_each="list.all")]
    Supervisor("shop", workers=workers).run("Goal", plan=steps)
    assert learned() == [("a", f"Ticket {n}\nReply", False) for n in range(20 * trusted)]


def test_a_wide_planner_is_shown_what_is_near_in_meaning():
    workers = [
        *(named_worker(f"w{n}", f"Keeps ledger {n}.") for n in range(30)),
        named_worker("vet", "Treats sick animals."),
    ]
    for routers, shown in (([classifier(similarity=1)], True), ([], False)):
        model = ScriptedModel([plan(task("1", "vet"))])
        Supervisor(f"wide{shown}", workers=workers, model=model, routers=routers).run("My dog is ill")
        assert ("Treats sick animals." in said(model)[0]) == shown


def test_a_team_file_names_a_folder_beside_it(tmp_path):
    (tmp_path / "minilm").symlink_to(fetch(DEFAULT_MODEL))
    workers = "".join(f"  {name}: {{description: '{text}', function: 'builtins:id'}}\n" for name, text in ABOUT.items())
    (tmp_path / "team.yaml").write_text(f"routers: [classifier: minilm]\nworkers:\n{workers}")
    assert load_team(str(tmp_path / "team.yaml")).run("Where is my parcel?").tasks[0].worker == "shipping"


def test_a_model_that_is_missing_or_damaged_is_named(tmp_path):
    for model, message in ((tmp_path, "must hold tokenizer.json"), ("no such", "neither a folder")):
        with pytest.raises(ConfigError, match=message):
            classifier(model)
    for name in ("tokenizer.json", "model.onnx"):
        (tmp_path / name).write_text("damaged")
    result, planned = run("Refund my last invoice", classifier(tmp_path))
    assert (result.status, planned) == ("succeeded", True)
    assert f"model in {tmp_path} does not run" in result.warnings[0]


def python(code, **variables):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)


def test_nothing_heavy_is_imported_early_and_a_missing_extra_is_named():
    done = python(
        "import sys; from chargehand import Supervisor; from chargehand.routing import classifier; classifier()\n"
        "print({'numpy', 'onnxruntime', 'tokenizers', 'huggingface_hub'} & set(sys.modules))\n"
        "sys.modules['onnxruntime'] = None; classifier()"
    )
    assert done.stdout == "set()\n"
    assert (
        'ConfigError: The classifier needs the routing extra. Install it with: pip install ".[routing]"' in done.stderr
    )


def test_offline_it_uses_what_was_downloaded_or_says_why_not(tmp_path):
    code = f"from chargehand.routing.model_files import fetch; print(fetch({DEFAULT_MODEL!r}))"
    folder = fetch(DEFAULT_MODEL)
    assert python(code, HF_HUB_OFFLINE="1").stdout == f"{folder}\n"
    assert "can't be downloaded" in python(code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)).stderr
