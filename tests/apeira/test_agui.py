import asyncio
import json
import os
import shutil
import socket
import subprocess

import pytest
import uvicorn
from ag_ui.core import RunAgentInput
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from apeira import ModelError, create_agent, create_session, mem, run, run_in_background, tool, user
from apeira.agui import AgUiServer
from apeira.testing import scripted, tool_call
from support import PROJECT
from support.coding_agents import CACHE, REAL_HOME

THOUGHT = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}


def client_folder():
    if not shutil.which("npm"):
        pytest.skip("needs Node.js")
    if not ((folder := CACHE / "apeira-agui") / "node_modules/@ag-ui/client").exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--prefix"]
        subprocess.run(
            [*install, folder, "@ag-ui/client@1"], check=True, env=os.environ | REAL_HOME
        )
    return folder


@pytest.mark.slow
async def test_the_real_client_approves_reconnects_regenerates_and_edits():
    storage, agents, steps = mem(), [], []
    has_started, may_end = asyncio.Event(), asyncio.Event()
    runner = scripted([THOUGHT, "Shall I?", tool_call("refund")], "It is done.", "Again.", "Fine.")

    @tool(needs_approval=True)
    async def refund() -> str:
        steps.append("debit")
        has_started.set()
        await may_end.wait()
        steps.append("credit")
        agents[-1].state.update({"refunds": 1})
        return "Refunded."

    def make_agent(session):
        agents.append(create_agent(runner=runner, storage=session.storage, tools=[refund]))
        return agents[-1]

    async def control(request):
        await has_started.wait()
        if request.path_params["word"] == "let-it-end":
            may_end.set()
        return Response()

    chats = AgUiServer(lambda name: create_session(storage, "main"), make_agent)
    app = Starlette(
        routes=[Route("/c", chats.respond, methods=["POST"]), Route("/c/{word}", control)]
    )
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/c"
        command = ["node", PROJECT / "tests/support/agui_client.mjs", client_folder(), url]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=60)
        server.should_exit = True
        await serving
    assert done.returncode == 0, done.stderr.decode()
    asked = ["user Refund it", "reasoning Hm.", "assistant Shall I?", "assistant refund"]
    assert json.loads(done.stdout) == {
        "asked": asked,
        "streamed": "It is done.",
        "reopened": [*asked, "tool Refunded.", "assistant It is done."],
        "state": {"refunds": 1},
        "regenerated": "assistant Again.",
        "edited": ["user Never mind", "assistant Fine."],
    }
    assert steps == ["debit", "credit"]


async def test_a_repeated_request_runs_nothing_and_a_failure_tells_no_details():
    storage, runner = mem(), scripted("Hello.", ["Half", ModelError("at /secret/path")])
    chats = AgUiServer(
        lambda name: create_session(storage, "main"),
        lambda session: create_agent(runner=runner, storage=session.storage),
    )

    async def send(id):
        messages = [{"id": id, "role": "user", "content": "Hi"}]
        asked = RunAgentInput(thread_id="t", run_id="r", messages=messages)
        return [each async for each in chats.events(asked)]

    assert (await send("a"))[-3].messages == (await send("a"))[-3].messages
    assert len(runner.requests) == 1
    assert (await send("b"))[-1].message == "The turn failed."


async def test_two_servers_run_one_edit_once_and_retry_only_what_failed():
    storage, runner = mem(), scripted("One.", ModelError("Down."), "Two.", "Edited.")
    first, second = (
        AgUiServer(
            lambda name: create_session(storage, "main"),
            lambda session: create_agent(runner=runner, storage=session.storage),
        )
        for _ in range(2)
    )

    async def send(server, id, **props):
        messages = [{"id": id, "role": "user", "content": id[:3]}]
        asked = RunAgentInput(thread_id="t", run_id="r", messages=messages, forwarded_props=props)
        *_, last = events = [each async for each in server.events(asked)]
        return getattr(last, "code", None) or [each.content for each in events[-3].messages]

    await send(first, "a")
    assert await send(first, "b") == "failed"
    for refused in ("a", "c" * 300):
        assert await send(first, refused, before="a") == "invalid_entry"
    assert await send(second, "b") == ["a", "One.", "b", "Two."]
    both = await asyncio.gather(send(first, "c", before="b"), send(second, "c", before="b"))
    assert (both, len(runner.requests)) == ([["a", "One.", "c", "Edited."]] * 2, 4)


async def test_a_background_turn_outlives_its_reader_and_events_name_their_entries():
    @tool
    def look() -> str:
        return "Seen."

    runner = scripted([THOUGHT, "One two.", tool_call("look")], "Three.")
    agent = create_agent(runner=runner, tools=[look])
    turn = run_in_background(run(agent, user("Hi")))
    async for _ in turn.events():
        break
    events = [each async for each in turn.events(start=1)]
    assert events[-1].type == "turn.done"
    ids = dict.fromkeys(filter(None, (getattr(each, "entry_id", None) for each in events)))
    assert list(ids) == [each.id for each in await agent.storage.read() if each.type == "input"]
