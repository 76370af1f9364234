"""Streams recorded from llama.cpp, replayed in chunks of every size."""

import random

import httpx
import pytest

from apeira import ModelError, Usage, chat, create_agent, responses, run, step_count, tool, user
from support import FIXTURES, outline

STREAMS = FIXTURES / "streams"
PARIS = ["function_call: get_weather", "function_call_output: Paris"]
CUT_OFF = ["function_call: get_weather", "function_call_output: Error: the "]
OVERFLOW = "HTTP 400.*2210 tokens.*does not fit"

EXPECTED = {
    "chat_text.sse": (["assistant: "], Usage(16, 24, 1), "length"),
    "chat_u2028.sse": (["assistant: a\u2028b"], Usage(), "stop"),
    "chat_tool_call.sse": (PARIS, Usage(337, 31), "stop_when"),
    "chat_tool_call_cut_off.sse": (CUT_OFF, Usage(), "stop_when"),
    "chat_parallel_tool_calls.sse": (
        [PARIS[0], *PARIS, "function_call_output: Tokyo"],
        Usage(),
        "stop_when",
    ),
    "chat_midstream_error.sse": "Failed to parse input",
    "chat_context_overflow.http400.json": OVERFLOW,
    "responses_text_cut_off.sse": (
        ["assistant: I've been a part of the world"],
        Usage(15, 8, 3),
        "stop",
    ),
    "responses_tool_call.sse": (PARIS, Usage(337, 31, 336), "stop_when"),
    "responses_tool_call_cut_off.sse": (CUT_OFF, Usage(337, 22, 336), "stop_when"),
    "responses_midstream_error.sse": "Failed to parse input",
    "responses_context_overflow.http400.json": OVERFLOW,
}


@tool
async def get_weather(city: str):
    return city


async def replay(name, chunks, steps=1):
    async def body():
        for chunk in chunks:
            yield chunk

    def respond(request):
        status, kind = (200, "text/event-stream") if name.endswith("sse") else (400, "text/json")
        return httpx.Response(status, headers={"content-type": kind}, content=body())

    async with httpx.AsyncClient(transport=httpx.MockTransport(respond)) as client:
        api = chat if name.startswith("chat") else responses
        runner = api(
            "smol", api_key="unused", http_client=client, stop_when=step_count(steps), max_retries=0
        )
        agent = create_agent(runner=runner, tools=[get_weather])
        deltas = []
        agent.subscribe("apeira", lambda e: e.type == "text.delta" and deltas.append(e.delta))
        result = await run(agent, user("go"))
    assert "".join(deltas) == result.text
    return result


def cuttings(content):
    for size in (1, 2, 3, 7, 64, len(content)):
        yield [content[start : start + size] for start in range(0, len(content), size)]
    chance = random.Random(1)
    for _ in range(10):
        cuts = sorted(chance.sample(range(1, len(content)), 20))
        yield [content[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("name", sorted(path.name for path in STREAMS.glob("*_*")))
async def test_a_stream_means_the_same_however_it_is_cut(name, newline):
    content = (STREAMS / name).read_bytes().replace(b"\n", newline)
    if isinstance(EXPECTED[name], str):
        for chunks in cuttings(content):
            with pytest.raises(ModelError, match=EXPECTED[name]):
                await replay(name, chunks)
        return
    whole = await replay(name, [content])
    starts, usage, stop_reason = EXPECTED[name]
    assert (whole.usage, whole.stop_reason) == (usage, stop_reason)
    for line, start in zip(outline(whole.output), starts, strict=True):
        assert line.startswith(start)
    for chunks in cuttings(content):
        assert await replay(name, chunks) == whole


@pytest.mark.parametrize("name", ["chat_text.sse", "responses_text_cut_off.sse"])
async def test_a_stream_that_just_ends_is_a_failure(name):
    with pytest.raises(ModelError, match="ended the stream"):
        await replay(name, [b"\n\n".join((STREAMS / name).read_bytes().split(b"\n\n")[:6])])


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ('{"type": "error", "message": "overloaded"}', "failed: overloaded"),
        ('{"type": "response.failed", "response": {"error": {"message": "bad"}}}', "failed: bad"),
        ('{"type": "response.failed", "response": {"error": null}}', "no reason"),
        ('{"type": "response.output_item.done"}', "malformed"),
        ("not json", "malformed"),
    ],
)
async def test_each_way_of_failing_after_http_200(event, message):
    with pytest.raises(ModelError, match=message):
        await replay("responses.sse", [f"data: {event}\n\n".encode()])


async def test_an_incomplete_response_keeps_its_text_and_says_why():
    events = (
        b'data: {"type": "response.output_text.delta", "delta": "Once"}\n\n'
        b'data: {"type": "response.incomplete", "response": '
        b'{"incomplete_details": {"reason": "max_output_tokens"}}}\n\n'
    )
    result = await replay("responses.sse", [events])
    assert (result.text, result.stop_reason) == ("Once", "length")


async def test_a_call_that_is_cut_off_does_not_run_and_is_not_asked_for_ever():
    stream = (
        b'data: {"choices": [{"finish_reason": "length", "delta": {"tool_calls": '
        b'[{"index": 0, "id": "a", "function": {"name": "get_weather", "arguments": ""}}]}}]}\n\n'
    )
    result = await replay("chat.sse", [stream], steps=20)
    assert (result.stop_reason, len(result.output)) == ("length", 4)
    assert "token limit" in result.output[1]["output"]
