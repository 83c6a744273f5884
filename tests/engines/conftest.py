"""A small project, its store on PostgreSQL, and real `chargehand work` processes to serve it."""

import secrets
import shutil
from pathlib import Path

import pytest

from tests.engines.kit import Site


@pytest.fixture
def site(tmp_path, monkeypatch, temporal, postgres_url):
    folder = shutil.copytree(Path(__file__).parent / "project", tmp_path / "project")
    name = f"team-{secrets.token_hex(4)}"
    (folder / "team.yaml").write_text((folder / "team.yaml").read_text().replace("NAME", name))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each process would compile the library anew
    monkeypatch.setenv("MEETING", str(folder))
    monkeypatch.setenv("CHARGEHAND_STORE", postgres_url)
    monkeypatch.setenv("CHARGEHAND_ENGINE", temporal.url)
    site = Site(folder, name)
    yield site
    for process in site.processes:
        with process:
            process.kill()
    for said in folder.glob("said-*"):
        assert "Traceback" not in said.read_text()
