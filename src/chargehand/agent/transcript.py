"""The former name of `chargehand.agent.messages`."""

from chargehand.agent.messages import read_result

__all__ = ["read_result"]
