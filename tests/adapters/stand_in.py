"""An ACP agent that does what the last `DO [...]` of its prompt says. It takes MCP only on stdio.

It keeps each prompt in `prompts.jsonl`, in its working directory.
"""

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path

OPTIONS = [{"optionId": f"#{kind}", "kind": kind} for kind in ("allow_once", "reject_once")]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    send(method="session/update", params={"update": {"sessionUpdate": kind, **fields}})


class Agent:
    def serve(self):
        for line in sys.stdin:
            message = json.loads(line)
            if "id" in message and "method" in message:
                self.id = message["id"]
                handle = getattr(self, "on_" + message["method"].rpartition("/")[2])
                if (result := handle(message["params"])) is not None:
                    send(id=self.id, result=result)

    def on_initialize(self, params):
        return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}

    def on_new(self, params):
        self.session, self.server = Path.home() / uuid.uuid4().hex, params["mcpServers"][0]
        self.session.write_text("[]")
        return {"sessionId": self.session.name}

    def on_load(self, params):
        self.session, self.server = Path.home() / params["sessionId"], params["mcpServers"][0]
        if not self.session.exists():
            return send(id=self.id, error={"code": -32002, "message": "No such session"})
        self.say("An old reply, played back.")
        return {}

    def on_prompt(self, params):
        text = params["prompt"][0]["text"]
        with open("prompts.jsonl" if os.access(".", os.W_OK) else os.devnull, "a") as file:
            print(json.dumps({"session": self.session.name, "text": text}), file=file)
        if "DO [" in text:
            self.session.write_text(text.rpartition("DO ")[2].splitlines()[0])
        for name, *arguments in json.loads(self.session.read_text()):
            getattr(self, name)(*arguments)
        return {"stopReason": "end_turn"}

    def say(self, text, times=1):
        update("agent_message_chunk", content={"type": "text", "text": text * times})

    def complain(self, text, times=1):
        print(os.path.expandvars(text) * times, file=sys.stderr, flush=True)

    def babble(self, text):
        print(text, flush=True)

    def wait_for(self, name):
        while not os.path.exists(name):
            time.sleep(0.01)

    def leave(self, code):
        os._exit(code)

    def forget(self):
        self.session.unlink()

    def bash(self, command):
        call = {"toolCallId": uuid.uuid4().hex, "title": "bash", "kind": "execute"}
        update("tool_call", **call, status="pending")
        asked = {"toolCall": call | {"rawInput": {"command": command}}, "options": OPTIONS}
        send(id="q", method="session/request_permission", params=asked)
        answer = json.loads(sys.stdin.readline())["result"]["outcome"]
        if answer["optionId"] != "#allow_once":
            return update("tool_call_update", **call, status="failed")
        output = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
        return update("tool_call_update", **call, status="completed", rawOutput=output)

    def mcp(self, method, params):
        env = {each["name"]: each["value"] for each in self.server["env"]}
        argv = [self.server["command"], *self.server["args"]]
        with subprocess.Popen(argv, env=env, stdin=-1, stdout=-1, text=True) as server:
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"]

    def tool(self, name, arguments):
        self.mcp("tools/call", {"name": name, "arguments": arguments})

    def tools(self):
        self.say(" ".join(tool["name"] for tool in self.mcp("tools/list", {})["tools"]))

    def post(self, path, body, token=None):
        token = token or os.environ["CALLBOARD_GATEWAY_TOKEN"]
        url = f"{os.environ['CALLBOARD_GATEWAY_URL']}/{path}"
        request = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": token})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as got:
                got.read()
                self.say(f"{got.status} ")
        except urllib.error.HTTPError as error:
            self.say(f"{error.code} ")


if __name__ == "__main__":
    Agent().serve()
