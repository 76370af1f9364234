import asyncio
import shlex
import shutil
from itertools import count

import pytest

from apeira import (
    RunnerResult,
    SessionError,
    approve,
    assistant,
    create_agent,
    create_session,
    entry,
    run,
    tool,
    tool_context,
    user,
)
from apeira.testing import scripted, tool_call
from apeira_gitstore import clone_store, git_storage, remote_storage
from apeira_gitstore.openai_agents import GitSession
from apeira_gitstore.replicas import running_turns
from apeira_gitstore.repo.git_process import Git
from support import assert_healthy, git, holders, say, subjects
from support.gate import Gate


@pytest.fixture
async def replica(url, tmp_path):
    stores, numbers = [], count()

    def replica(address=url, **options):
        stores.append(remote_storage(address, cache=tmp_path / f"cache{next(numbers)}", **options))
        return stores[-1]

    yield replica
    for each in stores:
        await each.aclose()


@pytest.fixture
def commands(monkeypatch):
    """The fetches and pushes that were run."""
    seen, real = [], Git.run

    def spy(self, *command, **options):
        seen.extend({"fetch", "push"} & {*command})
        return real(self, *command, **options)

    monkeypatch.setattr(Git, "run", spy)
    return seen


async def echo(context):
    said = [each["content"] for each in context.input if each.get("role") == "user"]
    return RunnerResult([assistant(" ".join(said))])


def session_on(store, name="chat"):
    return create_session(store.conversation(name), "main")


def agent_on(store, name="chat", runner=echo, tools=()):
    return create_agent(runner=runner, storage=session_on(store, name).storage, tools=tools)


async def ask(store, text, name="chat", **options):
    return (await run(agent_on(store, name, **options), user(text))).text


@pytest.mark.both_transports
async def test_each_request_sees_what_any_replica_has_acknowledged(replica, hub, commands):
    a, b = replica(), replica()
    assert await ask(a, "one") == "one"
    assert subjects(hub, "chat/main")[-1] == "assistant: one"
    assert await ask(b, "two") == "one two"
    commands.clear()
    assert await ask(a, "three") == "one two three"
    assert commands == ["fetch", "push", "push"]

    second = next(e for e in await session_on(b).path() if e.data.get("content") == "two")
    await session_on(b).fork("edit", before=second.id)
    await b.conversation("chat").update_info(title="Edited")
    assert await ask(a, "four") == "one four"
    assert (await a.conversation("chat").info()).title == "Edited"
    await session_on(a).checkout(second.id)
    assert await ask(b, "detached") == "one two detached"
    assert await ask(a, "still") == "one two detached still"
    await a.rename("chat", "renamed")
    assert [each.name for each in await replica().conversations()] == ["renamed"]
    assert [each.conversation for each in await replica().search("four")] == ["renamed"]
    assert_healthy(hub, only_namespaces=True)


async def test_with_no_remote_no_model_is_asked_and_no_tool_runs(replica, hub):
    ran, store = [], replica()

    @tool
    def pay() -> str:
        ran.append(1)
        return "Paid."

    def goes_down(request):
        hub.rename(hub.with_name("away"))
        return tool_call("pay")

    await ask(store, "one")
    for runner, requests in ((scripted(goes_down), 1), (scripted("never"), 0)):
        with pytest.raises(SessionError) as raised:
            await ask(store, "two", runner=runner, tools=[pay])
        assert (raised.value.code, len(runner.requests), ran) == ("storage", requests, [])
    hub.with_name("away").rename(hub)
    assert await ask(store, "three") == "one two three"


async def test_a_turn_waits_for_another_replicas_however_long_that_is_silent(replica, monkeypatch):
    monkeypatch.setattr(running_turns, "TURN_TIMEOUT_SECONDS", 2)
    a, b, gate = replica(), replica(), Gate("slow")
    first = asyncio.create_task(ask(a, "one", runner=scripted(gate)))
    await gate.reached()
    with pytest.raises(SessionError, match="turn is running"):
        await session_on(b).storage.append(entry("input", user("between")))
    await session_on(b).fork("copy", checkout=False)
    for change in (b.rename("chat", "other"), b.purge("chat")):
        with pytest.raises(SessionError, match="turn is running"):
            await change
    second = asyncio.create_task(ask(b, "two"))
    await asyncio.sleep(3)
    gate.open()
    assert await asyncio.gather(first, second) == ["slow", "one two"]


async def test_a_silent_turn_is_taken_over_and_then_stores_nothing(replica, monkeypatch):
    a, b, gate = replica(), replica(), Gate("late")
    first = asyncio.create_task(ask(a, "one", runner=scripted(gate)))
    await gate.reached()
    monkeypatch.setattr(running_turns, "TURN_TIMEOUT_SECONDS", 0.2)
    assert await ask(b, "two") == "one two"
    gate.open()
    with pytest.raises(SessionError, match="Another replica"):
        await first
    assert "late" not in str(await session_on(a).build_input())


