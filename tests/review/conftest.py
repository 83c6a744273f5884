import os

import pytest

from tests.review.kit import APP, Repo


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    repo = Repo(tmp_path / "repo")
    repo.write("app.py", APP)
    repo.git("init", "--initial-branch=main")
    repo.commit()
    return repo
