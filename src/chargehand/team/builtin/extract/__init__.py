"""The `extract` team, which turns each document in a folder into one checked row."""

from chargehand.team.builtin.extract.schema import read_row_schema
from chargehand.team.builtin.extract.team import extract, plan_for

__all__ = ["extract", "plan_for", "read_row_schema"]
