"""The Chromium process that the sessions of one event loop share. It ends with the last of them.

It is controlled through a pipe, and exits when that closes, so it also dies with this process.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from playwright.async_api import Browser, Error, async_playwright

from chargehand.contracts.errors import ConfigError
from chargehand.tools.browser.proxy import RESOLVER_RULES, Proxy
from chargehand.tools.web.access import WebAccess

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
# Chromium reads only the last such list, so this one begins with what Playwright's has. The rest describe each form to
# Google, use multicast DNS, or start processes that a headless browser has no use for.
_DISABLED_FEATURES = [
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose",
    "HttpsUpgrades",
    "HttpsFirstBalancedModeAutoEnable",
    "LensOverlay",
    "MediaRouter",
    "PaintHolding",
    "SuppressFullscreenFromUnfocusedView",
    "ThirdPartyStoragePartitioning",
    "AvoidCorsURLLoaderRestartOnRedirect",
    "OptimizationHints",
    "NetworkTimeServiceQuerying",
    "AimEnabled",
    "PreconnectToSearch",
    "AutofillServerCommunication",
    "WebRtcHideLocalIpsWithMdns",
    "WebUIOmniboxPopup",
    "WebUIOmniboxAimPopup",
    "SpareRendererForSitePerProcess",
]
_ARGUMENTS = (
    # These close the ways out that no proxy sees: DNS, WebRTC's UDP and QUIC.
    f"--host-resolver-rules={RESOLVER_RULES}",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
    # Playwright sees nothing of a shared worker. Sites do without one, as they must on many phones.
    "--disable-blink-features=SharedWorker",
    "--disable-gpu",
)
_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "TZ", "LD_LIBRARY_PATH", "FONTCONFIG_PATH", "XDG_RUNTIME_DIR")
_NO_HOSTS = WebAccess((), (), 0, 0, (), ())
_Key = tuple[asyncio.AbstractEventLoop, str, bool]
_running: dict[_Key, "Chromium"] = {}


class Chromium:
    """Starts when it is first needed, and again if it has crashed."""

    def __init__(self, executable: str, sandbox: bool) -> None:
        self._executable, self._sandbox = executable, sandbox
        self._stack, self._lock = AsyncExitStack(), asyncio.Lock()
        self._browser: Browser | None = None
        self.users = 0
        self.listeners: list[Callable[[str, str], None]] = []
        """Each is told the method and URL of a changing request that no session could hold, and so was stopped."""

    async def browser(self) -> Browser:
        """Raises ConfigError if it does not start."""
        async with self._lock:
            if self._browser is None or not self._browser.is_connected():
                await self.close()
                self._browser = await self._start()
            return self._browser

    async def close(self) -> None:
        with suppress(Exception):  # Playwright raises a bare Exception once its driver is gone.
            await self._stack.aclose()

    async def _start(self) -> Browser:
        # The browser's own requests belong to no session, so they get a proxy that refuses everything.
        proxy = Proxy(_NO_HOSTS, (), lambda reason: None)
        self._stack.push_async_callback(proxy.close)
        playwright = await self._stack.enter_async_context(async_playwright())
        try:
            browser = await playwright.chromium.launch(
                executable_path=self._executable,
                args=_ARGUMENTS,
                proxy=await proxy.start(),
                env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
                # Chromium has no sandbox for root.
                chromium_sandbox=self._sandbox and os.geteuid() != 0,
                handle_sigint=False,
            )
        except Error as error:
            if "sandboxing failed" in error.message or "No usable sandbox" in error.message:
                raise ConfigError(
                    "Chromium can't start its sandbox here. Install it, as with `apt-get install chromium-sandbox`, "
                    "or give the browser `sandbox: false`."
                ) from None
            raise ConfigError(f"{self._executable} did not start: {error.message.splitlines()[0]}") from None
        self._stack.push_async_callback(browser.close)
        await self._stop_changing_requests(browser)
        return browser

    async def _stop_changing_requests(self, browser: Browser) -> None:
        """Keeps Chromium itself from ever sending a changing request, as from a closing page or after a redirect.

        This interception is nearer to the network than that of a session, which answers the requests that it holds.
        """
        devtools = await browser.new_browser_cdp_session()

        async def decide(event: dict[str, Any]) -> None:
            request, paused = event["request"], {"requestId": event["requestId"]}
            with suppress(Exception):  # The page or the browser has closed.
                if request["method"] in SAFE_METHODS:
                    await devtools.send("Fetch.continueRequest", paused)
                    return
                for listener in self.listeners:
                    listener(request["method"], request["url"])
                await devtools.send("Fetch.failRequest", {**paused, "errorReason": "Aborted"})

        devtools.on("Fetch.requestPaused", decide)
        await devtools.send("Fetch.enable")


@asynccontextmanager
async def shared_chromium(executable: str, sandbox: bool) -> AsyncIterator[Chromium]:
    key = (asyncio.get_running_loop(), executable, sandbox)
    chromium = _running.setdefault(key, Chromium(*key[1:]))
    chromium.users += 1
    try:
        yield chromium
    finally:
        chromium.users -= 1
        if not chromium.users:
            del _running[key]
            await chromium.close()
