"""These tests share an event loop, and so one Chromium."""

import os
from contextlib import ExitStack

import pytest
import pytest_asyncio

from chargehand import ConfigError
from chargehand.tools.browser.access import find_chromium
from chargehand.tools.browser.chromium import shared_chromium
from tests.browser.kit import serving


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def chromium():
    try:
        executable = find_chromium(None)
    except ConfigError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    async with shared_chromium(executable, True):
        yield


@pytest.fixture
def serve(chromium):
    with ExitStack() as stack:
        yield lambda pages: stack.enter_context(serving(pages))
