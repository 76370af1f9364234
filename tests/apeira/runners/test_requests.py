import asyncio
import socket
import traceback
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest

from apeira import (
    AbortError,
    ModelError,
    Usage,
    chat,
    create_agent,
    create_session,
    mem,
    responses,
    run,
    to_agent_input,
    tool,
    user,
)
from support import outline
from support.strict_server import STALL, Call, Refusal, Thought

KEY = "test-key-0123456789"
AT_ONCE = (("retry-after-ms", "1"),)
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "low"}
FILE = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,AA=="}


@tool
def look():
    return [{"type": "input_text", "text": "A photo."}, IMAGE]


def agent_on(server, api, storage=None, **settings):
    runner = api(**{"model": "m", "base_url": server.url, "api_key": KEY, **settings})
    return create_agent(instructions="Be brief.", runner=runner, storage=storage, tools=[look])


async def test_options_and_headers_reach_the_server(server, api):
    options = {"temperature": 0, "tools": [{"type": "web_search"}], "stream_options": None}
    await run(agent_on(server, api, options=options, headers={"X-Team": "a"}), user("Hi"))
    [body], [headers] = server.requests, server.headers
    assert (headers["authorization"], headers["x-team"]) == (f"Bearer {KEY}", "a")
    assert (body["temperature"], "stream_options" in body) == (0, False)
    assert [each["type"] for each in body["tools"]] == ["function", "web_search"]


async def test_the_defaults_come_from_the_environment(api, monkeypatch):
    seen = []

    def respond(request):
        seen.append((request.url.host, request.headers["authorization"]))
        return httpx.Response(400)

    async with httpx.AsyncClient(transport=httpx.MockTransport(respond)) as client:

        async def fails(match):
            with pytest.raises(ModelError, match=match):
                await run(create_agent(runner=api("m", http_client=client)), user("Hi"))

        await fails("Set OPENAI_API_KEY")
        monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
        await fails("HTTP 400")
        monkeypatch.setenv("OPENAI_BASE_URL", "https://models.example/v1/")
        await fails("HTTP 400")
    assert seen == [("api.openai.com", f"Bearer {KEY}"), ("models.example", f"Bearer {KEY}")]


async def test_images_and_files_take_each_formats_shape(server):
    storage = mem()
    server.replies = [[Call("look")]]
    await run(agent_on(server, responses, storage), user([IMAGE, FILE]))
    await run(agent_on(server, chat, storage), user("Again"))
    assert server.requests[1]["input"][0]["content"] == [IMAGE, FILE]
    _, asked, _, result, attachments, *_ = server.requests[2]["messages"]
    image = {"type": "image_url", "image_url": {"url": IMAGE["image_url"], "detail": "low"}}
    file = {"type": "file", "file": {"filename": "a.pdf", "file_data": FILE["file_data"]}}
    assert asked["content"] == [image, file]
    assert (result["content"], attachments["content"][1:]) == ("A photo.", [image])


async def test_reasoning_is_replayed_to_the_model_that_wrote_it_only(server, api):
    storage = mem()
    server.replies = [[Thought("ponder"), Call("look")], ["done"]]
    result = await run(agent_on(server, api, storage), user("Hi"))
    await run(agent_on(server, api, storage), user("Same"))
    await run(agent_on(server, api, storage, model="other"), user("Other"))
    assert ["ponder" in str(body) for body in server.requests] == [False, True, True, False]
    assert api is chat or server.requests[2]["input"][-2]["phase"] == "final_answer"
    assert result.usage == Usage(20, 4)


@pytest.mark.parametrize("then", [responses, chat])
async def test_every_entry_of_a_history_can_be_continued(server, api, then, repo, on_git):
    server.replies = [
        [Thought("first"), "Looking.", Call("look"), Call("look", '{"cut'), Call("unknown")],
        [Thought("second"), Call("look")],
        [Thought("third"), "Done."],
    ]
    for session in (create_session(mem(), "main"), on_git(repo)):
        script = server.replies[:]
        await run(agent_on(server, api, session.storage), user("Hi"))
        entries = await session.path()
        assert len(to_agent_input(entries)) == 14
        for each in entries:
            for prompt in (user("Go on"), None):
                await session.checkout(each.id)
                assert (await run(agent_on(server, then, session.storage), prompt)).text == "ok"
        server.replies = script


