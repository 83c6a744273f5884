"""A bad keyword in Python is refused where it is written."""

from functools import partial

import pytest

from chargehand import ConfigError, Supervisor, Worker, worker


def scale(task, by=1):
    """Scales."""
    return by


ONE = Worker("one")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Worker("a", tols=[]), 'Did you mean "tools"?'),
        (lambda: Worker("a/b"), "name must be"),
        (lambda: Worker("a", tools=scale), "must be a list"),
        (lambda: Worker("a", attempts=True), "whole number"),
        (lambda: Worker("a", budget={"token": 1}), 'Did you mean "tokens"?'),
        (lambda: Worker("a", search_first=True), "needs the `files` tools"),
        (lambda: Worker("a", person=True, timeout=5), "takes no timeout"),
        (lambda: worker(scale, instructions="off"), "takes no instructions"),
        (lambda: worker(lambda: 1), "must take one argument"),
        (lambda: worker("scale"), "takes a function"),
        (lambda: worker(timout=1), 'Did you mean "timeout"?'),
        (lambda: Supervisor("t", agents=[ONE]), 'Did you mean "workers"?'),
        (lambda: Supervisor("t", workers=[scale]), "@worker"),
        (lambda: Supervisor("t", workers=[ONE, ONE]), "two workers are named"),
        (lambda: Supervisor("t", workers=[Worker("a", fallback=["a"])]), "falls back on an unknown"),
        (lambda: Supervisor("t", workers=[ONE], strategy="one_for_al"), 'Did you mean "one_for_all"?'),
        (lambda: Supervisor("t", workers=[ONE], plan=3), "a plan, or the path"),
    ],
)
def test_a_bad_keyword(make, cause):
    with pytest.raises(ConfigError) as caught:
        make()
    assert cause in str(caught.value)


def test_a_partial_is_named_and_described_by_its_function():
    double = worker(partial(scale, by=2))
    assert (double.name, double.description, double(None)) == ("scale", "Scales.", 2)
