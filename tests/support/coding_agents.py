"""The real coding agents, run against a mock model in a network namespace of their own."""

import json
import os
import pwd
import shlex
import subprocess
from functools import cache
from pathlib import Path

import pytest

from apeira import RunnerResult, create_agent, create_session, mem, run, user
from apeira.backend import Summaries, kind_of, reasoning_text, text_of
from support import PROJECT

ISOLATED = PROJECT.parent / "shared" / "coding-agents" / "isolated.sh"
CACHE = Path(pwd.getpwuid(os.getuid()).pw_dir) / ".cache"
REAL_HOME = {"HOME": str(CACHE.parent)}  # For npm's settings and cache.
PI = "@earendil-works/pi-coding-agent@0.74.2"

PRELUDE = """
claude() { command claude "$@" </dev/null; }
ask() { claude -p "$@"; }
cx() { codex exec --skip-git-repo-check -s danger-full-access "$@" </dev/null; }
gem() { gemini -m gemini-2.5-flash "$@" </dev/null; }
oc() { printf %s "${@: -1}" | opencode run "${@:1:$#-1}"; }
cop() { copilot --allow-all-tools -s "$@" </dev/null; }
qw() { qwen --yolo "$@" </dev/null; }
"""


@cache
def can_isolate():
    return ISOLATED.exists() and subprocess.run(["unshare", "--net", "true"]).returncode == 0


def pi_command():
    folder = CACHE / "apeira-pi"
    if not (command := folder / "node_modules/.bin/pi").exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--prefix"]
        subprocess.run([*install, folder, PI], check=True, env=os.environ | REAL_HOME)
    return shlex.quote(str(command))


class Computer:
    """A home folder and a project, in which scripts run."""

    def __init__(self, folder, project="project"):
        if not can_isolate():
            pytest.skip("needs the coding agents, and the right to make a network namespace")
        self.home, self.project = folder / "home", folder / project
        self.home.mkdir(parents=True)
        self.project.mkdir(parents=True)

    def run(self, script):
        rules = f"export KF_RULE_CACHE_DIR={shlex.quote(os.environ['KF_RULE_CACHE_DIR'])}"
        command = [ISOLATED, self.home, self.project, "bash", "-c", rules + PRELUDE + script]
        environment = os.environ | REAL_HOME | {"MORE_AGENTS": "1", "SECONDS_ALLOWED": "240"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def requests(self):
        """The bodies of the requests that the mock answered as a model."""
        lines = map(json.loads, (self.home / "requests.jsonl").read_text().splitlines())
        paths = (
            "/v1/messages",
            "/v1/responses",
            "/v1beta/models/gemini-2.5-flash:streamGenerateContent",
        )
        return [each["body"] for each in lines if each["path"].partition("?")[0] in paths]

    def last_request(self):
        return pieces_of(self.requests()[-1])


def pieces_of(request):
    """A request to any of the APIs as (speaker, text) pairs, one for each part of a message."""
    if "input" in request:
        return pieces(request["input"])
    found = []
    for message in request.get("messages") or request["contents"]:
        role = {"model": "assistant", "system": "developer"}.get(message["role"], message["role"])
        content = message.get("content", message.get("parts"))
        for block in [{"text": content}] if isinstance(content, str) else content:
            match block.get("type"):
                case "thinking":
                    found.append(("reasoning", block["thinking"]))
                case "tool_use":
                    found.append(("call", json.dumps([block["name"], block["input"]])))
                case "tool_result":
                    found.append(("result", _output(block["content"])))
                case _:
                    found.append((role, block.get("text", "[media]").strip()))
    return found


def pieces(items):
    found = []
    for item in items:
        match kind := kind_of(item):
            case "reasoning":
                found.append((kind, reasoning_text(item)))
            case "function_call":
                found.append(("call", json.dumps([item["name"], json.loads(item["arguments"])])))
            case "custom_tool_call":
                found.append(("call", json.dumps([item["name"], {"input": item["input"]}])))
            case "function_call_output" | "custom_tool_call_output":
                found.append(("result", _output(item["output"])))
            case _:
                content = item["content"]
                parts = [{"text": content}] if isinstance(content, str) else content
                found += ((kind, part.get("text", "[media]").strip()) for part in parts)
    return found


def _output(content):
    media = sum("text" not in part for part in content) if isinstance(content, list) else 0
    return text_of(content).strip() + " [media]" * media


async def what_apeira_sends(store, prompt):
    """The input that a model would get, were the conversation continued. Nothing is stored."""
    session, sent = create_session(mem()), []

    async def runner(context):
        sent.extend(context.input)
        return RunnerResult([])

    await session.storage.append(*await create_session(store).path())
    agent = create_agent(runner=runner, storage=session.storage, plugins=[Summaries()])
    await run(agent, user(prompt))
    return pieces(sent)
