"""Shares the tiny model with this folder's tests."""

from tests.tiny_model import tiny_model

__all__ = ["tiny_model"]
