"""The fixture `location` runs a test on each store, which `CHARGEHAND_STORE` then names."""

import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, isolated, tmp_path, monkeypatch):
    """A folder, or a URL."""
    where = tmp_path / "store" if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    monkeypatch.setenv("CHARGEHAND_STORE", str(where))
    return where


@pytest.fixture
def url(isolated, postgres_url, monkeypatch):
    monkeypatch.setenv("CHARGEHAND_STORE", postgres_url)
    return postgres_url
