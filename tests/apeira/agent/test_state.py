import asyncio

import pytest

from apeira import create_agent, create_session, mem, run, tool, user
from apeira.testing import scripted, tool_call
from support import ListStorage, raises


async def stored(storage):
    return [each.data for each in await storage.read() if each.type == "state"]


async def test_each_change_is_stored_and_the_last_one_wins():
    storage = mem()
    async with create_agent(runner=scripted(), storage=storage, initial_state={"a": 1}) as agent:
        agent.state.update({"b": 1})
        agent.state.update({"b": True})
        agent.state.set({"c": [3]})
        agent.state.get()["c"].append("not stored")
    assert await stored(storage) == [{"a": 1}, {"a": 1, "b": 1}, {"a": 1, "b": True}, {"c": [3]}]
    async with create_agent(runner=scripted(), storage=storage, initial_state={"a": 1}) as agent:
        assert agent.state.get() == {"c": [3]}


async def test_an_update_before_init_builds_on_the_stored_state():
    storage = mem()
    for key in "ab":
        agent = create_agent(runner=scripted(), storage=storage)
        agent.state.update({key: 1})
        await agent.wait()
    assert (await stored(storage))[-1] == agent.state.get() == {"a": 1, "b": 1}


async def test_instructions_follow_the_state_that_a_plain_tool_sets():
    @tool
    def rename(name: str):
        agent.state.update({"name": name})

    runner = scripted(tool_call("rename", name="B"), "ok", "ok")
    agent = create_agent(
        instructions=lambda state: f"Call me {state['name']}.",
        runner=runner,
        tools=[rename],
        initial_state={"name": "A"},
    )
    await run(agent, user("1"))
    await run(agent, user("2"))
    assert [each.instructions[-2] for each in runner.requests] == ["A", "A", "B"]


async def test_a_turn_sees_the_state_that_another_agent_stored():
    storage = mem()
    async with create_agent(runner=scripted("ok"), storage=storage) as first:
        async with create_agent(runner=scripted(), storage=storage) as second:
            second.state.set({"by": "second"})
        await run(first, user("go"))
        assert first.state.get() == {"by": "second"}


@pytest.mark.parametrize("barrier", ["wait", "stop"])
async def test_a_state_that_cannot_be_written_is_reported(barrier):
    storage = ListStorage()
    agent = create_agent(runner=scripted(), storage=storage)
    await agent.init()
    storage.fails = lambda entries: True
    agent.state.set({"a": 1})
    with pytest.raises(OSError, match="full"):
        await getattr(agent, barrier)()
    storage.fails = lambda entries: False
    agent.state.set({"a": 1})
    await agent.wait()
    assert await stored(storage) == [{"a": 1}]


async def test_a_state_that_is_not_json_changes_nothing():
    agent = create_agent(runner=scripted(), initial_state={"a": 1})
    with raises("invalid_entry", r"state\['b'\] is of type set"):
        agent.state.update({"b": {1}})
    assert agent.state.get() == {"a": 1}


async def test_a_change_right_after_a_reported_failure_is_not_lost():
    class Slow(ListStorage):
        async def append(self, *entries):
            await asyncio.sleep(0.001)
            await super().append(*entries)

    storage = Slow()
    agent = create_agent(runner=scripted(), storage=storage)
    await agent.init()
    storage.fails = lambda entries: entries[0].data == {"n": 1}
    agent.state.set({"n": 1})
    with pytest.raises(OSError, match="full"):
        await agent.wait()
    agent.state.set({"n": 2})
    await agent.wait()
    assert await stored(storage) == [{"n": 2}]


@pytest.mark.parametrize("with_session", [True, False])
@pytest.mark.parametrize("kind", ["mem", "jsonl", "own"])
async def test_update_keeps_the_keys_that_another_agent_stored(opener, kind, with_session):
    reopen = opener(kind)

    def storage():
        return create_session(reopen(), "main").storage if with_session else reopen()

    one, other = (create_agent(runner=scripted(), storage=storage()) for _ in range(2))
    async with one, other:
        one.state.set({"title": "Old", "dropped": 1})
        await one.wait()
        other.state.set({"title": "Renamed"})
        await other.wait()
        one.state.update({"order": "A1"})
        one.state.update({"paid": True})
    async with create_agent(runner=scripted(), storage=storage()) as later:
        assert later.state.get() == {"title": "Renamed", "order": "A1", "paid": True}


@pytest.mark.parametrize("combine", ["merge", "rebase"])
async def test_updates_on_two_branches_both_hold_and_a_set_replaces_them(session, combine):
    options = {"storage": session.storage, "plugins": [session.plugin]}
    async with create_agent(runner=scripted(), initial_state={"a": 0, "b": 0}, **options) as agent:
        await session.fork("side")
        agent.state.update({"b": 1})
        await session.checkout("main")
        agent.state.update({"a": 1})
        if combine == "merge":
            await session.merge("side")
        else:
            await session.rebase("main", "side")
        assert agent.state.get() == await session.build_state() == {"a": 1, "b": 1}
        agent.state.set({"c": 1})
        agent.state.update({"d": 1})
    assert await session.build_state() == {"c": 1, "d": 1}
