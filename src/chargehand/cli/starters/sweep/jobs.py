"""Looks for the settings with which gradient descent gets furthest down Rosenbrock's valley."""

from itertools import product
from typing import Any

from chargehand import Task


def grid(task: Task) -> list[dict[str, float]]:
    """Lists every combination of the values in the inputs."""
    return [dict(zip(task.inputs, values, strict=True)) for values in product(*task.inputs.values())]


def trial(task: Task) -> dict[str, Any]:
    """Takes 1,000 steps with one setting. The loss is None if they diverge."""
    x, y, dx, dy = -1.0, 1.0, 0.0, 0.0
    for _ in range(1000):
        dx = task.item["momentum"] * dx - task.item["rate"] * (2 * (x - 1) - 400 * x * (y - x * x))
        dy = task.item["momentum"] * dy - task.item["rate"] * 200 * (y - x * x)
        x, y = x + dx, y + dy
        if abs(x) + abs(y) > 1e6:
            return {**task.item, "loss": None}
    return {**task.item, "loss": (1 - x) ** 2 + 100 * (y - x * x) ** 2}


def best(task: Task) -> Any:
    """Picks the trial with the lowest loss."""
    return min((each for each in task.results["trials"] if each["loss"] is not None), key=lambda each: each["loss"])
