"""Names that have moved to `model_resolver`."""

from chargehand.spec.model_resolver import ModelResolver, ModelSpec, NoModel

__all__ = ["ModelResolver", "ModelSpec", "NoModel"]
