"""Sessions under a running agent, on every storage."""

import asyncio
from types import SimpleNamespace

import pytest

from apeira import BranchEvent, create_agent, entry, run, user
from apeira.session import cursor
from apeira.testing import scripted
from support import event_types, raises, said, say
from support.gate import Gate


def agent_of(session, *replies, plugins=(), **settings):
    plugins = [session.plugin, *plugins]
    return create_agent(
        runner=scripted(*replies), storage=session.storage, plugins=plugins, **settings
    )


async def test_state_and_events_follow_the_head(session):
    heard = []
    async with agent_of(session) as agent:
        for operation in ("fork", "checkout", "rebase"):
            agent.subscribe(f"session.{operation}", heard.append)
        await session.fork("side")
        agent.state.set({"on": "side"})  # Not awaited, and must not land on main.
        await session.checkout("main")
        assert agent.state.get() == await session.build_state() == {}
        await session.rebase("main", "side")
        assert agent.state.get() == {"on": "side"}
    assert heard == [
        BranchEvent("session.fork", "side", None, {}),
        BranchEvent("session.checkout", "main", None, {}),
        BranchEvent("session.rebase", "main", (await session.head()).target_id, {"on": "side"}),
    ]
    assert event_types(await session.session_storage.read()) == []


async def test_no_branch_moves_under_a_live_turn(session, reopen):
    await session.fork("side")
    await say(session, "s")
    await session.checkout("main")
    gate = Gate("a")
    agent = agent_of(session, gate)
    agent.send(user("u"))
    with raises("busy"):
        await session.checkout("side")
    with raises("busy"):
        await session.storage.clear()
    await gate.reached()
    other = reopen()
    before = list(await session.session_storage.read())
    for move in (
        session.checkout("side"),
        session.fork("new"),
        session.rebase("main", "side"),
        session.merge("side"),
        session.delete("side"),
        session.storage.clear(),
        other.rebase("main", "side"),
        other.merge("side"),
    ):
        with raises("busy"):
            await move
    assert list(await session.session_storage.read()) == before
    gate.open()
    await agent.wait()
    await session.merge("side")
    assert await said(session) == ["u", "a", "s"]


async def test_a_turn_that_died_leaves_the_session_free(session, reopen):
    await session.storage.append(entry("event", {"type": "turn.start", "turnId": "dead"}))
    revived = reopen()
    await revived.fork("side")
    assert (await run(agent_of(revived, "ok"), user("u"))).text == "ok"


async def test_two_turns_on_one_branch_do_not_interleave(session, reopen, monkeypatch):
    gate = Gate("a1")
    first = asyncio.create_task(run(agent_of(session, gate), user("u1")))
    await gate.reached()
    with monkeypatch.context() as patch:
        patch.setattr(cursor, "TURN_WAIT_SECONDS", 0.05)
        with raises("busy"):
            await run(agent_of(reopen(), "never"), user("refused"))
    second = asyncio.create_task(run(agent_of(reopen(), "a2"), user("u2")))
    await asyncio.sleep(0.05)
    gate.open()
    await asyncio.gather(first, second)
    assert await said(session) == ["u1", "a1", "u2", "a2"]


async def test_listeners_and_hooks_may_call_the_session(session):
    async def after_turn(event):
        if event.type == "turn.done":
            await session.fork("by-listener")

    async def after_fork(event):
        await session.checkout("main")

    checkpoint = SimpleNamespace(
        name="checkpoint",
        on_step_finish=lambda turn, step: session.path(),
        on_turn_finish=lambda turn, end: session.fork("by-hook", checkout=False),
    )
    agent = agent_of(session, "a", plugins=[checkpoint])
    agent.subscribe("apeira", after_turn)
    agent.subscribe("session.fork", after_fork)
    agent.send(user("u"))
    await asyncio.wait_for(agent.wait(), 30)
    assert sorted(await session.refs()) == ["by-hook", "by-listener", "main"]
    assert (await session.head()).ref == "main"


@pytest.mark.parametrize("ticks", range(0, 12, 2))
async def test_a_change_during_a_checkout_never_carries_state_across(session, ticks):
    async with agent_of(session) as agent:
        agent.state.set({"on": "main"})
        await session.fork("side")
        agent.state.set({"on": "side"})
        await agent.wait()
        moving = asyncio.create_task(session.checkout("main"))
        for _ in range(ticks):
            await asyncio.sleep(0)
        agent.state.update({"n": 1})
        await moving
    main, side = await session.build_state("main"), await session.build_state("side")
    assert (main["on"], side["on"], ("n" in main) + ("n" in side)) == ("main", "side", 1)
    assert agent.state.get() == main


@pytest.mark.parametrize("ticks", range(1, 6))
async def test_a_cancelled_write_leaves_the_session_where_the_store_is(session, reopen, ticks):
    for operation in (session.checkout, lambda: say(session, "maybe")):
        task = asyncio.create_task(operation())
        for _ in range(ticks):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        await say(session, "certain")
        assert await reopen().path() == await session.path()


async def test_a_turn_that_waits_for_its_branch_can_be_aborted(session, reopen):
    gate = Gate("a1")
    first, second = agent_of(session, gate), agent_of(reopen())
    first.send(user("u1"))
    await gate.reached()
    second.send(user("u2"))
    with raises("busy"):
        await asyncio.wait_for(second.stop(), 10)
    await first.stop()
