"""`GitSession`, under the SDK's own runner and beside its `SQLiteSession`."""

import asyncio
import json
import os
import random
from types import SimpleNamespace

import pytest
from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    Session,
    SQLiteSession,
    Usage,
    function_tool,
    set_tracing_disabled,
)
from agents.memory import OpenAIResponsesCompactionSession
from openai import AsyncOpenAI
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from apeira import assistant, create_session, user
from apeira_gitstore import audit
from apeira_gitstore.openai_agents import GitSession
from apeira_gitstore.transcripts.exporting import export
from support import apeira, git, holders, raises, subjects
from support.coding_agents import what_apeira_sends

set_tracing_disabled(True)


@function_tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return "sunny"


class Scripted(Model):
    """Calls the tool after a prompt, and answers after a result."""

    async def get_response(self, system_instructions, input, *args, **options):
        if input[-1].get("role") == "user":
            output = ResponseFunctionToolCall(
                type="function_call",
                call_id=f"c{len(input)}",
                name="get_weather",
                arguments='{"city": "Oslo"}',
            )
        else:
            text = ResponseOutputText(type="output_text", text=f"Saw {len(input)}.", annotations=[])
            output = ResponseOutputMessage(
                id=f"m{len(input)}",
                type="message",
                role="assistant",
                status="completed",
                content=[text],
            )
        return ModelResponse([output], Usage(input_tokens=10, output_tokens=3), f"r{len(input)}")

    def stream_response(self, *args, **options):
        raise AssertionError("these tests do not stream")


async def test_the_runner_gets_the_same_from_both_sessions(repo, tmp_path):
    agent = Agent(name="Guide", model=Scripted(), tools=[get_weather])
    ours, theirs = GitSession("user-1", repo), SQLiteSession("user-1", tmp_path / "db")
    assert isinstance(ours, Session)
    for session in (ours, theirs):
        answers = [
            (await Runner.run(agent, text, session=session)).final_output
            for text in ("Oslo?", "Now?")
        ]
        assert answers == ["Saw 3.", "Saw 7."]
    assert await GitSession("user-1", repo).get_items() == await theirs.get_items()
    theirs.close()

    assert "get_weather → sunny" in apeira("-C", repo, "--namespace", "agents/user-1", "log").stdout
    assert apeira("-C", repo, "grep", "Saw 7").stdout.startswith("agents/user-1/main")
    apeira("-C", repo, "view", "--no-open", "-o", tmp_path / "page.html")
    assert "Saw 7." in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("kind", [OpenAIChatCompletionsModel, OpenAIResponsesModel])
@pytest.mark.slow
async def test_against_a_real_model(repo, kind):
    if not (url := os.environ.get("APEIRA_TEST_BASE_URL")):
        pytest.skip("needs a model server")
    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        settings = {"max_tokens": 24, "temperature": 0}
        agent = Agent(name="Guide", model=kind("smol", client), model_settings=settings)
        first = await Runner.run(agent, "Say hello.", session=GitSession("real", repo))
        second = await Runner.run(agent, "Say more.", session=GitSession("real", repo))
    assert second.context_wrapper.usage.input_tokens > first.context_wrapper.usage.input_tokens
    assert [each.split(":")[0] for each in subjects(repo, "agents/real/main")] == [
        "user",
        "assistant",
    ] * 2


