"""The embedded model: llama.cpp in a process of its own, with no key and no server to set up."""

from chargehand.models.local.model import LocalModel
from chargehand.models.local.source import DEFAULT_REPO, DOWNLOAD_GB, is_ready

__all__ = ["DEFAULT_REPO", "DOWNLOAD_GB", "LocalModel", "is_ready"]
