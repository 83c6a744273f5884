"""The threads on which cluster workers and the server use the store.

They are separate from the event loop's default pool. Users' code can fill that pool, and needs it to stay free while
the store is unreachable.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_threads = ThreadPoolExecutor(8, "chargehand-remote")


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, partial(function, *args, **kwargs))
