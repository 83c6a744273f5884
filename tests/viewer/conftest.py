"""The fixture `viewer` serves the test's own store."""

import pytest

from tests.viewer.kit import viewing


@pytest.fixture
def viewer(isolated):
    with viewing() as viewer:
        yield viewer
