"""Calls a function worker that has a set-up, processes of its own or batches, wherever it runs."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from chargehand.contracts.tooling import Serve
from chargehand.tools.callables import Function, name_of
from chargehand.tools.pool.failures import failure
from chargehand.tools.pool.inline import run_blocking
from chargehand.tools.pool.resident import Resident
from chargehand.tools.pool.terms import Terms

if TYPE_CHECKING:
    from chargehand.tools.pool.instances import Instances
    from chargehand.tools.pool.processes import Processes


class Station:
    def __init__(self, terms: Terms, call: Callable[..., Awaitable[Any]], pool: Callable[[], "Processes"]) -> None:
        self._thread, self._call = terms.thread, call
        self._function = _Portable(terms.function) if terms.batch and terms.pooled else terms.function
        self._resident: Resident | None = None
        self._instances: Instances | None = None
        self.blocking_code: list[Function] = [self._function] if terms.pooled else []
        if terms.pooled and terms.kept:
            from chargehand.tools.pool import instances  # Runs with no blocking code skip cloudpickle.

            self._instances = instances.Instances(pool(), self._function, terms)
            self.blocking_code += filter(None, [self._instances.prepare])
        elif terms.setup is not None:
            self._resident = Resident(terms.setup, terms)

    def start(self) -> None:
        """Returns at once. The warm instances are set up in the background."""
        if keeper := self._instances or self._resident:
            keeper.start()

    async def call(self, argument: Callable[[Any], Any], began: Callable[[], None], serve: Serve) -> Any:
        """Like `Runner.call`. `argument` makes the function's argument from what the set-up made, once that is there.

        Raises:
            SetupFailed: The function never ran.
        """
        if self._instances is not None:
            return await self._instances.call(argument, began, serve)
        prepared = await self._resident.prepared() if self._resident else None
        args = (argument(prepared),)
        return await self._call(self._function, args, {}, thread=self._thread, began=began, serve=serve)

    async def close(self) -> None:
        if keeper := self._instances or self._resident:
            await keeper.close()


class _Portable:
    """Turns the exceptions among a batch's outputs to text, since they may not survive leaving their process."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.__name__ = name_of(function)

    def __call__(self, tasks: Any) -> Any:
        outputs, error = run_blocking(partial(self._function, tasks))
        if error is not None:
            raise error
        if not isinstance(outputs, list | tuple):
            return outputs
        return [failure(each) if isinstance(each, BaseException) else each for each in outputs]
