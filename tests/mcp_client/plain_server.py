"""An MCP server of the handshake era, with no SDK, so that it starts at once and can misbehave.

It notes its starts and calls in files of the folder that its first argument names. MODE picks a fault.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

FOLDER, MODE = Path(sys.argv[1]), os.environ.get("MODE", "")
OPEN = {"type": "object", "additionalProperties": True}
NAMES = ("echo", "reply", "surroundings", "die", "hang", "wait_for", "flood")
TOOLS = json.loads(os.environ.get("TOOLS", "null")) or [{"name": name, "inputSchema": OPEN} for name in NAMES]
writing = threading.Lock()


def note(file, text):
    with (FOLDER / file).open("a") as out:
        out.write(f"{text}\n")


def hang():
    signal_proof = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"
    note("children", subprocess.Popen([sys.executable, "-S", "-c", signal_proof], start_new_session=True).pid)
    time.sleep(600)


def run(name, arguments):
    note("calls", name)
    if name == "reply":
        return json.loads(arguments["result"])
    if name == "surroundings":
        arguments = {"env": dict(os.environ), "args": sys.argv[2:], "cwd": os.getcwd()}
        (FOLDER / "surroundings").write_text(json.dumps(arguments))
    if name == "die" and not (FOLDER / "mended").exists():
        print("out of cheese", file=sys.stderr, flush=True)
        os._exit(3)
    if name == "hang":
        hang()
    while name == "wait_for" and len((FOLDER / arguments["file"]).read_text().split()) < arguments["lines"]:
        time.sleep(0.02)
    text = "x" * 33_000_000 if name == "flood" else json.dumps(arguments)
    return {"content": [{"type": "text", "text": text}]}


def answer(request):
    method, given = request["method"], request.get("params", {})
    if method == "initialize":
        about = {"name": "plain", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    elif method == "tools/list":
        if MODE == "hangs listing":
            hang()
        start = 0 if MODE == "circles" else int(given.get("cursor", 0))
        more = {"nextCursor": str(start + 2)} if start + 2 < len(TOOLS) else {}
        reply = {"result": {"tools": TOOLS[start : start + 2], **more}}
    elif method == "tools/call":
        reply = {"result": run(given["name"], given.get("arguments", {}))}
        reply = reply["result"] if "error" in reply["result"] else reply
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    with writing:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


signal.signal(signal.SIGTERM, signal.SIG_IGN)
note("starts", os.getpid())
print("Starting up, on the wrong stream", flush=True)
if MODE == "exits" or (FOLDER / "broken").exists():
    print(*(f"line {number}" for number in range(5000)), sep="\n", file=sys.stderr)
    print(f"\x1b[31mThe token {os.environ.get('SHOP_TOKEN')} has expired", file=sys.stderr)
    sys.exit(4)
if MODE == "hangs":
    hang()
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        threading.Thread(target=answer, args=(request,)).start()
