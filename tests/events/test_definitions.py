"""A bad `on` or `peers` is refused before anything runs, with its line in a team file."""

import pytest

from chargehand import ConfigError, Worker, load_team, worker
from tests.supervision.kit import noting, team

A, B = Worker("reader"), Worker("writer")


def ask_peer() -> None:
    """Has the name that is kept."""


@pytest.mark.parametrize(
    ("workers", "settings", "cause"),
    [
        ([A, Worker("s", on="task.suceeded")], {}, 'unknown event "task.suceeded". Did you mean "task.succeeded"?'),
        ([A, Worker("s", on="task.failed:reeder")], {}, 'unknown worker "reeder". Did you mean "reader"?'),
        ([A, Worker("s", on="run.failed:reader")], {}, "the whole run's"),
        ([Worker("s", on="task.failed")], {}, "all its workers only subscribe"),
        ([A, Worker("s", on="task.failed")], {"max_hops": 0}, "max_hops must be 1 or more"),
        ([A, Worker("s", on="task.failed")], {"vote": True}, "a vote needs two workers"),
        ([A, Worker("s", peers="s")], {}, "names itself as a peer"),
        ([A, Worker("s", peers="reader", person=True)], {}, "a person"),
        ([A, Worker("s", peers="reader", tools=[ask_peer])], {}, 'named "ask_peer"'),
        ([A, worker(len, peers="reader", effect="once")], {}, "`once` function"),
        ([A, worker(len, peers="reader", batch=2)], {}, "a batch"),
        ([A, B, Worker("s", peers="reader")], {"vote": True}, "voters"),
        ([A], {"max_requests": 0}, "max_requests must be a whole number"),
    ],
)
def test_a_bad_team(workers, settings, cause):
    with pytest.raises(ConfigError) as caught:
        team(*workers, **settings)
    assert cause in str(caught.value)


def test_a_subscriber_has_no_vote():
    async def aye(task):
        return {"vote": "aye"}

    voters = [worker(aye, name=name) for name in "ab"]
    result = team(*voters, noting([], on="task.succeeded"), vote="vote").run("Go")
    assert (result.output, [each.status for each in result.tasks]) == ({"vote": "aye"}, ["succeeded"] * 4)


def written(tmp_path, lines):
    (tmp_path / "team.yaml").write_text(f"workers:\n  reader: {{description: Reads.}}\n  second:\n{lines}\n")
    return load_team(tmp_path / "team.yaml")


@pytest.mark.parametrize("key", ["on", '"on"'])
def test_the_key_on_is_not_a_flag(tmp_path, key):
    assert written(tmp_path, f"    {key}: task.failed:reader").workers[1].on == ("task.failed:reader",)


@pytest.mark.parametrize(
    ("lines", "line", "cause"),
    [
        ("    on:\n      - task.failed\n      - task.done", 6, 'unknown event "task.done"'),
        ("    description: Asks.\n    peers: reeder", 5, 'unknown peer "reeder". Did you mean "reader"?'),
        ("    true: task.failed", 4, 'Did you mean "on"?'),
    ],
)
def test_a_fault_in_a_team_file_has_its_line(tmp_path, lines, line, cause):
    with pytest.raises(ConfigError) as caught:
        written(tmp_path, lines)
    assert f"team.yaml:{line}: " in str(caught.value)
    assert cause in str(caught.value)
