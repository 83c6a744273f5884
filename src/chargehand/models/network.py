"""What every HTTP client needs from the machine: its proxy, its certificates and enough sockets."""

import resource
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network
from ssl import SSLContext
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies

CONNECT_SECONDS = 20.0
# Below the five seconds after which uvicorn and llama.cpp hang up, since a call on a dead connection is lost.
KEEP_ALIVE_SECONDS = 4.0
# macOS can refuse more than the second, whatever its hard limit says.
_OPEN_FILES = (65_536, 10_240)
_FILES_KEPT_BACK = 256


@cache
def ssl_context() -> SSLContext:
    """One context for all clients, since loading the certificates takes 50 ms."""
    import httpx2

    return httpx2.create_ssl_context()


def raise_socket_limit() -> int:
    """Raises the process's soft limit on open files, and returns how many sockets then fit beside its other files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return _OPEN_FILES[0]
    for wanted in _OPEN_FILES:
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if wanted > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    return max(soft // 2, soft - _FILES_KEPT_BACK)


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for an address, by the rules that httpx has for the other routes."""
    target, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    if not proxy or any(_exempts(entry.strip().lower(), target) for entry in proxies.get("no", "").split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, target: SplitResult) -> bool:
    """Whether one entry of NO_PROXY covers the address."""
    scheme, _, place = entry.rpartition("://")
    host = target.hostname or ""
    if scheme not in ("", "all", target.scheme):
        return False
    with suppress(ValueError):
        return ip_address(host) in ip_network(place, strict=False)
    try:
        parts = urlsplit(f"//{place}")
        name, port = parts.hostname or "", parts.port
    except ValueError:
        return False
    if not name or port not in (None, target.port or (443 if target.scheme == "https" else 80)):
        return False
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return name in ("*", host) or (not scheme and host.endswith(f".{name}"))
