"""No history wedges a conversation: what servers refuse, and what Anthropic wants sent back."""

import json

import httpx
import pytest
from pydantic import BaseModel, Field

from apeira import (
    ModelError,
    chat,
    create_agent,
    developer,
    fork,
    mem,
    messages,
    raw_tool,
    responses,
    run,
    tool,
    user,
)
from support.mock_provider import deltas, stream

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "first-key"}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "Oslo"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
CALL = {"type": "tool_use", "id": "c1", "name": "look", "input": {}}


def text(words):
    return {"type": "text", "text": words}


def picture(data):
    return {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}


def blocks(*given, stop="end_turn"):
    """Stream blocks, each alone or as a list of itself and its deltas."""
    events = [{"type": "message_start", "message": {}}]
    for index, each in enumerate(given):
        block, *rest = each if isinstance(each, list) else [each]
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += ({"type": "content_block_delta", "index": index, "delta": e} for e in rest)
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": stop}}
    return stream(*events, end, {"type": "message_stop"})


def ok(api):
    item = {"type": "message", "role": "assistant", "content": "ok"}
    done = {"type": "response.output_item.done", "item": item}
    return {
        chat: deltas({"content": "ok"}),
        messages: blocks(text("ok")),
        responses: stream(done, {"type": "response.completed", "response": {}}),
    }[api]


class Server:
    """Refuses each request that has one of the `refused` texts, and answers the others in order."""

    def __init__(self, *answers, api=messages, refused=(), **settings):
        self.answers, self.api, self.refused, self.sent = [*answers], api, refused, []
        self.settings, self.storage = settings, mem()

    def agent(self, **options):
        client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer))
        runner = self.api("m", base_url="http://127.0.0.1:9", http_client=client, **self.settings)
        return create_agent(runner=runner, storage=self.storage, **options)

    def ask(self, content="Go", **options):
        return run(self.agent(**options), user(content))

    def last(self, index):
        found = self.sent[-1]["messages"][index]["content"]
        return [{k: v for k, v in each.items() if k != "cache_control"} for each in found]

    def _answer(self, request):
        self.sent.append(json.loads(request.content))
        if any(each in request.content.decode() for each in self.refused):
            return httpx.Response(400, json={"error": {"message": f"No ({len(self.sent)})"}})
        return self.answers.pop(0) if self.answers else ok(self.api)


async def test_refused_reasoning_costs_one_more_request_once_and_later_reasoning_is_sent():
    later = THINKING | {"signature": "second-key"}
    server = Server(blocks(THINKING, text("a")), blocks(later, text("b")), refused=["first-key"])
    await server.ask()
    stored = await server.storage.read()
    [warning] = (await server.ask()).warnings
    assert ("reasoning" in warning, "No (2)" in warning, len(server.sent)) == (True, True, 3)
    assert not (await server.ask()).warnings
    await run(await fork(server.agent()), user("Go"))
    assert (len(server.sent), server.last(3)) == (5, [later, text("b")])
    assert (await server.storage.read())[: len(stored)] == stored


@pytest.mark.parametrize("api", [chat, messages, responses])
async def test_a_refused_attachment_fails_its_own_prompt_and_no_other(api):
    server = Server(api=api, refused=["BAD0"])
    await server.ask([picture("FINE")])
    for _ in range(2):
        with pytest.raises(ModelError, match=rf"No \({len(server.sent) + 1}\)"):
            await server.ask([picture("BAD0")])
        await server.ask()
    count = len(server.sent)
    assert (await server.ask()).text == "ok"
    sent = json.dumps(server.sent[count:])
    assert (len(server.sent), sent.count("FINE"), sent.count("left out")) == (count + 1, 1, 2)


async def test_an_old_attachment_and_one_from_a_tool_are_left_out_too():
    server = Server(ok(messages), blocks(CALL))
    await server.ask([picture("OLD0")])
    server.refused = ["OLD0", "TOOL"]
    result = await server.ask(tools=[tool(lambda: [picture("TOOL")], name="look")])
    assert (result.text, len(result.warnings)) == ("ok", 2)


async def test_if_nothing_helps_the_first_error_is_raised_and_nothing_is_remembered():
    server = Server(blocks(THINKING, text("a")), refused=["Poison"])
    await server.ask([picture("FINE")])
    with pytest.raises(ModelError, match=r"No \(2\)"):
        await server.ask("Poison")
    server.refused = ()
    await server.ask()
    assert (server.last(0)[0]["type"], server.last(1)[0]) == ("image", THINKING)


