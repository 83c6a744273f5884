import pytest

from chargehand import Supervisor, Worker
from chargehand.cli.live.editors import LineEditor
from chargehand.cli.live.progress import RunProgress
from chargehand.cli.live.tree import draw
from chargehand.contracts.messages import ModelError
from chargehand.contracts.results import Update
from chargehand.testing import ScriptedModel
from chargehand.text.terminal import width


def progress_of(*updates):
    progress = RunProgress()
    for kind, task, message in [("run.started", None, "crew"), *updates]:
        progress.apply(Update(kind, 1.0, "a", task, "w", message))
    return progress


@pytest.fixture(scope="module")
def crowded():
    items = [f"team/each[{n}]" for n in range(100_000)]
    return progress_of(
        ("task.added", "first", "日本語 " * 50),
        *(("task.started", id, "") for id in ("team", "team/each")),
        *(("task.added", id, "") for id in items),
        *(("task.succeeded", id, "") for id in items[:70_000]),
        ("task.failed", items[70_000], "broke"),
        ("task.started", items[70_001], ""),
    )


def test_a_large_fan_out_shows_what_runs_and_what_failed(crowded):
    assert [" ".join(line.split()) for line in draw(crowded, 4.0, 100, 24)[2:]] == [
        "team running w 3s 0 of 1 done",
        "each running w 3s 70,001 of 100,000 done, 1 failed",
        "each[70001] running w 3s",
        "each[70000] failed w broke",
        "and 99,998 more",
    ]


@pytest.mark.parametrize(("columns", "rows"), [(100, 24), (40, 5), (20, 3), (5, 1)])
def test_the_tree_fits_the_screen(crowded, columns, rows):
    lines = draw(crowded, 4.0, columns, rows)
    assert 0 < len(lines) <= rows
    assert max(map(width, lines)) <= columns


def test_a_reset_task_loses_its_children():
    progress = progress_of(("task.failed", "each[0]", ""), ("task.failed", "each", ""), ("task.reset", "each", ""))
    assert [line.split() for line in draw(progress, 2.0, 80, 24)[1:]] == [["each", "pending", "w"]]


def test_the_board_agrees_with_the_result_on_lost_calls_and_after_resuming():
    model = ScriptedModel([ModelError("timeout", "silent", billed=True), "Done."])
    team = Supervisor("t", workers=[Worker("m", "Writes.", model=model, backoff=0), Worker("p", "Signs.", person=True)])
    first, second = RunProgress(), RunProgress()
    team.run("Go", id="a", plan=[{"id": id, "worker": id, "objective": "Do it"} for id in "mp"], watch=first.apply)
    result = team.resume("a", watch=second.apply)
    assert result.usage.output_tokens > 1000
    for progress in (first, second):
        assert progress.root.usage == progress.nodes["m"].usage == result.usage
        assert [progress.nodes[task.id].status for task in result.tasks] == ["succeeded", "waiting"]
        assert tuple(progress.requests.values()) == result.waiting


def test_a_line_is_edited_at_its_cursor_and_scrolls_to_keep_it_in_view():
    line = LineEditor("x" * 50 + " one two")
    assert line.feed("\x17three\x1b[D\x1b[D\x7f\x1b[A") is None
    assert line.shown("> ", 14) == ("> xxxx one the", 13)
    assert line.feed("\x01>\x05<\rignored") == f">{'x' * 50} one thee<"
