"""What particular providers send and refuse, played through a mock transport."""

import json
from itertools import permutations

import httpx
import pytest
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode, get_validator
from mistral_common.tokens.tokenizers.base import TokenizerVersion
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from pydantic import BaseModel, TypeAdapter

from apeira import (
    ContextOverflowError,
    ModelError,
    OutputError,
    Usage,
    assistant,
    chat,
    create_agent,
    developer,
    mem,
    messages,
    responses,
    run,
    system,
    user,
)
from apeira.testing import tool_call
from support.mock_provider import Provider, deltas, look, stream
from support.strict_server import Call, Refusal, Thought

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
PDF = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,AA=="}
LOOK = {"function": {"name": "look", "arguments": "{}"}}


async def test_what_a_server_attaches_goes_back_to_it_alone():
    signed = {"extra_content": {"google": {"thought_signature": "S"}}}
    pieces = [
        {"type": "reasoning.text", "index": 0, **each}
        for each in ({"text": "P"}, {"text": "lan", "signature": "T"})
    ]
    first = deltas(
        *({"reasoning": each["text"], "reasoning_details": [each]} for each in pieces),
        {"tool_calls": [{"id": "its:own:0", **LOOK, **signed}]},
    )
    await (provider := Provider(first, storage=(storage := mem()))).ask()
    message = provider.sent[1]["messages"][1]
    assert (message["reasoning"], message["reasoning_details"]) == (
        "Plan",
        [{**pieces[1], "text": "Plan"}],
    )
    assert message["tool_calls"] == [{"id": "its:own:0", "type": "function", **LOOK, **signed}]
    await (other := Provider(base_url="http://127.0.0.1:8/v1", storage=storage)).ask()
    assert not any(word in json.dumps(other.sent) for word in ("Plan", "extra_content"))


@pytest.mark.parametrize(
    ("field", "is_wanted"), [("reasoning_content", True), ("stream_options", False)]
)
async def test_a_field_that_the_server_objects_to_is_changed_once(field, is_wanted):
    refusal = httpx.Response(400, json={"error": {"message": f"A word on `{field}`."}})
    provider = Provider(refusal, initial_input=[user("Look"), tool_call("look")])
    for _ in range(2):
        await provider.ask()
    assert [field in json.dumps(each) for each in provider.sent] == [
        not is_wanted,
        is_wanted,
        is_wanted,
    ]
    with pytest.raises(ModelError, match="A word"):
        await Provider(refusal, refusal).ask()


AWKWARD = [
    *(developer("Rules."), system("More."), user([{"type": "input_text", "text": "See"}, IMAGE])),
    *(assistant("Looking."), tool_call("look"), developer("A note."), assistant("Done.")),
]


async def test_the_strictest_servers_accept_a_request(server):
    for api in (chat, responses):
        agent = create_agent(
            runner=api("m", base_url=server.url), instructions="Be brief.", initial_input=AWKWARD
        )
        server.replies = [[Thought("Hm"), "Well."]] * (api is responses)
        for _ in range(2):
            await run(agent, user("Go"))
    said = server.requests[1]["messages"]
    TypeAdapter(list[ChatCompletionMessageParam]).validate_python(said)
    assert said[0] == {"role": "system", "content": "Be brief.\n\nRules.\n\nMore."}
    for version in (TokenizerVersion.v7, TokenizerVersion.v13):
        request = ChatCompletionRequest.from_openai(said)
        get_validator(version, ValidationMode.serving).validate_messages(request.messages)
    for item in server.requests[3]["input"]:
        valid = (adapter := TypeAdapter(ResponseInputItemParam)).validate_python(item)
        assert adapter.dump_json(valid, warnings=False)  # Which checks the lazy lists too.


@pytest.mark.parametrize(
    ("answer", "kinds"),
    [
        (
            deltas(
                {"content": [{"type": "thinking", "thinking": [{"text": "Hm"}]}]},
                {"content": [{"text": "a"}]},
            ),
            ["reasoning", "message"],
        ),
        (deltas({"tool_calls": [LOOK]}, {"tool_calls": [LOOK]}), ["function_call"] * 2),
        (
            deltas(
                {"tool_calls": [{"function": {"name": "look", "arguments": {}}}]}, reason="STOP"
            ),
            ["function_call"],
        ),
        (deltas({"content": "a"}, reason=None), ["message"]),
    ],
)
async def test_streams_as_servers_send_them(answer, kinds):
    result = await Provider(answer).ask()
    assert ([each["type"] for each in result.output[: len(kinds)]], result.stop_reason) == (
        kinds,
        "stop",
    )