async def test_the_text_of_an_interrupted_reply_is_kept(server, api):
    server.replies = [[Thought("A fable"), "Once upon", STALL]]
    agent = agent_on(server, api)
    agent.subscribe("apeira", lambda e: getattr(e, "delta", "") == "Once upon" and agent.abort())
    with pytest.raises(AbortError):
        await run(agent, user("A story"))
    assert outline(to_agent_input(await agent.storage.read()))[2] == "assistant: Once upon"
    assert (await run(agent, user("Go on"))).output[0]["content"][0]["text"] == "ok"


async def test_a_stream_that_stalls_fails_and_is_not_sent_again(server, api):
    server.replies = [["Once upon", STALL]]
    with pytest.raises(ModelError, match="broke off: ReadTimeout"):
        await run(agent_on(server, api, timeout=0.5), user("A story"))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "headers", "requests"),
    [
        *((status, AT_ONCE, 3) for status in (408, 409, 429, 500, 503)),
        *((status, AT_ONCE, 1) for status in (400, 401, 404)),
        (400, (*AT_ONCE, ("x-should-retry", "true")), 3),
        (500, (("x-should-retry", "false"),), 1),
        (429, (("retry-after", "3600"),), 1),
    ],
)
async def test_which_refusals_are_retried(server, status, headers, requests):
    server.replies = [Refusal(status, "no", headers)] * 5
    with pytest.raises(ModelError) as caught:
        await run(agent_on(server, chat), user("Hi"))
    assert (caught.value.status, len(server.requests)) == (status, requests)


async def test_a_retry_waits_as_long_as_the_server_asks(server, monkeypatch):
    waits = []
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: (waits.append(seconds), sleep(0))[1])
    asks = (("retry-after", "7"), ("retry-after-ms", "250"))
    server.replies = [Refusal(429, "slow down", (header,)) for header in asks]
    assert (await run(agent_on(server, chat), user("Hi"))).text == "ok"
    assert [wait for wait in waits if wait] == [7, 0.25]


async def test_no_credential_reaches_an_error_or_the_history(server, api):
    secrets = [KEY, "url-password", "header-token", "query-key", "sk-proj-ab****yz"]
    secrets += ["bWU6dXJsLXBhc3N3b3Jk", "signed%2Furl"]  # The login in Base64; a quoted value.
    server.replies = [Refusal(401, f"Bad: {' '.join(secrets)}")]
    url = server.url.replace("//", "//me:url-password@") + "?key=query-key&sig=signed%2Furl"
    agent = agent_on(server, api, base_url=url, headers={"X-Api-Key": "Token header-token"})
    with pytest.raises(ModelError, match="Check the API key") as caught:
        await run(agent, user("Hi"))
    exposed = "".join(traceback.format_exception(caught.value)) + str(await agent.storage.read())
    assert [secret for secret in secrets if secret in exposed] == []


async def test_a_key_that_cannot_be_sent_is_not_echoed(server):
    with pytest.raises(ModelError, match="cannot send") as caught:
        await run(agent_on(server, chat, api_key="first\nsecond"), user("Hi"))
    assert "second" not in str(caught.value)


async def test_a_refused_connection_names_the_host(api):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused.getsockname()[1]}"
        runner = api("m", base_url=f"http://{host}/v1", max_retries=0)
        with pytest.raises(ModelError, match=f"{host} cannot be reached"):
            await run(create_agent(runner=runner), user("Hi"))


@pytest.mark.parametrize("url", ["localhost:8080", "http://127.0.0.1:99999", "http://["])
def test_a_malformed_base_url_is_refused_at_once(url):
    with pytest.raises(ModelError, match="base URL"):
        chat("m", base_url=url)


async def test_a_hook_that_switches_model_switches_whose_reasoning_is_sent(server, api):
    def switch(turn, request):
        return replace(request, options={"model": "second"}) if request.number > 1 else None

    server.replies = [[Thought("of first"), Call("look")], [Thought("of second"), Call("look")]]
    plugins = [SimpleNamespace(name="switch", prepare_step=switch)]
    runner = api("first", base_url=server.url, options={"tool_choice": "auto"})
    await run(create_agent(runner=runner, plugins=plugins), user("Hi"))
    last = str(server.requests[-1])
    assert ("of first" in last, "of second" in last, "tool_choice" in last) == (False, True, False)
