"""An MCP server with 300 tools: ten actions on each of thirty kinds of record. A call returns its own arguments.

It needs no SDK. Each call is noted in the file that its first argument names, if it has one.
"""

import json
import sys

RECORDS = """invoice customer order shipment refund coupon product warehouse supplier contract employee payslip ticket
article campaign lead meeting project milestone timesheet expense budget asset licence vehicle booking survey webhook
dashboard subscription""".split()  # noqa: SIM905
ID = {"id": {"type": "string", "description": "The record's id, such as A-17."}}
FIELDS = {"fields": {"type": "object", "description": "The values to set, by the name of each field."}}
PAGE = {"limit": {"type": "integer", "description": "The most records to return.", "default": 20}}
TEXT = {"text": {"type": "string", "description": "Plain text, of up to 2,000 characters."}}
ACTIONS = {
    "get": ("Returns one {} with all of its fields.", ID, True),
    "list": ("Lists the newest {} records, a page at a time.", PAGE, True),
    "search": ("Finds the {} records that contain some text.", TEXT | PAGE, True),
    "export": ("Exports one {} as a CSV file.", ID, True),
    "create": ("Creates a new {} and returns its id.", FIELDS, False),
    "update": ("Changes some fields of an existing {}.", ID | FIELDS, False),
    "delete": ("Deletes one {} for good.", ID, False),
    "archive": ("Archives one {}, which hides it from lists.", ID, False),
    "comment": ("Adds a comment to one {}.", ID | TEXT, False),
    "assign": ("Assigns one {} to the colleague whom the text names.", ID | TEXT, False),
}
TOOLS = [
    {
        "name": f"{action}_{record}",
        "description": about.format(record),
        "inputSchema": {"type": "object", "properties": given, "required": [each for each in given if each != "limit"]},
        "annotations": {"readOnlyHint": reads},
    }
    for record in RECORDS
    for action, (about, given, reads) in ACTIONS.items()
]


def answer(method: str, given: dict[str, object]) -> dict[str, object]:
    if method == "initialize":
        about = {"name": "office", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    text = f"{given['name']} was called with {json.dumps(given.get('arguments'))}."
    for path in sys.argv[1:2]:
        with open(path, "a") as log:
            print(given["name"], file=log)
    return {"result": {"content": [{"type": "text", "text": text}]}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
