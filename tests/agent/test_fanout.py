import asyncio

import pytest

from chargehand import ConfigError, Supervisor, worker
from tests.agent.scripts import statuses, task


@worker
async def give(task):
    """Returns its inputs."""
    return task.inputs


@worker(attempts=1)
async def invert(task):
    """One over its item."""
    return 1 / task.item


@worker
async def gather(task):
    """Returns what it was handed."""
    return task.results


def run(*tasks, more=(), files=None, **keywords):
    return Supervisor("team", workers=[give, invert, gather, *more], **keywords).run("goal", plan=tasks, files=files)


def over(numbers):
    return task("src", "give", inputs={"numbers": numbers}), task("each", "invert", for_each="src.numbers")


def test_children_follow_their_parent_and_results_come_in_item_order():
    result = run(*over([1, 2, 4]), task("end", "gather", after=["each"]))
    assert list(statuses(result)) == ["src", "each", "each[0]", "each[1]", "each[2]", "end"]
    assert result.output == {"end": {"each": [1.0, 0.5, 0.25]}}


def test_an_empty_list_gives_an_empty_list():
    result = run(*over([]), task("again", "invert", for_each="each"))
    assert (result.status, result.output) == ("succeeded", {"again": []})


def test_a_failed_item_keeps_its_siblings_and_skips_only_what_needs_it():
    result = run(*over([1, 0, 4]), task("again", "invert", for_each="each"), task("end", "gather", after=["again"]))
    assert result.status == "partial"
    assert {id: status for id, status in statuses(result).items() if status != "succeeded"} == {
        "each": "failed",
        "each[1]": "failed",
        "again": "failed",
        "again[1]": "skipped",
        "end": "skipped",
    }
    assert next(each.output for each in result.tasks if each.id == "again") == [1.0, None, 4.0]


def test_item_follows_item_with_no_barrier():
    first_is_through = asyncio.Event()

    @worker(timeout=5, attempts=1)
    async def slow(task):
        """Holds the second item until the first has passed the next stage."""
        if task.item == 2:
            await first_is_through.wait()
        return task.item

    @worker
    async def after(task):
        """Lets it go."""
        first_is_through.set()
        return task.item * 10

    stages = task("one", "slow", for_each="src.numbers"), task("two", "after", for_each="one")
    assert run(over([1, 2])[0], *stages, more=[slow, after]).output == {"two": [10, 20]}


def test_a_field_of_a_fanned_out_task_joins_its_lists():
    @worker
    async def split(task):
        """Two numbers for one."""
        return {"parts": [task.item, task.item * 2]}

    stages = task("one", "split", for_each="src.numbers"), task("two", "invert", for_each="one.parts")
    assert run(over([1, 4])[0], *stages, more=[split]).output == {"two": [1.0, 0.5, 0.25, 0.125]}


def test_a_task_fans_out_over_the_files_in_its_scope(tmp_path):
    @worker
    def read(task):
        """Reads its file."""
        return [task.item, (task.folder / task.item).read_text()]

    (tmp_path / "docs" / "deep").mkdir(parents=True)
    for name in ("docs/b.md", "docs/deep/a.md", "docs/c.txt", "top.md"):
        (tmp_path / name).write_text(name.upper())
    result = run(task("each", "read", for_each="files", scope=["docs/**/*.md"]), more=[read], files=tmp_path)
    assert result.output == {"each": [["docs/b.md", "DOCS/B.MD"], ["docs/deep/a.md", "DOCS/DEEP/A.MD"]]}


@pytest.mark.parametrize(("numbers", "kind"), [("123", "for_each"), (None, "for_each"), ([1] * 9, "max_tasks")])
def test_what_cannot_be_fanned_out_fails_with_the_cause(numbers, kind):
    result = run(*over(numbers), max_tasks=10)
    assert (statuses(result), result.tasks[1].error.kind) == ({"src": "succeeded", "each": "failed"}, kind)


def test_a_scope_that_matches_no_file_gives_an_empty_list_and_a_warning(tmp_path):
    result = run(task("each", "give", for_each="files", scope=["nope/*.py"]), files=tmp_path)
    assert result.output == {"each": []}
    assert "found no files" in result.warnings[0]


def test_an_empty_scope_is_refused_as_ambiguous(tmp_path):
    with pytest.raises(ConfigError, match="empty scope"):
        run(task("each", "give", for_each="files", scope=[]), files=tmp_path)