async def test_a_fork_from_inside_a_turn_is_not_busy(replica):
    a, b = replica(), replica()
    await ask(a, "one")
    reply = [each for each in await session_on(a).path() if each.type == "input"][-1]
    await session_on(a).fork("again", before=reply.id)
    async with asyncio.timeout(10):
        assert (await run(agent_on(b))).text == "one"


async def test_an_approved_call_runs_once_on_any_branch_and_replica(replica, hub):
    contexts, a, b = [], replica(), replica()

    @tool(needs_approval=True)
    def refund() -> str:
        contexts.append((tool_context(), git(hub, "log", "--branches", "--format=%an %s")))
        return "Refunded."

    await ask(a, "Refund", runner=scripted(call := tool_call("refund")), tools=[refund])
    await session_on(a).fork("other", checkout=False)
    agents = []
    for store, branch in ((a, "main"), (b, "other")):
        await (session := session_on(store)).checkout(branch)
        agents.append(create_agent(runner=echo, storage=session.storage, tools=[refund]))
    turns = (run(each, approve(call["call_id"]), author="Agent <s@x.invalid>") for each in agents)
    outcomes = await asyncio.gather(*turns, return_exceptions=True)
    assert [each.code for each in outcomes if isinstance(each, SessionError)] == ["conflict"]
    [(context, log)] = contexts
    assert (context.call_id, context.conversation) == (call["call_id"], "chat")
    assert "Agent approval: approved" in log


async def test_requests_at_once_share_fetches_and_pushes(replica, commands):
    store = replica()
    for text in ("one", "two"):
        replies = await asyncio.gather(*(ask(store, text, f"chat-{n}") for n in range(30)))
    assert set(replies) == {"one two"}
    assert len(commands) < 60  # Of 270, one at a time.


async def test_the_cache_has_only_what_was_asked_for_and_may_go(replica):
    a, b = replica(), replica()
    await ask(a, "mine", "users/1/chat")
    await ask(a, "theirs", "users/2/chat")
    assert [each.name for each in await b.conversations(prefix="users/1/")] == ["users/1/chat"]
    [folder] = b.path.glob("replica-*")
    assert holders(folder, "mine")
    assert not holders(folder, "theirs")

    def deletes_it(request):
        shutil.rmtree(b.path)
        return "gone"

    assert await ask(b, "again", "users/1/chat", runner=scripted(deletes_it)) == "gone"
    [folder] = b.path.glob("replica-*")
    shutil.rmtree(folder / "objects/pack")
    assert await ask(b, "more", "users/1/chat") == "mine again more"

    small = replica(max_bytes=1)
    assert await ask(small, "last", "users/1/chat") == "mine again more last"
    await small.aclose()
    assert not list(small.path.glob("replica-*"))


async def test_a_purge_reaches_the_remote_and_every_cache(replica, hub):
    a, b, c = replica(), replica(), replica()
    await ask(a, "xylophone password=Zq81kkLp0x", "users/1/chat")
    await session_on(a, "users/1/chat").fork("deleted", checkout=False)
    await session_on(a, "users/1/chat").delete("deleted")
    await ask(a, "kept", "users/2/chat")
    await session_on(b, "users/1/chat").path()
    receipt = await c.purge("users/1")
    assert receipt.branches == ["users/1/chat/main"]
    assert "users/1" not in git(hub, "for-each-ref").replace("%2F", "/")
    assert "xylophone" not in git(hub, "log", "--all", "-p")
    assert await ask(b, "on", "users/2/chat") == "kept on"
    assert await session_on(a, "users/1/chat").path() == []
    for folder in (each for store in (a, b, c) for each in store.path.glob("replica-*")):
        assert not holders(folder, "xylophone")
    assert await ask(a, "new", "users/1/chat") == "new"
    await b.redact("kept")
    assert "kept" not in await ask(a, "then", "users/2/chat")


async def test_a_clone_of_the_remote_works_beside_the_replicas(replica, hub, tmp_path):
    store = replica()
    await ask(store, "one")
    laptop = await clone_store(str(hub), tmp_path / "laptop")
    assert await ask(laptop, "two") == "one two"
    await laptop.sync()
    assert await ask(store, "three") == "one two three"
    await laptop.sync()
    await laptop.purge("chat")
    await laptop.push(redacted=True)
    assert await ask(store, "anew") == "anew"


async def test_a_purge_takes_a_clones_trash_and_reports_a_tag(replica, hub, tmp_path):
    store = replica()
    await ask(store, "xylophone")
    laptop = await clone_store(str(hub), tmp_path / "laptop")
    await laptop.rename("chat", "renamed")
    await laptop.sync()
    git(hub, "tag", "mark", "renamed/main")
    [leftover] = (await store.purge("renamed")).leftovers
    git(laptop.path, *shlex.split(leftover.command)[1:])
    assert "xylophone" not in git(hub, "log", "--all", "-p")


