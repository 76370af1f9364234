"""`GitConversationStore`, under a real agent and beside pydantic-ai's store in memory."""

import asyncio
import os
import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, UserError
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel as ToolCallingModel
from pydantic_ai.providers.openai import OpenAIProvider

from apeira_gitstore import audit
from apeira_gitstore.pydantic_ai import GitConversationStore
from support import apeira, assert_healthy, git, holders, raises, subjects
from support.typed_values import Box, Size

NOW = datetime(2026, 1, 2, tzinfo=UTC)


def get_weather(city: str) -> dict:
    """Get the weather in a city."""
    return {"sky": "sunny", "at": NOW, "raw": b"\xff\x00", "wind": Box(Size.SMALL)}


async def turn(store, prompt, id="c", agent=None):
    agent = agent or Agent(ToolCallingModel(custom_output_text="Fine."), tools=[get_weather])
    conversation = await store.load(id) or Conversation(conversation_id=id)
    await store.save(result := await agent.run(prompt, conversation=conversation))
    return result


async def prompts(store, id="c"):
    parts = (part for each in (await store.load(id)).messages for part in each.parts)
    return [part.content for part in parts if isinstance(part, UserPromptPart)]


async def test_an_agent_with_tools_and_a_fork(repo):
    store, image = (
        GitConversationStore(repo),
        BinaryContent(b"\xff\xfe" * 99, media_type="image/png"),
    )
    await turn(store, "Weather in Zürich?")
    result = await turn(store, ["And here?", image])
    assert (await GitConversationStore(repo).load("c")).messages == result.all_messages()
    assert [each.partition(":")[0] for each in subjects(repo, "pydantic-ai/c/main")][-6:] == [
        *("user", "call", "result", "assistant", "user", "assistant")
    ]
    assert len(git(repo, "grep", "Zürich", "pydantic-ai/c/main").splitlines()) == 1

    await store.fork("c", at=4, new_conversation_id="f")
    await turn(store, "In the fork.", "f")
    base = git(repo, "merge-base", "pydantic-ai/c/main", "pydantic-ai/f/main")
    assert subjects(repo, base)[-1] == "assistant: Fine."
    tokens = (await audit.stats(store.store)).by_model["test"].input_tokens
    assert tokens == sum([(await store.load(id)).usage.input_tokens for id in "cf"])

    turns = (await audit.stats(store.store, by="conversation")).groups
    assert [each.turns for each in turns.values()] == [2, 1]

    await store.delete("c")
    assert holders(repo, "And here?") == []
    assert await prompts(store, "f") == ["Weather in Zürich?", "In the fork."]
    assert_healthy(repo, only_namespaces=True)


async def test_a_rewritten_history_is_a_git_branch(repo):
    store = GitConversationStore(repo)
    await turn(store, "One.")
    second = await turn(store, "Two.")
    await store.branch("c", at=4, expected_revision=second.conversation.revision)
    await turn(store, "Other.")
    await store.update("c", title="Weather")
    active = (await store.store.conversation("c").info()).active_branch
    assert "user: Other." in subjects(repo, f"pydantic-ai/c/{active}")
    assert "user: Two." not in subjects(repo, f"pydantic-ai/c/{active}")
    assert "user: Two." in subjects(repo, "pydantic-ai/c/main")
    assert "Weather" in apeira("-C", repo, "ls").stdout


async def test_a_run_that_waits_for_approval_goes_on_after_a_restart(repo):
    agent = Agent(ToolCallingModel(), output_type=[str, DeferredToolRequests])
    agent.tool_plain(requires_approval=True)(get_weather)
    result = await turn(GitConversationStore(repo), "Weather?", agent=agent)
    loaded = await GitConversationStore(repo).load("c")
    assert loaded.deferred_tool_requests == result.output
    assert loaded.usage == result.conversation.usage


@pytest.mark.parametrize("seed", range(4))
async def test_random_operations_agree_with_the_store_in_memory(repo, seed):
    async def run(open_store):
        chance, seen, stale = random.Random(seed), [], {}
        for step in range(45):
            store, id, other = open_store(), chance.choice(IDS), chance.choice(IDS)
            try:
                await operate(store, chance, step, id, other, stale)
            except UserError as error:
                seen.append(type(error))
            seen.append([await state_of(store, each) for each in await store.list_conversations()])
        return seen

    memory, ours = InMemoryConversationStore(), GitConversationStore(repo)
    found = await run(lambda: ours if seed % 2 else GitConversationStore(repo))
    assert found == await run(lambda: memory)


IDS = ["a", "a/b", "A", "main"]


