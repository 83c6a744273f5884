"""Functions that need something outside this process, such as a server, for as long as a run lasts."""

from collections.abc import Awaitable
from typing import Protocol


class Service(Protocol):
    def hold(self) -> None:
        """Starts it, and keeps it so."""

    async def ready(self) -> None:
        """Waits until it can take a call. Raises ToolError if it can't."""

    def release(self) -> Awaitable[None]:
        """Undoes one `hold`, even if it is not awaited. After the last, it waits until the service has stopped."""


class Served:
    service: Service
