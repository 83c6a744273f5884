"""The tests of a file share an event loop, and so one Chromium."""

import os
import subprocess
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


@pytest_asyncio.fixture(loop_scope="module")
async def lax_chromium(chromium):
    """Has the shared Chromium accept any certificate."""
    async with shared_chromium(find_chromium(None), True) as shared:
        devtools = await (await shared.browser()).new_browser_cdp_session()
        await devtools.send("Security.setIgnoreCertificateErrors", {"ignore": True})
        yield
        await devtools.send("Security.setIgnoreCertificateErrors", {"ignore": False})


@pytest.fixture
def certificate(tmp_path):
    """A file with a key and a self-signed certificate."""
    path = tmp_path / "site.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout - -out -"
    command += " -addext subjectAltName=IP:127.0.0.1"
    path.write_bytes(subprocess.run(command.split(), capture_output=True, check=True).stdout)
    return path


@pytest.fixture
def serve(chromium):
    with ExitStack() as stack:
        yield lambda pages: stack.enter_context(serving(pages))
