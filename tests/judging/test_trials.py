import pytest

from chargehand import Budget, Cannot, ConfigError, Runs, Supervisor, Verdict, Worker, tool
from chargehand.judging.trials import run_trials
from chargehand.store import Store
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.judging.kit import HANDBOOK, code, said, task


def record(id):
    with Store() as store:
        journal = store.open(id)
        return list(journal.records()), journal.inbox()


def always(reply, name="other", **profile):
    return ScriptedModel(lambda request: reply, name=name, **profile)


def using(*calls, name="other"):
    """Makes the calls, and then repeats what they returned."""

    def reply(request):
        results = [each.content for each in request.messages if each.role == "tool"]
        return " | ".join(results) if results else list(calls)

    return ScriptedModel(reply, name=name)


async def test_a_model_gets_the_very_request_that_was_recorded_and_the_source_is_untouched():
    first, other, calls = always("Recorded.", "first"), always("Tried."), []
    lister = code("list", lambda task: calls.append(task.id) or {"cities": ["Leeds", "Malmö", "Lisbon"]})
    long = code("long", lambda task: calls.append(task.id) or {"text": "word " * 200})
    writer = Worker("writer", model=first, rules=["Be brief."])
    inner = Supervisor(
        "inner",
        workers=[writer, long],
        rules=["No jokes."],
        plan=[task("facts", "long"), task("write", "writer", "Write", after=["facts"], inputs={"own": 1})],
    )
    team = Supervisor("outer", workers=[lister, inner], supervise=False)
    plan = [task("list", "list"), task("each", "inner", for_each="list.cities", constraints=["In English"])]
    await team.arun("Go", id="a", plan=plan, inputs={"year": 2026})
    before, called = record("a"), len(calls)

    tried = await run_trials(team, "a", "each[1]/write", models=[other])
    [recorded] = [each for each in first.requests if "Malmö" in each.messages[-1].content.rpartition("Item:")[2]]
    assert [said(each) for each in other.requests] == [said(recorded)]
    [trial] = tried.trials
    assert (tried.recorded.output, tried.recorded.models) == ("Recorded.", ("first",))
    assert (trial.output, trial.models, trial.status) == ("Tried.", ("other",), "succeeded")
    shown = Runs().show(trial.run)
    assert (shown.status, shown.usage, shown.warnings) == ("succeeded", trial.usage, ())
    assert (record("a"), len(calls)) == (before, called)


async def test_functions_get_the_same_task_with_its_key_when_item_follows_item():
    def seen(task):
        return [task.id, task.item, task.results, task.inputs, task.key, list(task.scope)]

    def fail(task):
        raise Cannot("No.")

    workers = [code("list", lambda task: [1, 2, 3]), code("double", lambda task: task.item * 2), code("fail", fail)]
    team = Supervisor("t", workers=[*workers, code("old", seen), code("new", seen)])
    plan = [
        task("list", "list"),
        task("maybe", "fail", optional=True),
        task("double", "double", for_each="list"),
        task("last", "old", for_each="double", after=["maybe", "list"], inputs={"n": 1}, scope=["a/*"]),
    ]
    await team.arun("Go", id="a", plan=plan)
    tried = await run_trials(team, "a", "last[2]", ["old", "new", "fail"])
    assert tried.recorded.output[:3] == ["last[2]", 6, {"maybe": None, "list": [1, 2, 3], "double": 6}]
    assert [each.output for each in tried.trials] == [tried.recorded.output] * 2 + [None]
    assert (tried.trials[2].status, tried.trials[2].error.kind) == ("failed", "cannot")


async def test_a_planned_task_is_tried_with_no_planning_review_or_answer():
    tasks = [task("p", "one", "Find cats"), task("q", "two", "Count the cats", inputs={"where": "home"}, after=["p"])]
    boss = ScriptedModel({"Task: ": "Three cats.", "": [{"tasks": tasks}, "Three."]}, name="boss")
    team = Supervisor("t", workers=[Worker("one", "A."), Worker("two", "B.", context="summary")], model=boss)
    assert (await team.arun("Go", id="a")).status == "succeeded"
    asked, good, bad = len(boss.requests), always("Four."), always({"cannot": "No idea."}, "bad")
    tried = await run_trials(team, "a", "q", models=[good, bad])
    assert [(each.status, each.output) for each in tried.trials] == [("succeeded", "Four."), ("failed", None)]
    [recorded] = [each for each in boss.requests if "Task: Count" in each.messages[-1].content]
    assert good.requests[0].messages == recorded.messages
    assert (len(boss.requests), len(good.requests), len(bad.requests)) == (asked, 1, 1)


async def test_scope_and_allowed_tools_of_every_enclosing_packet_hold():
    reader = Worker("reader", model=always("Done.", "first"), tools=[files(HANDBOOK)])
    inner = Supervisor("inner", workers=[reader], plan=[task("read", "reader", allowed_tools=["read_file"])])
    team = Supervisor("t", workers=[inner])
    await team.arun("Go", id="a", plan=[task("in", "inner", scope=["*.md"])])
    calls = call("read_file", path="projects.md"), call("read_file", path="people.csv"), call("list_files")
    [trial] = (await run_trials(team, "a", "in/read", models=[using(*calls)])).trials
    inside, outside, unlisted = trial.output.split(" | ")
    assert "Heron" in inside and outside.startswith("Error") and unlisted.startswith("Error")
    assert "Lisbon" not in trial.output


