"""Function workers. Each takes its task, and returns JSON data."""

from chargehand import Task


def count(task: Task) -> dict[str, int]:
    """Counts the words of `text` in the inputs."""
    return {"words": len(task.inputs["text"].split())}


def total(task: Task) -> dict[str, int]:
    """Adds up the counts of the tasks in `after`."""
    return {"words": sum(result["words"] for result in task.results.values())}
