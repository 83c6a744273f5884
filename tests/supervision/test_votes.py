"""A team that puts its own task to every worker, and takes the majority."""

import pytest

from chargehand import ConfigError, Runs, Supervisor, Worker, load_team, worker
from chargehand.testing import ScriptedModel
from tests.guardrails.rails import giving
from tests.supervision.kit import agent, noting, task, team


def voters(*votes, **settings):
    return [giving(vote, f"v{number}", **settings) for number, vote in enumerate(votes)]


def test_every_model_gets_the_goal_and_the_dissent_is_kept():
    models = {name: ScriptedModel([said]) for name, said in {"a": "Paris", "b": "Lyon", "c": "paris."}.items()}
    supervisor = ScriptedModel([])
    whole_team = team(*(agent(model, name=name) for name, model in models.items()), vote=True, model=supervisor)
    result = whole_team.run("Name the capital")
    assert (result.status, result.output, supervisor.requests) == ("succeeded", "Paris", [])
    assert [each.answers for each in result.conflicts] == [{"a": "Paris", "c": "paris.", "b": "Lyon"}]
    assert all("Name the capital" in model.requests[0].messages[1].content for model in models.values())


def test_half_is_no_majority():
    result = team(*voters(1, 1, 2, 2), vote=True).run("Go")
    assert (result.error.kind, result.output, len(result.conflicts)) == ("no_majority", None, 1)
    assert "v0, v1 against v2, v3" in result.error.message


def test_a_voter_that_fails_counts_against_the_majority_and_can_be_retried():
    failing = ["note"]
    broken = noting([], failing=failing, attempts=1)
    assert team(*voters(1, 1), broken, vote=True).run("Go").status == "succeeded"
    whole_team = team(*voters("note"), broken, vote=True)
    assert "note broke" in whole_team.run("Go", id="a").error.message
    failing.clear()
    Runs().retry("a")
    assert whole_team.resume("a").output == "note"


def test_a_vote_on_a_field_ignores_the_others():
    votes = [{"safe": safe, "why": why} for safe, why in [(False, "a"), (True, "b"), (True, "c")]]
    assert team(*voters(*votes), vote="safe").run("Go").output == votes[1]


def test_voters_do_not_agree_by_all_lacking_the_field():
    assert team(*voters({"a": 1}, {"a": 2}), vote="safe").run("Go").status == "failed"
    with pytest.raises(ConfigError, match=r'no field "saef" to vote on. Did you mean "safe"'):
        team(*voters(1, 2), vote="saef", output={"safe": "boolean"}).run("Go")


def test_a_voting_team_works_nested_under_for_each():
    def judge(name, limit):
        async def over(task):
            return task.item > limit

        return worker(over, name=name)

    panel = Supervisor("panel", workers=[judge("a", 1), judge("b", 2), judge("c", 5)], vote=True)
    result = team(giving([0, 2, 3]), panel).run("Go", plan=[task("l", "give"), task("p", "panel", for_each="l")])
    assert result.output == {"p": [False, False, True]}
    assert [sorted(each.answers)[0] for each in result.conflicts] == ["p[1]/a", "p[2]/a"]


@pytest.mark.parametrize("vote", [False, "why"])
def test_a_team_with_no_model_votes_like_any_worker(vote):
    said = {"safe": True, "why": "a"}
    inner = Supervisor("inner", workers=voters(said, said) if vote else voters(said), vote=vote)
    others = voters({"safe": True, "why": "b"}, {"safe": False, "why": "a"})
    assert team(inner, *others, vote="safe").run("Go").output == said


def test_a_vote_resumes_without_asking_anyone_twice():
    ran = []
    whole_team = team(noting(ran), giving("no"), Worker("ann", person=True), vote=True)
    assert whole_team.run("Go", id="a").output is None
    Runs().answer("a", value="Note.")
    assert whole_team.resume("a").output == "note" and ran == ["note"]


def test_a_team_file_can_vote(tmp_path):
    (tmp_path / "ballots.py").write_text("async def cast(task): return {'safe': task.id != 'a', 'by': task.id}\n")
    workers = "".join(f"  {name}: {{function: 'ballots:cast'}}\n" for name in "abc")
    (tmp_path / "team.yaml").write_text(f"name: panel\nvote: safe\nworkers:\n{workers}")
    assert load_team(tmp_path / "team.yaml").run("Go").output == {"safe": True, "by": "b"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: team(*voters(1), vote=True), "two workers or more"),
        (lambda: team(*voters(1, 2), vote=True).run("Go", plan=[task("t", "v0")]), "takes no plan"),
        (lambda: team(giving(1, fallback=["v0"]), *voters(1), vote=True), "vote twice"),
    ],
)
def test_a_vote_that_would_not_be_one_is_refused(make, message):
    with pytest.raises(ConfigError, match=message):
        make()
