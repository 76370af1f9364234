"""Pulls, `auto_sync` and watching, beside live turns."""

import asyncio
from contextlib import aclosing

import pytest

from apeira import SessionError, approve, create_agent, create_session, entry, mem, run, tool, user
from apeira.testing import scripted, tool_call
from apeira_gitstore import RefChange, auto_sync, git_storage
from support import apeira_process, assert_healthy, eventually, hook, raises, subjects
from support.gate import Gate


def agent_on(session, *replies, plugins=()):
    agent = create_agent(
        runner=scripted(*replies), storage=session.storage, plugins=[session.plugin, *plugins]
    )
    agent.updates = []
    agent.subscribe("session.update", agent.updates.append)
    return agent


async def push_state(machine, **state):
    await machine.session.storage.append(entry("state", state))
    await machine.store.sync()


async def test_the_state_follows_a_pull(pair):
    here, there = pair
    async with agent_on(here.session) as agent:
        await here.store.pull()
        await push_state(there, city="Oslo")
        await here.store.pull()
        assert agent.state.get() == {"city": "Oslo"}
    assert [(each.ref, each.state) for each in agent.updates] == [("main", {"city": "Oslo"})]


@pytest.mark.parametrize("puller", ["this store", "another process"])
async def test_a_pull_applies_after_a_live_turn_and_half_a_turn_is_not_pushed(pair, hub, puller):
    here, there = pair
    await here.say("h")
    await there.say("t")
    await push_state(there, city="Oslo")
    gate = Gate("answer")
    agent = agent_on(here.session, gate)
    turn = asyncio.create_task(run(agent, user("question")))
    await gate.reached()
    if puller == "this store":
        assert (await here.store.sync()).branches["main"].action == "deferred"
    else:
        done = await asyncio.to_thread(apeira_process, "-C", here.path, "sync")
        assert "after the running turn" in done.stdout
    assert await here.said() == "a b h question"
    assert subjects(hub, "main")[-1] == "user: h"
    gate.open()
    await turn
    assert await here.said() == "a b t h question answer"
    assert agent.state.get() == {"city": "Oslo"}
    assert "incoming" not in here.git("for-each-ref")
    assert_healthy(here.path)


async def test_a_hook_may_sync_inside_its_own_turn(pair, hub):
    here, there = pair

    class Syncing:
        name = "syncing"

        async def on_finish(self, turn, result):
            await here.store.sync()

    await there.say("t")
    await there.store.push()
    await run(agent_on(here.session, "answer", plugins=[Syncing()]), user("question"))
    await there.store.pull()
    assert await here.said() == await there.said() == "a b t question answer"


async def test_auto_sync_pulls_before_a_turn_and_pushes_after_it(pair, hub):
    here, there = pair
    await there.say("t")
    await push_state(there, city="Oslo")
    plugin = auto_sync(here.store, wait=30)
    async with agent_on(here.session, "answer", "afresh", plugins=[plugin]) as agent:
        await run(agent, user("question"))
        assert [item["content"] for item in agent.runner.requests[0].input][-2:] == [
            "t",
            "question",
        ]
        assert agent.state.get() == {"city": "Oslo"}
        await eventually(lambda: subjects(hub, "main")[-1] == "assistant: answer")
        await agent.reset()
        await run(agent, user("again"))
        await agent.reset()
    await there.store.pull()
    detached, _ = await there.session.refs()
    assert await there.said(detached) == "again afresh"


async def test_auto_sync_goes_on_offline_and_catches_up(pair, hub, monkeypatch, caplog):
    monkeypatch.setattr("apeira_gitstore.store.auto_sync.FIRST_RETRY_SECONDS", 0.05)
    here, _ = pair
    away = hub.rename(hub.with_name("away"))
    async with agent_on(here.session, "one", "two", plugins=[auto_sync(here.store)]) as agent:
        await run(agent, user("first"))
        await run(agent, user("second"))
        away.rename(hub)
        await eventually(lambda: subjects(hub, "main")[-1] == "assistant: two")
    assert caplog.text.count("Not synced") == 1


async def test_a_turn_does_not_wait_for_a_remote_that_hangs(pair, hub, tmp_path):
    here, _ = pair
    script = f'until [ -e {tmp_path}/back ]; do sleep 0.05; done; exec git upload-pack "$@"'
    here.git("config", "remote.origin.uploadpack", hook(tmp_path, "slow", script))
    async with agent_on(here.session, "one", plugins=[auto_sync(here.store, wait=0.05)]) as agent:
        result = await run(agent, user("first"))
        assert result.text == "one"
        assert "did not answer in time" in result.warnings[0]
        (tmp_path / "back").touch()
    assert subjects(hub, "main")[-1] == "assistant: one"


