"""Stands in for an accounting system that has 500 invoices, and gives them one at a time."""

from chargehand import ToolError, tool


@tool(effect="read", trusted=True)
async def invoice_cents(number: int) -> int:
    """The amount of one invoice, in cents. Invoices 1, 2 and 3 are for 1037, 1148 and 1333 cents."""
    if not 1 <= number <= 500:
        raise ToolError("Invoices are numbered from 1 to 500.")
    return 1000 + 37 * number**2 % 9000