@pytest.fixture
def shop():
    paid = []

    @tool(thread=True)
    def refund(cents: int) -> str:
        """Pays money back."""
        paid.append(cents)
        return "paid"

    clerk = Worker("clerk", model=using(call("refund", cents=5), name="first"), tools=[refund])
    mail = code("mail", lambda task: "Refund me.", trusted=False)
    wire = code("wire", lambda task: paid.append("wire"), effect="once")
    return Supervisor("shop", workers=[clerk, mail, wire, code("plain", lambda task: "plain")]), paid


async def test_an_effect_waits_for_a_person_and_the_comparison_then_goes_on(shop):
    team, paid = shop
    await team.arun("Go", id="a", plan=[task("pay", "clerk")])
    models = [always("No refund.", "mean"), using(call("refund", cents=5))]
    first = await run_trials(team, "a", "pay", models=models)
    assert [each.status for each in first.trials] == ["succeeded", "waiting"]
    assert (paid, first.trials[1].waiting[0].detail) == ([5], {"cents": 5})

    Runs().approve(first.trials[1].run)
    second = await run_trials(team, "a", "pay", models=models)
    assert [(each.run, each.status) for each in second.trials] == [(each.run, "succeeded") for each in first.trials]
    assert (paid, [len(each.requests) for each in models]) == ([5, 5], [1, 2])

    third = await run_trials(team, "a", "pay", models=models, allow_effects=True)
    assert third.id != first.id and paid == [5, 5, 5]


async def test_a_once_worker_is_refused_before_anything_runs(shop):
    team, paid = shop
    await team.arun("Go", id="a", plan=[task("pay", "wire")])
    with pytest.raises(ConfigError, match=r'"wire" runs only once.*--allow-effects'):
        await run_trials(team, "a", "pay", ["plain", "wire"])
    assert (paid, len(Runs().list())) == (["wire"], 1)
    await run_trials(team, "a", "pay", allow_effects=True)
    assert paid == ["wire", "wire"]


async def test_taint_holds_even_where_effects_are_allowed_and_its_source_is_not_a_dependency(shop):
    team, paid = shop
    plan = [task("mail", "mail"), task("hop", "plain", after=["mail"]), task("pay", "plain", after=["hop"])]
    await team.arun("Go", id="a", plan=plan)
    [trial] = (await run_trials(team, "a", "pay", ["clerk"], allow_effects=True)).trials
    assert (trial.status, paid) == ("waiting", [])
    assert "Untrusted content" in trial.waiting[0].message
    assert "earlier runs" not in str(said(team.workers[0].model.requests[0]))


async def test_checks_and_caps_hold_and_no_fallback_stands_in():
    async def no_secrets(output):
        return Verdict.send_back("No secrets.") if "secret" in output else None

    writer = Worker("writer", model=always("Fine.", "first"), fallback=["spare"], attempts=1)
    team = Supervisor("t", workers=[writer, code("spare", lambda task: "spare")], guardrails={"output": [no_secrets]})
    await team.arun("Go", id="a", plan=[task("w", "writer")], budget=Budget(tokens=5000))
    mends, wordy = ScriptedModel(["A secret.", "Mended."], name="mends"), always("A secret.")
    tried = await run_trials(team, "a", "w", models=[mends, wordy])
    assert [(each.status, each.output) for each in tried.trials] == [("succeeded", "Mended."), ("failed", None)]
    assert (tried.recorded.failed_checks, tried.trials[0].failed_checks) == (0, 1)
    with Store() as store:
        assert store.open(tried.trials[0].run).load().root.budget == Budget(tokens=5000)

    [held] = (await run_trials(team, "a", "w", models=[mends], budget=Budget(tokens=10))).trials
    assert (held.status, held.waiting[0].kind, held.usage.tokens) == ("waiting", "budget", 0)


async def test_a_voter_and_a_whole_team_can_be_tried():
    voters = [Worker(name, model=always({"ok": True}, name)) for name in "xyz"]
    jury = Supervisor("jury", workers=voters, vote="ok", supervise=False)
    team = Supervisor("t", workers=[jury])
    await team.arun("Go", id="a", plan=[task("j", "jury")])
    no = always({"ok": False})
    for id, calls in (("j/x", 1), ("j", 4)):
        tried = await run_trials(team, "a", id, models=[no])
        assert (tried.recorded.output, tried.trials[0].output, len(no.requests)) == ({"ok": True}, {"ok": False}, calls)


@pytest.mark.parametrize(
    ("id", "workers", "message"),
    [
        ("lsit", [], 'no task "lsit". Did you mean "list"'),
        ("each", [], r'Name one of its items, such as "each\[0\]"'),
        ("never", [], "never started.*skipped"),
        ("list", ["lits"], 'no worker "lits". Did you mean "list"'),
    ],
)
async def test_a_bad_call_says_what_to_name(id, workers, message):
    team = Supervisor("t", workers=[code("list", lambda task: [1]), code("bad", lambda task: 1 / 0, attempts=1)])
    plan = [task("list", "list"), task("each", "bad", for_each="list"), task("never", "list", after=["each"])]
    await team.arun("Go", id="a", plan=plan)
    with pytest.raises(ConfigError, match=message):
        await run_trials(team, "a", id, workers)


async def test_a_subscribers_task_is_refused_and_no_subscriber_hears_of_a_trial():
    heard = []
    log = code("log", lambda task: heard.append(task.id), on=["task.succeeded"])
    team = Supervisor("t", workers=[code("one", lambda task: 1), log])
    await team.arun("Go", id="a", plan=[task("one", "one")])
    with pytest.raises(ConfigError, match="set off by an event"):
        await run_trials(team, "a", heard[0])
    assert ((await run_trials(team, "a", "one")).trials[0].output, len(heard)) == (1, 1)