ITEMS = [
    {"role": "user", "content": "Hi \u2028\0🙂"},
    {"role": "user", "content": [{"type": "input_text", "text": "Parts"}]},
    {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{"},
    {"type": "reasoning", "id": "r", "summary": []},
    {"type": "item_reference", "id": "x"},
    {"role": "tool", "content": None},
    {},
]


@pytest.mark.parametrize("seed", range(3))
async def test_random_calls_give_what_sqlite_gives(repo, tmp_path, seed):
    chance, settings = random.Random(seed), [None, {"limit": 3}, {"limit": 0}][seed]
    theirs = SQLiteSession("s", tmp_path / "db", session_settings=settings)
    ours = GitSession("s", repo, session_settings=settings)
    for _ in range(120):
        method, *args = chance.choice(
            [("add_items", chance.choices(ITEMS, k=chance.randrange(4)))] * 6
            + [("get_items", chance.choice([None, None, 0, 1, 2, 100, -1]))] * 6
            + [("pop_item",)] * 4
            + [("clear_session",)]
        )
        assert await getattr(ours, method)(*args) == await getattr(theirs, method)(*args)
        if chance.random() < 0.1:
            ours = GitSession("s", repo, session_settings=settings)
    theirs.close()


async def test_any_string_is_an_id_of_its_own(repo):
    ids = [
        "",
        "a",
        "A",
        "a/b",
        "a b",
        "../x",
        "main",
        "HEAD",
        "x.lock",
        "-x",
        "\ud83d",
        "\ud83e",
        "🙂" * 500,
        "İ" * 99,
    ]
    for each in ids:
        await GitSession(each, repo).add_items([{"role": "user", "content": ascii(each)}])
    for each in ids:
        assert await GitSession(each, repo).get_items() == [
            {"role": "user", "content": ascii(each)}
        ]


async def test_popping_and_clearing_keep_the_trail_and_sync(repo, tmp_path):
    here, there = GitSession("s", repo), GitSession("s", tmp_path / "there")
    await here.add_items([{"role": "user", "content": word} for word in "abc"])
    popped = await asyncio.gather(here.pop_item(), GitSession("s", repo).pop_item())
    assert {each["content"] for each in popped} == {"b", "c"}
    await here.clear_session()
    await there.add_items([{"role": "user", "content": "t"}])
    git(repo, "remote", "add", "origin", tmp_path / "there")
    await here.store.sync()
    assert await here.get_items() == await there.get_items() == [{"role": "user", "content": "t"}]
    assert subjects(repo, "agents/s/main")[:4] == ["user: t", "user: a", "user: b", "user: c"]


async def test_an_export_leaves_out_what_was_popped(repo):
    session = GitSession("s", repo)
    await session.add_items([user("Hi."), assistant("Wrong.")])
    await session.pop_item()
    await session.add_items([assistant("Right.")])
    example = json.loads(await export(session.store, "openai", "main"))
    assert [each["content"] for each in example["messages"]] == ["Hi.", "Right."]


async def test_the_path_of_a_sqlite_session_is_refused_clearly(tmp_path):
    with pytest.raises(ValueError, match="path of a folder"):
        GitSession("s", ":memory:")
    (file := tmp_path / "old.db").touch()
    with raises("conflict", "is a file"):
        await GitSession("s", file).get_items()


async def test_an_integer_id_and_a_purge(repo):
    await GitSession(42, repo).add_items([user("My secret.")])
    await GitSession(421, repo).add_items([user("Another.")])
    session = GitSession("42", repo)
    assert await session.pop_item() == user("My secret.")
    await session.purge()
    await session.purge()
    assert holders(repo, "My secret.") == []
    assert await GitSession(421, repo).get_items() == [user("Another.")]


async def test_it_follows_the_active_branch(repo):
    session = GitSession("s", repo)
    await session.add_items([user("One."), assistant("Two.")])
    [first, _] = await create_session(session.store).path()
    apeira("-C", repo, "--namespace", "agents/s", "fork", "retry", "--from", first.id)
    await session.add_items([assistant("Other.")])
    assert await session.get_items() == [user("One."), assistant("Other.")]
    assert subjects(repo, "agents/s/main")[-1] == "assistant: Two."


async def test_hidden_items_reach_no_other_agent(repo):
    session = GitSession("s", repo)
    await session.add_items([user("Cleared.")])
    await session.clear_session()
    await session.add_items([user("Kept."), assistant("Popped.")])
    await session.pop_item()
    assert await what_apeira_sends(session.store, "Go.") == [("user", "Kept."), ("user", "Go.")]


async def test_a_run_is_recorded_once_with_its_model_and_tokens(repo):
    session, agent = GitSession("s", repo), Agent("Guide", model=Scripted(), tools=[get_weather])
    result = await Runner.run(agent, "Oslo?", session=session)
    for recorder in (session, session, GitSession("s", repo)):
        await recorder.record_run(result, model="m1")
    totals = (await audit.stats(session.store)).by_model["m1"]
    assert (totals.turns, totals.tool_calls, totals.input_tokens) == (1, 1, 20)
    assert len(await session.get_items()) == 4


@pytest.mark.parametrize("limit", [2, 3, 6])
@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_a_limit_cuts_no_result_from_its_call_and_compaction_runs(
    repo, tmp_path, limit, is_wrapped
):
    async def sent_with(session):
        sent, compactions = [], []

        class Recording(Scripted):
            async def get_response(self, system_instructions, input, *args, **options):
                sent.append([each.get("type") for each in input])
                return await super().get_response(system_instructions, input)

        async def compact(**request):
            compactions.append(len(request["input"]))
            return SimpleNamespace(output=[{"role": "user", "content": "A summary."}])

        if is_wrapped:
            session = OpenAIResponsesCompactionSession(
                "s",
                session,
                client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
                compaction_mode="input",
                should_trigger_compaction=lambda _: len(sent) == 6,
            )
        for _ in range(4):
            agent = Agent("Guide", model=Recording(), tools=[get_weather])
            await Runner.run(agent, "Oslo?", session=session)
        return sent, compactions

    sent, compactions = await sent_with(GitSession("s", repo, {"limit": limit}))
    assert all(e.count("function_call") == e.count("function_call_output") for e in sent)
    assert len(compactions) == (is_wrapped and limit != 3)  # The SDK needs a whole turn in view.
    theirs = SQLiteSession("s", tmp_path / "db", session_settings={"limit": limit})
    assert (sent, compactions) == await sent_with(theirs)
    theirs.close()
