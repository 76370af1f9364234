"""Drives one thread of Codex's app server, as its editors do. Each argument is a step.

A step is `rewind` (the last turn), `compact`, `fork`, `name:TITLE` or a prompt.
"""

import json
import subprocess
import sys
from itertools import count

server = subprocess.Popen(
    ["codex", "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
)
FREE = {"approvalPolicy": "never", "sandbox": "danger-full-access"}
numbers = count(1)


def wait_for(key, value):
    return next(each for each in map(json.loads, server.stdout) if each.get(key) == value)


def call(method, **params):
    request = {"id": next(numbers), "method": method, "params": params}
    print(json.dumps(request), file=server.stdin, flush=True)
    return wait_for("id", request["id"])["result"]


call(
    "initialize",
    clientInfo={"name": "test", "version": "1"},
    capabilities={"experimentalApi": True},
)
thread, turn = call("thread/start", **FREE)["thread"]["id"], None
for step in sys.argv[1:]:
    if step == "rewind":
        call("thread/revert", threadId=thread, beforeTurnId=turn)
    elif step == "fork":
        thread = call("thread/fork", threadId=thread, **FREE)["thread"]["id"]
    elif step.startswith("name:"):
        call("thread/name/set", threadId=thread, name=step.removeprefix("name:"))
    elif step == "compact":
        call("thread/compact/start", threadId=thread)
        wait_for("method", "turn/completed")
    else:
        turn = call("turn/start", threadId=thread, input=[{"type": "text", "text": step}])["turn"][
            "id"
        ]
        wait_for("method", "turn/completed")
server.stdin.close()
server.wait()
print(thread)