async def test_watch_tells_of_what_git_does(pair):
    here, there = pair
    old = here.git("rev-parse", "main")
    await there.say("t")
    await there.store.push()
    new = there.git("rev-parse", "main")
    async with aclosing(here.store.watch()) as changes, asyncio.timeout(60):
        first = asyncio.ensure_future(anext(changes))
        watcher = (await here.store.backend.open()).repository.watcher
        await eventually(lambda: watcher._listeners)
        here.git("pull")
        assert await first == RefChange("branch", "main", old, new)
        here.git("branch", "deep/side", old)
        assert await anext(changes) == RefChange("branch", "deep/side", None, old)
        here.git("pack-refs", "--all")
        here.git("switch", "deep/side")
        assert await anext(changes) == RefChange("head", "deep/side", new, old)
        here.git("branch", "-D", "main")
        assert await anext(changes) == RefChange("branch", "main", new, None)
        here.git("switch", "--detach", new)
        assert await anext(changes) == RefChange("head", None, old, new)


async def test_a_watching_session_follows_its_branch_and_no_other(pair):
    here, there = pair
    session = create_session(git_storage(here.path), watch=True)
    async with agent_on(session, "answer") as agent:
        await run(agent, user("question"))
        await push_state(there, city="Oslo")
        here.git("pull", "--no-rebase")
        await eventually(lambda: agent.state.get() == {"city": "Oslo"})
        here.git("switch", "-c", "elsewhere", "HEAD~1")
        await here.session.storage.append(entry("state", {"city": "Bergen"}))
        await eventually(lambda: agent.state.get() == {"city": "Bergen"})
    assert [each.ref for each in agent.updates] == ["main", "main"]


async def test_many_watching_sessions_share_one_watcher(repo):
    sessions = [
        create_session(git_storage(repo, namespace=f"n{n}"), "main", watch=True) for n in range(150)
    ]
    agents = [agent_on(session) for session in sessions]
    for agent in agents:
        await agent.init()
    writer = create_session(git_storage(repo, namespace="n149"), "main")
    await writer.storage.append(entry("state", {"n": 149}))
    await eventually(lambda: agents[-1].updates)
    for agent in agents:
        await agent.stop()
    assert sum(len(agent.updates) for agent in agents) == 1


def test_only_git_can_be_watched():
    with raises("storage", "Only a Git store"):
        create_session(mem(), watch=True)


async def test_auto_sync_does_not_seed_a_history_that_another_machine_began(machine):
    for each in [await machine("here"), await machine("there")]:
        plugins = [each.session.plugin, auto_sync(each.store, wait=30)]
        seed = {"initial_input": [user("seed")], "initial_state": {"runs": 0}}
        async with create_agent(
            runner=scripted(), storage=each.session.storage, plugins=plugins, **seed
        ) as agent:
            agent.state.update({"runs": agent.state.get()["runs"] + 1})
    assert (await each.said(), agent.state.get()) == ("seed", {"runs": 2})


async def test_a_turn_on_a_detached_head_gets_its_branch_only_once_it_has_ended(pair):
    here, _ = pair
    await here.session.storage.clear()
    turn = asyncio.create_task(
        run(agent_on(here.session, gate := Gate("answer")), user("question"))
    )
    await gate.reached()
    report = await here.store.sync()
    assert (list(report.branches), len(report.detached)) == (["main"], 1)
    gate.open()
    await turn
    assert len((await here.store.sync()).branches) == 2


async def test_auto_sync_waits_its_turn_behind_other_conversations(pair, tmp_path):
    here, there = pair
    names = [f"chat-{number}" for number in range(6)]
    for name in names:
        await run(agent_on(create_session(there.store.conversation(name), "main"), "a"), user("q"))
    await there.store.sync()
    script = 'sleep 0.4; exec git upload-pack "$@"'
    here.git("config", "remote.origin.uploadpack", hook(tmp_path, "slow", script))

    async def turn(name):
        session = create_session(chat := here.store.conversation(name), "main")
        agent = agent_on(session, "b", plugins=[auto_sync(chat, wait=2)])
        assert not (await run(agent, user("again"))).warnings
        return agent, len(await session.build_input())

    agents, lengths = zip(*await asyncio.gather(*map(turn, names)), strict=True)
    here.git("config", "--unset", "remote.origin.uploadpack")
    await asyncio.gather(*(each.stop() for each in agents))
    assert set(lengths) == {4}


async def test_with_auto_sync_a_tool_starts_only_once_the_remote_has_its_approval(
    pair, hub, caplog
):
    here, _ = pair
    seen = []

    @tool(needs_approval=True)
    def refund() -> str:
        seen.append(subjects(hub, "main")[-1])
        return "Done."

    runner, plugins = scripted(tool_call("refund"), "ok"), [auto_sync(here.store, wait=30)]
    agent = create_agent(
        runner=runner, storage=here.session.storage, tools=[refund], plugins=plugins
    )
    await run(agent, user("Refund"))
    away = hub.rename(hub.with_name("away"))
    [call] = await agent.pending()
    with pytest.raises(SessionError, match="still waits"):
        await run(agent, approve(call.call_id))
    await agent.stop()
    assert "What is new is only in" in caplog.text
    away.rename(hub)
    async with agent:
        await run(agent, approve(call.call_id))
    assert [each.split(":")[:2] for each in seen] == [["approval", " approved"]]