async def test_a_finish_reason_that_means_failure():
    for reason in ("error", "insufficient_system_resource"):
        with pytest.raises(ModelError, match=reason):
            await Provider(deltas({"content": "Half"}, reason=reason)).ask()
    result = await Provider(deltas({"content": "Half"}, reason="model_length")).ask()
    assert (result.stop_reason, result.output[0]["status"]) == ("length", "incomplete")


@pytest.mark.parametrize(
    ("status", "body", "is_overflow"),
    [
        (400, {"error": {"message": "No.", "code": "context_length_exceeded"}}, True),
        (413, "<html>", True),
        (400, [{"error": {"message": "The input token count (9) exceeds the maximum"}}], True),
        (400, {"error": "This model's maximum prompt length is 8"}, True),
        (400, {"message": "Input is too long for requested model."}, True),
        (
            400,
            {
                "error": {
                    "message": "Upstream",
                    "metadata": {"raw": '{"message": "prompt is too long"}'},
                }
            },
            True,
        ),
        (429, {"error": {"message": "Too many tokens, please wait"}}, False),
        (400, {"error": {"message": "Bad role", "input": "what is a context window?"}}, False),
    ],
)
async def test_an_overflow_in_each_providers_words(status, body, is_overflow):
    with pytest.raises(ModelError) as caught:
        await Provider(httpx.Response(status, json=body)).ask()
    assert isinstance(caught.value, ContextOverflowError) == is_overflow
    assert ("Upstream: prompt is too long" in str(caught.value)) == ("Upstream" in str(body))


@pytest.mark.parametrize(
    ("kind", "kept"), [("custom_tool_call", 2), ("shell_call", 2), ("computer_call", 0)]
)
async def test_any_kind_of_call_without_an_output_is_repaired(kind, kept):
    done = {"type": "response.completed", "response": {}}
    item = {"type": "response.output_item.done", "item": {"type": kind, "call_id": "c"}}
    provider = Provider(stream(item, done), stream(done), api=responses)
    for _ in range(2):
        await provider.ask()
    assert [each["type"] for each in provider.sent[1]["input"][1:-1]] == [kind, f"{kind}_output"][
        :kept
    ]


async def test_messages_with_thinking_tools_media_and_caching(server):
    server.replies = [[Thought("Hm"), "Looking.", Call("look")]]
    runner = messages("m", base_url=server.url.removesuffix("/v1"), api_key="key")
    agent = create_agent(runner=runner, instructions="Be brief.", tools=[look])
    result = await run(agent, user([IMAGE, PDF]))
    assert (result.text, result.usage, server.headers[0]["x-api-key"]) == (
        "ok",
        Usage(20, 4, 10),
        "key",
    )
    asked, replied, answered = (each["content"] for each in server.requests[1]["messages"])
    assert [each["type"] for each in asked + replied] == [
        "image",
        "document",
        "thinking",
        "text",
        "tool_use",
    ]
    assert "cache_control" in answered[-1].keys() & server.requests[1]["system"][-1]


async def test_messages_never_takes_openais_key_or_address(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    provider = Provider(httpx.Response(401), api=messages, base_url=None)
    with pytest.raises(ModelError, match="ANTHROPIC_API_KEY"):
        await provider.ask()
    [request] = provider.requests
    assert (request.url, "authorization" in request.headers) == (
        "https://api.anthropic.com/v1/messages",
        False,
    )


@pytest.mark.parametrize("apis", [*permutations([responses, chat, messages])])
async def test_a_conversation_moves_between_the_runners(server, apis):
    storage = mem()
    for api in (*apis, apis[0]):
        server.replies = [[Thought(api.__name__), Call("look")]]
        runner = api("m", base_url=server.url)
        agent = create_agent(runner=runner, storage=storage, tools=[look], initial_input=AWKWARD)
        assert (await run(agent, user("Go"))).text == "ok"


class City(BaseModel):
    name: str


async def test_typed_output_is_asked_for_again_and_then_raises(server, any_api):
    agent = create_agent(runner=any_api("m", base_url=server.url))
    server.replies = [['{"name": 1}'], ['```json\n{"name": "Oslo"}\n```'], ['{"value": [1]}']]
    assert (await run(agent, user("A city"), output_type=City)).value == City(name="Oslo")
    assert all(word in json.dumps(server.requests[1]) for word in ("json_schema", "valid string"))
    assert (await run(agent, user("Numbers"), output_type=list[int])).value == [1]
    with pytest.raises(OutputError):
        await run(agent, user("A city"), output_type=City)
    assert len(server.requests) == 6
    server.replies = [
        Refusal(400, "No response_format, json_schema or output_config here."),
        ['{"name": "Bodø"}'],
    ]
    assert (await run(agent, user("A city"), output_type=City)).value.name == "Bodø"
