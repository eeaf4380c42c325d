"""A stdio server of the older protocol, written without the SDK so that it can misbehave."""

import json
import os
import subprocess
import sys
import time

PNG = "iVBORw0KGgo="
TOOLS = {
    "echo": {},
    "pid": {},
    "env": {},
    "give": {},
    "die": {},
    "flood": {},
    "hang": {},
    "refuse": {},
    "daemon": {},
    "look": {"annotations": {"readOnlyHint": True}},
    "wipe": {"annotations": {"destructiveHint": True}},
    "files.list": {"inputSchema": {"type": "object", "properties": {"$top": {"type": "integer"}}}},
    "files_list": {},
    "broken": {"inputSchema": {"type": "object", "properties": {"a": {"type": "whole"}}}},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


def answer(name, arguments, meta):
    if "CALLS" in os.environ:
        with open(os.environ["CALLS"], "a") as calls:
            print(name, file=calls)
    if name == "die":
        print("out of memory", os.environ.get("SERVICE_PASSWORD", ""), file=sys.stderr, flush=True)
        os._exit(3)
    if name == "flood":
        while True:
            sys.stdout.write("x" * 100_000)
    if name == "hang":
        progress = {"progressToken": meta["progressToken"], "progress": 1, "message": "working"}
        send(method="notifications/progress", params=progress)
        return None
    if name == "daemon":
        return text(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    if name == "give":
        return arguments
    if name == "echo":
        return text(
            arguments["text"] * arguments.get("times", 1) + arguments.get("half", 0) * "\ud83d"
        )
    return text(
        {"pid": os.getpid(), "env": json.dumps(dict(os.environ))}.get(name, (name, arguments))
    )


def main():
    print("Server listening on stdio", flush=True)
    names = sorted(TOOLS, key=lambda name: hash(f"{name}{os.getpid()}"))
    for line in sys.stdin:
        request = json.loads(line)
        method, params = request["method"], request.get("params") or {}
        if method == "initialize":
            info = {"name": "wayward", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info}
        elif method == "tools/list":
            page = names[5:] if params.get("cursor") else names[:5]
            tools = [{"name": n, "inputSchema": {"type": "object"}, **TOOLS[n]} for n in page]
            result = {"tools": tools} | ({} if params.get("cursor") else {"nextCursor": "more"})
        elif method == "tools/call" and params["name"] != "refuse":
            result = answer(params["name"], params.get("arguments"), params.get("_meta"))
        elif method == "notifications/cancelled":
            answer("cancelled", None, None)
            continue
        else:
            if "id" in request:
                send(id=request["id"], error={"code": -32601, "message": "No such thing"})
            continue
        if result is not None:
            send(id=request["id"], result=result)
    if "--stubborn" in sys.argv:
        time.sleep(600)


if __name__ == "__main__":
    main()
