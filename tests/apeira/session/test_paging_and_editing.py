"""Pages, edits and conditional appends, the same on every storage."""

import pytest

from apeira import create_agent, create_session, entry, run, user
from apeira.testing import scripted
from support import raises, said, say


@pytest.fixture
async def two_turns(session):
    agent = create_agent(runner=scripted("A", "B"), storage=session.storage)
    for text in "ab":
        await run(agent, user(text))
    return await session.path()


async def test_every_page_is_a_slice_of_the_path(two_turns, reopen):
    session = reopen()
    for limit in (0, 1, 3, 100):
        assert await session.path(limit=limit) == two_turns[max(0, len(two_turns) - limit) :]
        for at, each in enumerate(two_turns):
            page = await session.path("main", limit=limit, before=each.id)
            assert page == two_turns[max(0, at - limit) : at]
    assert await session.path(before=two_turns[-1].id) == two_turns[:-1]
    with raises("not_found", "no entry 'other'"):
        await session.path(before="other")
    with pytest.raises(ValueError, match="0 or more"):
        await session.path(limit=-1)


async def test_a_fork_before_a_message_leaves_out_the_start_of_its_turn(two_turns, session):
    first, _, second, _ = [each for each in two_turns if each.type == "input"]
    await session.fork("second", before=second.id)
    assert await session.path() == two_turns[:5]
    await session.fork("first", before=first.id)
    assert await session.path() == []
    await session.fork("at-an-event", before=two_turns[4].id, from_="main")
    assert await said(session) == ["a", "A"]
    assert await session.path("main") == two_turns
    with raises("not_found"):
        await session.fork("none", before="main")


async def test_an_append_after_a_stale_head_stores_nothing(session, reopen):
    first, late = entry("input", user("a")), entry("input", user("late"))
    await session.storage.append(first, after=None)
    await session.storage.append(first, after=None)  # A retry.
    await reopen().storage.append(entry("event", {}))
    await session.storage.append(entry("input", user("b")), after=first.id)
    for stale in (first.id, None):
        with raises("conflict", "has moved"):
            await reopen().storage.append(late, after=stale)
    assert await said(session) == ["a", "b"]


async def test_reads_and_failed_writes_create_nothing(session):
    assert ((await session.head()).ref, await session.refs()) == ("main", {"main": None})
    assert await session.path(limit=5) == await session.build_input() == await session.kept() == []
    async with create_agent(runner=scripted(), storage=session.storage, plugins=[session.plugin]):
        await session.storage.append()
    with raises("not_found"):
        await session.checkout("other")
    with raises("conflict"):
        await session.storage.append(entry("input", user("a")), after="other")
    assert await session.session_storage.read() == []
    assert await create_session(session.session_storage).refs() == {}


async def test_a_session_that_read_nothing_joins_the_branch_that_another_creates(session, reopen):
    assert await said(session) == []
    await say(other := reopen(), "a")
    await other.fork("side")
    await say(session, "b")
    assert (await said(session, "main"), await said(other)) == (["a", "b"], ["a"])
