"""A shop that records each refund and restock in books.txt, so that you can see each side effect happen once."""

from pathlib import Path

from chargehand import Cannot, Task, ToolError, tool

PAID = {"A7": 1900, "B2": 4500}
STOCKED = {"kettle", "toaster"}


def record(entry: str) -> str:
    with Path(__file__).with_name("books.txt").open("a", encoding="utf-8") as books:
        print(entry, file=books)
    return entry


def charge_again(result: str, order: str, cents: int) -> None:
    record(f"Charged {cents} cents on {order} again")


@tool(effect="once", approval=True, scope={"order": "id"}, undo=charge_again)
def refund(order: str, cents: int) -> str:
    """Refunds some or all of what was paid for an order."""
    if not 0 < cents <= PAID.get(order, 0):
        raise ToolError(f"{PAID.get(order, 0)} cents were paid on {order}.")
    return record(f"Refunded {cents} cents on {order}")


def restock(task: Task) -> str:
    """Puts a returned item back on the shelf."""
    if task.inputs["item"] not in STOCKED:
        raise Cannot(f"The warehouse no longer stocks the {task.inputs['item']}.")
    return record(f"Restocked the {task.inputs['item']}")


def unstock(task: Task, output: str) -> None:
    record(f"Took the {task.inputs['item']} off the shelf")
