"""The `python` tool computes, and can do nothing else."""

import sys

import pytest

from chargehand import ConfigError
from chargehand.testing import call
from chargehand.tools import python
from tests.agent.scripts import alone
from tests.tools.calling import told, use

pytest.importorskip("pydantic_monty")


def test_a_worker_gets_what_is_printed_and_the_last_expression():
    code = "import statistics\nprint('mean')\n{'it': statistics.mean([1, 2, 6])}"
    result, model = alone({"tools": [python()]}, [call("python", code=code), "3"])
    assert result.status == "succeeded"
    assert "mean\n{'it': 3}" in told(model)[0]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("print('before')\n1 / 0", "before\nTraceback"),
        ("def (", "SyntaxError"),
        ("import socket", "ModuleNotFoundError"),
        ("import subprocess", "ModuleNotFoundError"),
        ("import os\nos.getenv('HOME')", "not supported"),
        ("'a' * 10**9", "MemoryError"),
        ("print('x' * 2_000_000)", "MemoryError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("x = 1", "No output"),
        ("import time\ntime.sleep(9999)\nlen", "len"),
        ("class A: pass\nA()", "A"),
        ("10**5000", "ValueError"),
    ],
)
def test_the_model_is_told_how_its_code_ended(code, said):
    assert said in use(python(max_memory=20_000_000), code=code).text


def test_an_endless_loop_is_stopped():
    assert any(word in use(python(timeout=0.2), code="while True: pass").text for word in ("Timeout", "Stopped"))


def test_files_can_be_neither_read_nor_written(tmp_path):
    (tmp_path / "a").write_text("private")
    for code in (f"open('{tmp_path}/a').read()", f"open('{tmp_path}/a', 'w').write('x')"):
        assert "PermissionError" in use(python(), code=code).text
    assert (tmp_path / "a").read_text() == "private"


def test_long_output_keeps_both_ends():
    text = use(python(), small=True, code="for n in range(9999): print(n)").text
    assert len(text) < 1600
    assert (text[:4], text[-4:], "left out" in text) == ("0\n1\n", "9998", True)


def test_a_missing_extra_is_reported_before_any_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(ConfigError, match=r"needs the .sandbox. extra"):
        python()
