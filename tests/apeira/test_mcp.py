"""Against a real server process."""

import json
import os
import socket
import subprocess
import sys
from contextlib import nullcontext, suppress

import pytest

from apeira import ApeiraError, approve, create_agent, mcp_tools, run, tool, user
from apeira.testing import scripted, tool_call
from support import MCP_SERVER, eventually

pytestmark = pytest.mark.slow

STDIO = {"command": sys.executable, "args": [str(MCP_SERVER)]}


async def outputs(plugin, *calls, tools=()):
    async with create_agent(runner=scripted(*calls, "ok"), plugins=[plugin], tools=tools) as agent:
        return [
            each["output"] for each in (await run(agent, user("Go"))).output if "output" in each
        ]


async def test_text_images_errors_and_a_server_that_dies():
    names = ("shop_picture", "greeting", "die")
    picture, failed, died, total = await outputs(
        mcp_tools(**STDIO), *map(tool_call, names), tool_call("add", a=1, b=2)
    )
    assert picture == [{"type": "input_image", "image_url": "data:image/png;base64,UE5H"}]
    assert (failed.startswith("Error"), "has stopped" in died, total) == (True, True, "3")


async def test_an_error_is_passed_on_and_data_is_sent_once():
    before, refused, rows, after = await outputs(
        mcp_tools(**STDIO), *map(tool_call, ("pid", "refuse", "rows", "pid"))
    )
    assert ("session_name" in refused, rows, after) == (True, 'One row.\n{"city": "Oslo"}', before)


async def test_a_server_gets_the_proxy_and_no_secret(monkeypatch):
    for name in ("no_proxy", "NODE_EXTRA_CA_CERTS", "SHOP_TOKEN"):
        monkeypatch.setenv(name, "x")
    [names] = await outputs(mcp_tools(**STDIO), tool_call("variables"))
    assert {"no_proxy", "NODE_EXTRA_CA_CERTS", "SHOP_TOKEN"} - {*names.split()} == {"SHOP_TOKEN"}


async def test_instructions_and_tools_that_change():
    script = scripted(tool_call("log_in"), tool_call("pid"), "ok", tool_call("log_out"), "ok")
    async with create_agent(runner=script, plugins=[mcp_tools(**STDIO)]) as agent:
        await run(agent, user("In"))
        assert (await run(agent, user("Out"))).output[1]["output"] == "bye"
    assert script.requests[0].instructions == "Prices are in kroner."


@pytest.mark.parametrize("is_held", [False, True])
async def test_the_agents_of_requests_share_a_process_which_then_ends(is_held):
    plugin = mcp_tools(**STDIO)
    async with plugin if is_held else nullcontext():
        [pid] = {(await outputs(plugin, tool_call("pid")))[0] for _ in range(3)}

    def has_ended():
        try:
            os.kill(int(pid), 0)
        except ProcessLookupError:
            return True

    assert has_ended() if is_held else not has_ended()
    await eventually(has_ended)


async def test_a_file_with_variables_and_names_that_clash(tmp_path, monkeypatch):
    monkeypatch.setenv("WORD", "hei")
    servers = {
        name: STDIO | {"env": {"GREETING": word}}
        for name, word in (("a", "${WORD}"), ("b", "${UNSET:-hi}"))
    }
    (file := tmp_path / ".mcp.json").write_text("\ufeff" + json.dumps({"mcpServers": servers}))
    own = tool(lambda: "mine", name="a_add")
    calls = (*map(tool_call, ("a_greeting", "b_greeting", "a_add")), tool_call("a_add_2", a=1, b=1))
    assert await outputs(mcp_tools(file), *calls, tools=[own]) == ["hei", "hi", "mine", "2"]


async def test_http_with_approval_and_a_restart():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    plugin = mcp_tools(url=f"http://127.0.0.1:{port}/mcp", needs_approval=["add"])
    script = scripted(
        tool_call("add", a=1, b=2), tool_call("die"), "ok", tool_call("shop_picture"), "ok"
    )
    agent = create_agent(runner=script, plugins=[plugin])
    with subprocess.Popen([sys.executable, MCP_SERVER, str(port)]) as first:
        try:
            await eventually(is_up)
            assert (await run(agent, user("Go"))).stop_reason == "approval"
            output = (await run(agent, approve((await agent.pending())[0].call_id))).output
        finally:
            first.kill()
    assert (output[0]["output"], output[2]["output"].startswith("Error")) == ("3", True)
    with subprocess.Popen([sys.executable, MCP_SERVER, str(port)]) as second:
        try:
            await eventually(is_up)
            assert (await run(agent, user("Again"))).output[1]["output"][0]["type"] == "input_image"
            await agent.stop()
        finally:
            second.kill()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": "no-such-program"}, "did not start"),
        ({**STDIO, "needs_approval": ["ad"]}, "needs_approval has ad"),
        ({"config": {"mcpServers": {"a": {}}}}, 'with a "command"'),
        ({"config": {"a": {"command": "${UNSET}"}}}, "variable UNSET"),
    ],
)
async def test_mistakes(options, message):
    with pytest.raises(ApeiraError, match=message):
        await outputs(mcp_tools(**options))
