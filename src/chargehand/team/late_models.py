"""A worker process's models, which all its runs share."""

import asyncio
from contextlib import AsyncExitStack

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.messages import ModelError, ModelReply, ModelRequest
from chargehand.engines.remote.presence import process_name
from chargehand.models import Model, Progress, resolve
from chargehand.team.casting import Casting, Named


class LateModels:
    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._models: dict[str | int, Model] = {}

    def casting(self, override: Named, default: str | None) -> Casting:
        """For one run. Its default is the one that it recorded, whatever this process's is."""
        return _Sharing(self, override, default)

    def shared(self, named: str | Model) -> Model:
        """By what the team wrote, since two models of one name may be on different servers."""
        identity = named if isinstance(named, str) else id(named)
        if identity not in self._models:
            self._models[identity] = _Late(resolve(named), self._stack)
        return self._models[identity]


class _Sharing(Casting):
    def __init__(self, models: LateModels, override: Named, default: str | None) -> None:
        super().__init__(override)
        self.default, self._late = default, models

    def _key(self, named: str | Model) -> str:
        return super()._key(self._late.shared(named))


class _Late:
    """Opens a model at its first call, since a machine may have the key or the weights of only its own pool's."""

    def __init__(self, model: Model, stack: AsyncExitStack) -> None:
        self.name, self._model, self._stack = model.name, model, stack
        self._opening, self._opened = asyncio.Lock(), False

    @property
    def profile(self) -> ModelProfile:
        return self._model.profile

    async def open(self) -> None:
        async with self._opening:
            if not self._opened:
                await self._model.open()
                self._opened = True
                self._stack.push_async_callback(self._model.close)

    async def complete(self, request: ModelRequest, progress: Progress) -> ModelReply:
        try:
            await self.open()
        except ConfigError as error:
            raise ModelError("auth", f"On {process_name()}: {error}") from None
        return await self._model.complete(request, progress)

    async def close(self) -> None:
        """The process's stack closes it."""
