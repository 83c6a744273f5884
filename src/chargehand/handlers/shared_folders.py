"""Scratch folders that take time to fill, and that calls therefore share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from chargehand.workspace.scratch import ScratchFolder, sweep

T = TypeVar("T")

MAX_UNUSED = 4
"""How many folders are kept while no call uses them."""


@dataclass
class _Shared:
    folder: ScratchFolder
    content: "asyncio.Task[Any]"
    users: int = 0


class SharedFolders:
    """Fills a folder once for each key, and deletes those that have gone unused the longest."""

    def __init__(self, cache: Path) -> None:
        self._cache, self._folders = cache, dict[Hashable, _Shared]()

    @asynccontextmanager
    async def use(self, key: Hashable, fill: Callable[[Path], Coroutine[Any, Any, T]]) -> AsyncIterator[T]:
        """What `fill` returned for the key's folder. After an error, the next call fills a new folder."""
        if key not in self._folders:
            await asyncio.to_thread(sweep, self._cache)
        if (shared := self._folders.pop(key, None)) is None:
            shared = _Shared(folder := ScratchFolder(self._cache), asyncio.create_task(fill(folder.path)))
        self._folders[key] = shared
        shared.users += 1
        try:
            yield await asyncio.shield(shared.content)
        finally:
            shared.users -= 1
            unused = [name for name, each in self._folders.items() if not each.users and each.content.done()]
            failed = [name for name in unused if self._folders[name].content.exception()]
            await self._remove([*{*failed, *unused[:-MAX_UNUSED]}])

    async def close(self) -> None:
        await self._remove(list(self._folders))

    async def _remove(self, keys: list[Hashable]) -> None:
        if removed := [self._folders.pop(key) for key in keys]:
            await asyncio.shield(asyncio.gather(*map(_delete, removed)))


async def _delete(shared: _Shared) -> None:
    shared.content.cancel()
    await asyncio.gather(shared.content, return_exceptions=True)
    await asyncio.to_thread(shared.folder.remove)
