"""A keyword's declaration gives its behaviour, and a bad keyword in Python is refused where it is written."""

from dataclasses import fields
from functools import partial

import pytest

from chargehand import ConfigError, Supervisor, Worker, worker
from chargehand.spec.compile import TeamCompiler
from chargehand.spec.fingerprint import team_fingerprint
from chargehand.spec.keywords import declared_keywords
from chargehand.spec.model_resolver import ModelResolver


def scale(task, by=1):
    """Scales."""
    return by


ONE = Worker("one")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Worker("a", tols=[]), 'Did you mean "tools"?'),
        (lambda: Worker("a", context="Full"), 'Did you mean "full"?'),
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


@pytest.mark.parametrize("definition", [Worker, Supervisor])
def test_every_keyword_is_declared(definition):
    assert list(declared_keywords(definition)) == [field.name for field in fields(definition) if field.init]


def test_a_compiled_worker_has_its_keywords_after_inheritance():
    inner = Supervisor("inner", workers=[Worker("a", rules="Own.", max_turns=4), Worker("b", cache=False)], pool="gpu")
    members = TeamCompiler(Supervisor("t", workers=[inner], rules="Outer.", cache=True), None, None).members
    found = [members["inner/a"].keywords[name] for name in ("rules", "max_turns", "pool", "cache", "on_untrusted")]
    assert found == [("Outer.", "Own."), 4, "gpu", True, "ask"]
    assert members["inner/b"].keywords["cache"] is False


def test_the_digests_that_runs_have_stored_stay_the_same():
    one = Worker("a", "Reads.", instructions="Be brief.", output={"n": "integer"})
    team = Supervisor("t", workers=[one], rules="No guesses.", planning="Plan little.", model="ollama:m")
    compiled, _ = TeamCompiler(team, None, None).compile_team(ModelResolver(None), None, here=False)
    assert team_fingerprint(compiled) == {
        "a": {
            "description": "bfb5b47d3c85",
            "instructions": "42ee66c67f29",
            "output": "725dab50fdcf",
            "evidence": "274014e11170",
            "rules": "96dfe203f040",
        },
        "": {"instructions": "25a9409f4f70", "evidence": "274014e11170", "rules": "96dfe203f040"},
    }
