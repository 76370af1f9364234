"""Erasing the frameworks' conversations, by the names in their manuals and while they run."""

import asyncio

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from apeira_gitstore import git_storage
from apeira_gitstore.langgraph import GitSaver
from apeira_gitstore.openai_agents import GitSession
from support import holders, raises
from support.graphs import chat_graph

SECRET = "Zq7-hunter2"


def thread(id):
    return {"configurable": {"thread_id": id}}


async def start(repo, *ids):
    for id in ids:
        await chat_graph(GitSaver(repo)).ainvoke({"messages": f"Of {id}."}, thread(id))


@pytest.fixture
async def store(repo):
    """Threads of two users. `users/42/old` has the name that release 0.3 gave it."""
    await start(repo, "users/42", "users/42/new", "users/42/old", "users/421/a")
    await (store := GitSaver(repo).store).rename("users/42/old", "users+42+old")
    return store


async def test_a_thread_is_named_by_its_id_and_an_earlier_name_goes_on(repo, store):
    graph = chat_graph(saver := GitSaver(repo))
    result = await graph.ainvoke({"messages": "More."}, thread("users/42/old"))
    assert result["messages"][0].text == "Of users/42/old."
    assert await store.names() == ["users+42+old", "users/42", "users/42/new", "users/421/a"]
    ids = {each.config["configurable"]["thread_id"] async for each in saver.alist(None)}
    assert ids == {"users/42", "users/42/new", "users/42/old", "users/421/a"}


@pytest.mark.parametrize("is_whole_store", [False, True])
async def test_a_purge_takes_every_thread_under_an_id(repo, store, is_whole_store):
    if is_whole_store:
        await git_storage(repo).purge("langgraph/users/42", missing_ok=True)
    else:
        await store.purge("users/42", missing_ok=True)
    assert await store.names() == ["users/421/a"]
    assert holders(repo, "Of users/42/", "Of users/42.") == []


async def test_deleting_a_thread_takes_no_other(repo, store):
    for id in ("users/42", "users/42/old"):
        await GitSaver(repo).adelete_thread(id)
    assert await store.names() == ["users/42/new", "users/421/a"]


async def test_a_name_that_could_be_two_threads_is_refused(repo, store):
    await start(repo, "users+42+old")
    with raises("ambiguous", "whose id is 'users/42/old'"):
        await store.purge("users+42+old")


async def test_a_purge_finds_sessions_whose_names_have_a_digest(repo):
    for id in ("users/42/a", "users/42/B", "users/421/a"):
        await GitSession(id, repo).add_items([{"role": "user", "content": f"Of {id}."}])
    await git_storage(repo).purge("agents/users/42")
    assert holders(repo, "users/42/") == []
    assert len(await GitSession("users/421/a", repo).get_items()) == 1


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("kind", ["purge", "redaction"])
async def test_a_run_that_is_still_going_stores_nothing_that_was_erased(repo, kind, durability):
    saver = GitSaver(repo)

    async def repeat(state):
        if len(state["messages"]) > 2:
            await asyncio.sleep(0.1)  # Its checkpoint is stored in the background.
            await (saver.store.purge("t") if kind == "purge" else saver.store.redact(SECRET))
        return {"messages": [("ai", f"You said {state['messages'][0].text}")]}

    builder = StateGraph(MessagesState).add_sequence([repeat, ("again", lambda state: state)])
    graph = builder.add_edge(START, "repeat").compile(checkpointer=saver)
    await graph.ainvoke({"messages": SECRET}, thread("t"), durability=durability)
    running = graph.ainvoke({"messages": "More."}, thread("t"), durability=durability)
    if kind == "purge":
        with raises("conflict", "during this run"):
            await running
        assert await saver.store.names() == []
        await graph.ainvoke({"messages": "Afresh."}, thread("t"), durability=durability)
    else:
        await running
    assert holders(repo, SECRET) == []
