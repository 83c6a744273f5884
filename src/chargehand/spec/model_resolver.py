"""Chooses the model of each worker and supervisor, and gives each model its key in the policy."""

import os
from collections.abc import Sequence

from chargehand.contracts.errors import ConfigError
from chargehand.models import Model, resolve

ModelSpec = str | Model | None
Tiers = Sequence[str | Model]
"""A model, then those that take its place after a failed check. Empty where no model is named."""


class ModelResolver:
    """Collects the models of one run. A worker's own model comes first, then the run's, the team's and the default."""

    def __init__(self, override: ModelSpec, default: str | None = None) -> None:
        self.override = override
        self.default = default or os.environ.get("CHARGEHAND_MODEL", "").strip() or None
        self.models: dict[str, Model] = {}
        self._keys: dict[object, str] = {}

    def keys(self, first: ModelSpec, fallbacks: Sequence[str | Model]) -> tuple[str, ...]:
        """The keys of the first choice, or of the default model if there is none, and of its fallbacks."""
        return tuple(self._key(each) for each in (first or self._default_model(), *fallbacks))

    def upper(self, tiers: Tiers) -> tuple[str, ...]:
        """The keys of the tiers above the first."""
        return tuple(map(self._key, tiers[1:]))

    def _default_model(self) -> str:
        if self.default is None:
            from chargehand.models.local import is_ready

            if not is_ready():
                raise NoModel
            self.default = "local"
        return self.default

    def _key(self, named: str | Model) -> str:
        """Two model objects may share a name and differ in their limits, so a repeated name gets a number."""
        identity = named if isinstance(named, str) else id(named)
        if identity not in self._keys:
            model = resolve(named)
            namesakes = sum(each.name == model.name for each in self.models.values())
            self._keys[identity] = f"{model.name}#{namesakes + 1}" if namesakes else model.name
            self.models[self._keys[identity]] = model
        return self._keys[identity]


class NoModel(ConfigError):
    """A model is needed, none is named, and the embedded one has not been downloaded."""

    def __init__(self) -> None:
        from chargehand.models.local import DOWNLOAD_GB

        super().__init__(
            "No model is named. Choose one with --model, `model` in the team, or CHARGEHAND_MODEL:\n"
            f"  local            runs on this machine with no key, after a {DOWNLOAD_GB:g} GB download\n"
            "  ollama:MODEL     an Ollama server\n"
            "  openai:MODEL     needs OPENAI_API_KEY, or OPENAI_BASE_URL for any compatible server\n"
            "  anthropic:MODEL  needs ANTHROPIC_API_KEY; docs/guides/models.md lists the others"
        )
