"""Limits the body of an httpx response that a library, and not our own code, goes on to read."""

from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2

from chargehand.contracts.http_limits import MOST_ERROR_BYTES


def limit_body(response: httpx2.Response, check_size: Callable[[int], None]) -> None:
    """Cuts an error's body short. For any other body, `check_size` is told the bytes so far, and raises to end it."""
    response.stream = _LimitedStream(response.stream, check_size if response.is_success else None)


class _LimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, check_size: Callable[[int], None] | None) -> None:
        self._stream, self._check_size = stream, check_size

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if self._check_size is None and size + len(chunk) > MOST_ERROR_BYTES:
                yield chunk[: MOST_ERROR_BYTES - size]
                return
            size += len(chunk)
            if self._check_size is not None:
                self._check_size(size)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