@pytest.mark.parametrize("code", [400, "invalid_image_url"])
async def test_any_attachment_that_is_refused_in_the_stream_spares_a_developers_turn(code):
    refusal = {"error": {"code": code, "message": "Bad sound"}}
    server = Server(stream(refusal), stream(refusal), api=chat)
    with pytest.raises(ModelError, match="Bad sound"):
        await server.ask([{"type": "input_audio", "input_audio": {"data": "AA=="}}])
    assert (await run(server.agent(), developer("Apologise."))).text == "ok"
    assert server.last(0) == [text("[audio: left out, since the server refused it]")]


async def test_an_image_that_passes_the_second_time_stays_and_so_does_a_summary():
    summary = {"type": "compaction", "content": "In Oslo."}
    server = Server(blocks(summary, text("a")), refused=["ONCE"])
    await server.ask()
    with pytest.raises(ModelError):
        await server.ask([picture("ONCE")])
    await server.ask()
    server.refused = ()
    await server.ask([picture("ONCE")])
    await server.ask()
    assert (server.last(1)[0], json.dumps(server.sent[-1]).count("ONCE")) == (summary, 1)


async def test_what_the_chat_api_cannot_take_fails_one_prompt():
    server = Server(api=chat)
    with pytest.raises(ModelError, match="file_id"):
        await server.ask([{"type": "input_image", "file_id": "file-1"}])
    assert (await server.ask()).text == "ok"


async def test_a_paused_reply_is_sent_back_and_a_call_that_never_got_its_result_is_not():
    lost = SEARCH | {"id": "s2"}
    server = Server(blocks(SEARCH, stop="pause_turn"), blocks(FOUND, text("14 C"), lost))
    assert ((await server.ask()).text, server.last(-1)) == ("14 C", [SEARCH])
    await server.ask()
    assert server.last(1) == [SEARCH, FOUND, text("14 C")]


async def test_a_server_call_waits_for_our_tools_whose_errors_are_marked():
    server = Server(blocks(SEARCH, CALL, stop="tool_use"))
    await server.ask(tools=[tool(lambda: 1 / 0, name="look")])
    assert (server.last(1), server.last(2)[0]["is_error"]) == ([SEARCH, CALL], True)


async def test_a_summary_and_citations_are_sent_back_and_no_reply_is_a_prefill():
    source = {"type": "web_search_result_location", "encrypted_index": "x"}
    summary = [{"type": "compaction", "content": None}, {"content": "In Oslo."}]
    cited = [text(""), {"citation": source}, {"text": "14 C"}]
    server = Server(blocks(summary, text("It is "), cited, text(" today.")))
    assert (await server.ask()).text == "It is 14 C today."
    await run(server.agent())
    assert server.last(1) == [
        {"type": "compaction", "content": "In Oslo."},
        text("It is "),
        text("14 C") | {"citations": [source]},
        text(" today."),
    ]
    assert server.sent[-1]["messages"][-1]["role"] == "user"


async def test_an_overload_is_retried_only_before_the_reply_has_begun():
    overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    begun = {"type": "content_block_start", "index": 0, "content_block": text("It")}
    server = Server(stream(overload), ok(messages), stream(begun, overload))
    assert (await server.ask()).text == "ok"
    with pytest.raises(ModelError, match="Overloaded"):
        await server.ask()


async def test_a_large_budget_for_thinking_raises_the_limit():
    server = Server(options={"thinking": {"type": "enabled", "budget_tokens": 30_000}})
    await server.ask()
    assert server.sent[0]["max_tokens"] > 30_000


async def test_alternatives_at_the_root_of_a_tools_schema_are_merged():
    by_url = {"properties": {"url": {"type": "string"}}, "required": ["url"]}
    by_id = {"properties": {"id": {"type": "integer"}}}
    schema = {"oneOf": [by_url, {"$ref": "#/$defs/Id"}], "$defs": {"Id": by_id}}
    server = Server()
    await server.ask(tools=[raw_tool(name="open", parameters=schema, execute=str)])
    sent = server.sent[0]["tools"][0]["input_schema"]
    assert ("oneOf" in sent, [*sent["properties"]]) == (False, ["url", "id"])


async def test_a_refused_schema_costs_no_other_type_its_structured_output():
    class Free(BaseModel):
        extra: dict = {}

    class Limited(BaseModel):
        maximum: int = Field(0, ge=0)

    server = Server(*[blocks(text("{}")) for _ in range(2)])
    error = {"error": {"message": "output_config.format.schema: not supported"}}
    server.answers.insert(0, httpx.Response(400, json=error))
    agent = server.agent()
    for kind in (Free, Limited):
        await run(agent, user("Go"), output_type=kind)
    assert ["output_config" in each for each in server.sent] == [True, False, True]
    schema = server.sent[-1]["output_config"]["format"]["schema"]
    assert schema["properties"] == {"maximum": {"title": "Maximum", "type": "integer"}}
