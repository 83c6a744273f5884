"""Real worker processes for one of the teams beside this file."""

import pytest

from benchmarks.cluster.fleet import Fleet


@pytest.fixture
def fleet_of(postgres, temporal, tmp_path):
    (tmp_path / "notes").touch()
    return lambda team, model_url="": Fleet(f"tests.takeover.teams:{team}", postgres, temporal, tmp_path, model_url)