async def test_a_clones_purge_takes_the_work_that_servers_have_on_no_branch(replica, hub, tmp_path):
    store = replica()
    await ask(store, "one")
    session = create_session(store.conversation("chat"))
    await session.fork("side")
    await ask(store, "xylophone")
    await session.checkout("main")
    await session.delete("side")
    await session.storage.clear()
    await ask(store, "xylophone")
    laptop = await clone_store(str(hub), tmp_path / "laptop")
    await laptop.purge("chat")
    await laptop.push(redacted=True)
    assert "xylophone" not in git(hub, "log", "--all", "-p")


async def test_a_clones_redaction_is_not_done_while_work_on_no_branch_has_the_text(
    replica, hub, tmp_path
):
    session = create_session(replica().conversation("chat"), "main")
    await say(session, "The PIN is 7319.")
    await session.fork("side")
    await say(session, "Again: 7319.")
    await session.checkout("main")
    await session.delete("side")
    laptop = await clone_store(str(hub), tmp_path / "laptop")
    await laptop.redact("7319.")
    [erasure] = (await laptop.push(redacted=True)).erasures
    assert (erasure.state, erasure.remaining) == ("unpushed", ("unbranched work of chat",))
    await laptop.redact("7319.")
    await laptop.push(redacted=True)
    assert [each.state for each in await laptop.erasures()] == ["done", "done"]
    assert "7319." not in git(hub, "log", "--all", "-p")


async def test_a_call_that_ran_on_a_branch_which_a_clone_deleted_runs_no_more(
    replica, hub, tmp_path
):
    store, ran = replica(), []
    tools = [tool(lambda: ran.append(1), name="refund", needs_approval=True)]
    asking = agent_on(store, runner=scripted(tool_call("refund")), tools=tools)
    await run(asking, user("Refund it."))
    [call], session = await asking.pending(), create_session(store.conversation("chat"))
    await session.fork("side")
    await run(agent_on(store, runner=scripted("Done."), tools=tools), approve(call.call_id))
    await session.checkout("main")
    laptop = await clone_store(str(hub), tmp_path / "laptop")
    await create_session(laptop.conversation("chat")).delete("side")
    await laptop.sync()
    with pytest.raises(SessionError, match="approved already"):
        await run(agent_on(replica(), runner=scripted("Done."), tools=tools), approve(call.call_id))
    assert ran == [1]


async def test_a_repeated_turn_goes_on_only_if_it_had_failed(replica):
    store = replica()

    def attempt(reply):
        return run(agent_on(store, runner=scripted(reply)), user("Hi"), entry_id="p1")

    with pytest.raises(ValueError, match="down"):
        await attempt(ValueError("down"))
    await attempt("Hello")
    with pytest.raises(SessionError, match="had its turn"):
        await attempt("Hello again")
    assert len(await session_on(store).build_input()) == 2


async def test_each_tenant_has_its_own_repository(replica, tmp_path):
    for tenant in ("acme", "zeta"):
        await git_storage(tmp_path / tenant, bare=True).names()
    store = replica(lambda name: tmp_path / name.split("/")[0])
    await ask(store, "a", "acme/chat")
    await ask(store, "z", "zeta/chat")
    assert await git_storage(tmp_path / "acme").names() == ["acme/chat"]
    assert [each.name for each in await store.conversations(prefix="zeta/")] == ["zeta/chat"]
    with pytest.raises(SessionError, match="each tenant"):
        await store.conversations()
    await GitSession("acme/42", store).add_items([user("Hi")])
    await store.purge("acme", "agents/acme")
    assert await git_storage(tmp_path / "acme").names() == []


async def test_a_password_in_the_address_is_in_no_error_and_no_file(replica, http_url):
    store = replica(http_url.replace("://", "://someone:hunter2@"))
    with pytest.raises(SessionError) as raised:
        await ask(store, "one")
    assert "hunter2" not in str(raised.value)
    assert not [e for e in store.path.rglob("*") if e.is_file() and b"hunter2" in e.read_bytes()]


async def test_each_framework_takes_it_in_place_of_a_path(replica):
    from langgraph.graph import START, MessagesState, StateGraph

    from apeira_gitstore.langgraph import GitSaver

    a, b = replica(), replica()
    await GitSession("Some One", a).add_items([{"role": "user", "content": "hi"}])
    assert len(await GitSession("Some One", b).get_items()) == 1
    await GitSession("Some One", b).purge()
    assert await GitSession("Some One", a).get_items() == []

    gate = Gate("")

    async def model(state):
        if state["messages"][-1].content == "slow":
            await gate(None)
        return {"messages": [("ai", str(len(state["messages"])))]}

    builder = StateGraph(MessagesState).add_node(model).add_edge(START, "model")
    graphs = [builder.compile(GitSaver(each)) for each in (a, b)]

    async def invoke(graph, text):
        config = {"configurable": {"thread_id": "t"}}
        return (await graph.ainvoke({"messages": text}, config, durability="sync"))["messages"][-1]

    assert [(await invoke(each, "hi")).content for each in graphs] == ["1", "3"]
    overtaken = asyncio.create_task(invoke(graphs[0], "slow"))
    await gate.reached()
    assert (await invoke(graphs[1], "quick")).content == "6"
    gate.open()
    with pytest.raises(SessionError, match="Another run"):
        await overtaken
