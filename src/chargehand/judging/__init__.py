"""Compares runs and workers, and scores a team on cases."""

from chargehand.judging.evaluation import evaluate
from chargehand.judging.report import Evaluation

__all__ = ["Evaluation", "evaluate"]
