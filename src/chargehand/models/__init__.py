"""One narrow `Model` protocol, and the providers behind it."""

from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.messages import Message, ModelError, ModelReply, ModelRequest, ToolCall, Usage
from chargehand.models.protocol import Model, Progress
from chargehand.models.registry import resolve

__all__ = [
    "Message",
    "Model",
    "ModelError",
    "ModelProfile",
    "ModelReply",
    "ModelRequest",
    "Progress",
    "ToolCall",
    "Usage",
    "resolve",
]
