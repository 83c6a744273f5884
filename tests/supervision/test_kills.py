"""A few real `kill -9`s, with all the checks of the benchmark that makes hundreds."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "kills.py"


@pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")
def test_a_supervisor_killed_at_random_moments_resumes_to_the_same_output_and_repeats_nothing():
    ended = subprocess.run([sys.executable, BENCHMARK, "--kills", "3"], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert "kills: 3\n" in ended.stdout
