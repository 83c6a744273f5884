"""The updates that concern the whole run, and get a line of their own in either view."""

from chargehand.cli.text import one_line
from chargehand.contracts.results import Update

_LEADS = {"run.warning": "warning", "run.steered": "note", "provider.held": "holding", "breaker.moved": "breaker"}


def notice(update: Update) -> str | None:
    lead = _LEADS.get(update.kind)
    return lead and f"{lead}: {one_line(update.message, 500)}"