async def operate(store, chance, step, id, other, stale):
    loaded = await store.load(id, limit=chance.choice([None, None, 2]))
    record, revision = await store.read_record(id), loaded and loaded.revision
    match chance.choice(["save"] * 5 + ["stale", "branch", "back", "fork", "update", "delete"]):
        case "save":
            conversation = loaded or Conversation(conversation_id=id)
            stale[id] = replace(conversation, messages=list(conversation.messages))
            conversation.messages.append(ModelRequest([UserPromptPart(f"{step}?", timestamp=NOW)]))
            conversation.messages.append(ModelResponse([TextPart(f"{step}!")], timestamp=NOW))
            await store.save(conversation, scope=chance.choice([None, None, "u1"]))
        case "stale" if id in stale:
            await store.save(stale[id])
        case "branch":
            await store.branch(id, at=chance.randrange(4), expected_revision=revision)
        case "back" if record and record.branches:
            tip = chance.choice(record.branches)
            await store.branch(id, from_entry=tip, expected_revision=revision)
        case "fork":
            await store.fork(id, at=chance.choice([None, 0, 1]), new_conversation_id=other)
        case "update":
            title, metadata = chance.choice([None, "Title"]), chance.choice([None, {}, {"a": None}])
            await store.update(id, title=title, metadata=metadata, expected_title=None)
        case "delete":
            await store.delete(id)


async def state_of(store, record):
    ends = (record.head_id, *record.branches)
    lines = [[each.message for each in await store.read_history(end)] for end in ends]
    fields = ("conversation_id", "scope", "title", "metadata", "forked_from", "usage")
    return lines, [getattr(record, each) for each in fields]


async def test_of_many_saves_at_once_one_wins(repo):
    await turn(GitConversationStore(repo), "One.")
    stores = [GitConversationStore(repo) for _ in range(5)]
    copies = [await each.load("c") for each in stores]
    for number, each in enumerate(copies):
        each.messages.append(ModelRequest([UserPromptPart(str(number))]))
    saves = (store.save(each) for store, each in zip(stores, copies, strict=True))
    outcomes = await asyncio.gather(*saves, return_exceptions=True)
    assert sum(isinstance(each, ConversationConflict) for each in outcomes) == 4
    assert len(await prompts(stores[0])) == 2


async def test_two_machines_keep_both_lines_of_work(repo, tmp_path):
    git(tmp_path, "init", "--bare", remote := tmp_path / "remote.git")
    await turn(here := GitConversationStore(repo), "One.")
    git(repo, "remote", "add", "origin", remote)
    await here.store.sync()
    git(tmp_path, "clone", remote, tmp_path / "clone")
    there = GitConversationStore(tmp_path / "clone")
    await turn(here, "Here.")
    await turn(there, "There.")
    for each in (here, there, here):
        await each.store.sync()
    assert await prompts(here) == await prompts(there) == ["One.", "There."]
    await turn(here, "On.")
    record = await here.read_record("c")
    [left] = record.branches
    await here.branch("c", from_entry=left, expected_revision=record.revision)
    assert await prompts(here) == ["One.", "Here."]


async def test_redaction_reaches_bytes(repo):
    store, secret = GitConversationStore(repo), "hunter2-hunter2"
    await turn(store, ["Read.", BinaryContent(f"key={secret}".encode(), media_type="text/plain")])
    await store.store.redact(secret)
    [(_, file)] = await prompts(store)
    assert file.data.startswith(b"key=[redacted")
    assert holders(repo, secret, file.base64[:4] + "PWh1bnRl") == []


@pytest.mark.slow
async def test_against_a_real_model(repo):
    if not (url := os.environ.get("APEIRA_TEST_BASE_URL")):
        pytest.skip("needs a model server")
    provider = OpenAIProvider(base_url=url, api_key="none")
    agent = Agent(OpenAIChatModel("local", provider=provider), model_settings={"max_tokens": 400})
    store = GitConversationStore(repo)
    async with agent:
        result = await turn(store, "Say hello. /no_think", agent=agent)
    assert (await store.load("c")).messages == result.all_messages()
    assert (await audit.stats(store.store)).total.output_tokens > 0


async def test_a_sync_gives_no_owner_the_history_of_another(repo, tmp_path):
    stores = {"alice": GitConversationStore(repo), "bob": GitConversationStore(tmp_path / "b")}
    for owner, store in stores.items():
        messages = [ModelRequest([UserPromptPart(owner)])]
        await store.save(Conversation(messages=messages, conversation_id="c"), scope=owner)
    git(tmp_path / "b", "remote", "add", "origin", repo)
    await stores["bob"].store.sync()
    record = await stores["bob"].read_record("c")
    assert (record.scope, record.branches) == ("bob", [])


@pytest.mark.parametrize("text", ["request", "text", "2026-01-02", "parts"])
async def test_a_redaction_of_its_structure_is_refused(repo, text):
    store, message = (
        GitConversationStore(repo),
        ModelRequest([UserPromptPart("Hi.", timestamp=NOW)]),
    )
    await store.save(Conversation(messages=[message], conversation_id="c"))
    with raises("invalid_entry", "structure"):
        await store.store.redact(text)
