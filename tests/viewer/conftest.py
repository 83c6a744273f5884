"""The fixture `viewer` serves the test's own store, and `page` is a tab of the one Chromium that the tests share."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.viewer.kit import PATIENCE, viewing

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
ONE_RENDERER = "--process-per-site --disable-site-isolation-trials --renderer-process-limit=1"
"""Each test opens a new origin, for which Chromium would otherwise start a process."""


@pytest.fixture(autouse=True)
def cached_bytecode(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each process would compile the library anew


@pytest.fixture
def viewer(isolated):
    with viewing() as viewer:
        yield viewer


@pytest.fixture(scope="package")
def tab():
    """A window for each test would cost too much.

    Playwright holds the thread's event loop while it is open, so no test in this folder can be async.
    """
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        flags = [*QUIET.split(), *ONE_RENDERER.split(), "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        tab = browser.new_page(reduced_motion="reduce", permissions=["clipboard-read", "clipboard-write"])
        tab.set_default_timeout(PATIENCE * 1000)
        yield tab


@pytest.fixture(scope="package")
def devtools(tab):
    return tab.context.new_cdp_session(tab)


@pytest.fixture
def page(tab, devtools, viewer):
    """It fails the test if a script raises, if the page breaks its own policy, or if it asks for anything else."""
    asked, errors = [], []
    listeners = {
        "request": lambda request: asked.append(request.url),
        "pageerror": lambda error: errors.append(error.stack),
        "console": lambda said: "Content Security Policy" in said.text and errors.append(said.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 720})
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    tab.goto("about:blank")
    # A later test's viewer may get the same port.
    devtools.send("Storage.clearDataForOrigin", {"origin": viewer.origin, "storageTypes": "local_storage"})
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    own = rf"{viewer.origin}/(|icon\.svg|[\w/.-]+\.(js|css)|api/.*)|file://.*/report\.html|(blob|data):.*"
    assert errors == [] and [url for url in asked if not re.fullmatch(own, url)] == []
