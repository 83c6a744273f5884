"""Counts primes in ranges, and records which process counted each range."""

import math
import os
import socket

from chargehand import Task


def split(task: Task) -> list[list[int]]:
    """Splits the numbers below a limit into equal ranges."""
    below, parts = task.inputs["below"], task.inputs["parts"]
    return [[below * part // parts, below * (part + 1) // parts] for part in range(parts)]


def count(task: Task) -> dict[str, object]:
    """Counts the primes in one range."""
    numbers = range(max(2, task.item[0]), task.item[1])
    primes = sum(all(number % each for each in range(2, math.isqrt(number) + 1)) for number in numbers)
    return {"primes": primes, "by": f"{socket.gethostname()}:{os.getppid()}"}


def total(task: Task) -> dict[str, int]:
    """Adds up the counts."""
    counts = task.results["counts"]
    return {"primes": sum(each["primes"] for each in counts), "processes": len({each["by"] for each in counts})}
