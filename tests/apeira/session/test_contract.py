"""The branch rules, on every storage."""

import asyncio
from dataclasses import replace

import pytest

from apeira import Head, create_session, entry, none, user
from conftest import STORAGES
from support import event_types, raises, said, say


async def snapshot(session):
    return await session.head(), await session.refs(), list(await session.session_storage.read())


async def diverge(session):
    """main: a, m. side: a, s1, an event, s2. Ends on main."""
    await say(session, "a")
    await session.fork("side")
    own = await say(session, "s1")
    await session.storage.append(entry("event", {"type": "on.side"}))
    own += await say(session, "s2")
    await session.checkout("main")
    await say(session, "m")
    return own


async def test_a_new_session_is_on_its_empty_default_branch(session):
    assert await session.head() == Head("main", None)
    assert await session.refs() == {"main": None}
    assert (await session.path(), await session.build_state()) == ([], {})


async def test_without_a_default_ref_a_session_starts_detached(opener, kind):
    open_storage = opener(kind)
    [first] = await say(create_session(open_storage()), "a")
    reopened = create_session(open_storage(), default_ref="main")
    assert (await reopened.head(), await reopened.refs()) == (Head(None, first.id), {})


async def test_entries_come_back_equal_and_chained(session, reopen):
    values = [None, "", "\0\u2028\r\n🙂 שלום", 2**63, -0.5, 1e300, {"b": [True], "a": {}}]
    entries = [entry("test/note", value, meta={"by": "me"}) for value in values]
    await session.storage.append(*entries)
    parents = [None, *(each.id for each in entries)]
    expected = [replace(e, parent_id=parent) for e, parent in zip(entries, parents, strict=False)]
    assert await session.storage.read() == await reopen().path() == expected


async def test_half_an_emoji_is_replaced_and_fails_nothing(session, reopen):
    await say(session, "cut \ud83d, whole \ud83d\ude42")
    assert await said(reopen()) == ["cut \ufffd, whole 🙂"]


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (entry("x", {"a": [float("nan")]}), r"data\['a'\]\[0\] is nan"),
        (entry("x", 2**64), "64 bits"),
        (entry("x", {1: 2}), "the key 1"),
        (entry("x", b"bytes"), "type bytes"),
        (entry("x", nested(201)), "200 levels"),
        (entry("state", []), "JSON object"),
        (entry("session/ref", {"name": "forged"}), "reserved"),
        (user("not an entry"), r"use entry\("),
    ],
)
async def test_one_bad_entry_stops_the_whole_append(session, bad, named):
    with raises("invalid_entry", named):
        await session.storage.append(entry("x", nested(200)), bad)
    assert await session.path() == []


async def test_appending_again_changes_nothing_and_an_id_is_not_reused(session, reopen):
    [first] = await say(session, "a")
    before = await snapshot(session)
    await reopen().storage.append(first, first)
    with raises("invalid_entry", first.id):
        await reopen().storage.append(replace(first, data=user("b")))
    assert await snapshot(session) == before


async def test_mutating_what_was_appended_or_read_changes_nothing(session):
    [mine] = await say(session, "a")
    mine.data["content"] = "changed"
    (await session.path())[0].data["content"] = "changed"
    (await session.build_input())[0]["content"] = "changed"
    (await session.storage.read()).clear()
    assert await said(session) == ["a"]


async def test_events_stay_on_their_branch_and_never_move_the_target(session, reopen):
    [first] = await say(session, "a")
    await session.fork("side")
    await session.storage.append(entry("event", {"type": "on.side"}))
    assert await session.head() == Head("side", first.id)
    await session.checkout("main")
    await say(session, "b")
    for each in (session, reopen()):
        assert event_types(await each.path("side")) == ["on.side"]
        assert event_types(await each.path("main")) == []


async def test_a_session_stays_on_its_branch_and_sees_what_others_add(session, reopen):
    await session.head()
    other = reopen()
    await say(other, "from the other")
    await other.fork("side")
    await say(session, "mine")
    assert await said(session) == ["from the other", "mine"]
    assert (await reopen().head()).ref == "side"


async def test_detached_work_does_not_move_a_head_that_someone_else_set(session, reopen):
    await session.checkout()
    await reopen().checkout("main")
    [mine] = await say(session, "detached")
    assert (await reopen().head()).ref == "main"
    assert await said(reopen(), mine.id) == await said(session) == ["detached"]


async def test_concurrent_appends_all_land_whole(reopen):
    await asyncio.gather(*(say(reopen(), f"{n}a", f"{n}b") for n in range(10)))
    texts = await said(reopen())
    assert sorted(zip(texts[::2], texts[1::2], strict=True)) == [
        (f"{n}a", f"{n}b") for n in range(10)
    ]


@pytest.mark.parametrize("operation", ["rebase", "merge"])
async def test_moved_entries_keep_their_times_events_and_origin(session, reopen, kind, operation):
    own = await diverge(session)
    result = await (
        session.rebase("side", "main") if operation == "rebase" else session.merge("side")
    )
    name = "side" if operation == "rebase" else "main"
    assert await said(reopen(), name) == ["a", "m", "s1", "s2"]
    first, event, second = (await reopen().path(name))[2:]
    assert event.data == {"type": "on.side"}
    assert [(e.origin, e.timestamp) for e in (first, second)] == [(e.id, e.timestamp) for e in own]
    pairs = [(moved.old_id, moved.new_id) for moved in result.entries]
    assert pairs == [(own[0].id, first.id), (own[1].id, second.id)]
    assert (first.id == own[0].id) == (kind in ("bare", "worktree", "namespace"))
    assert result.new_head_id == second.id


async def test_what_the_target_already_has_is_skipped(session):
    await diverge(session)
    await session.merge("side")
    await session.checkout("side")
    await say(session, "s3")
    assert len((await session.rebase("side", "main")).entries) == 1
    assert await said(session) == ["a", "m", "s1", "s2", "s3"]
    assert event_types(await session.path()) == ["on.side"]


async def test_with_nothing_to_move_nothing_changes(session):
    await say(session, "a")
    await session.fork("side")
    await say(session, "b")
    before = await snapshot(session)
    assert not (await session.rebase("side", "main")).changed
    assert not (await session.merge("main")).changed
    assert await snapshot(session) == before


async def test_merging_a_continuation_copies_nothing(session):
    await session.fork("side")
    await say(session, "a")
    await session.checkout("main")
    await session.merge("side")
    assert await session.path() == await session.path("side") != []


async def test_a_branch_wins_over_an_id_and_a_prefix_must_be_unique(session):
    await session.storage.append(*(replace(entry("x", id), id=id) for id in ("note-1", "note-22")))
    assert len(await session.path("note-2")) == 2
    with raises("ambiguous"):
        await session.path("note")
    await session.fork("note-22", from_="note-1")
    assert len(await session.path("note-22")) == 1


async def test_abandoned_work_is_listed_and_can_be_named(session, reopen):
    await diverge(session)
    await session.delete("side")
    await session.storage.clear()
    await say(session, "d1")
    await say(session, "d2")
    session = reopen()
    kept = {tuple(await said(session, tip)): tip for tip in await session.kept()}
    assert kept.keys() == {("a", "s1", "s2"), ("d1", "d2")}
    await session.fork("side/again", from_=kept["a", "s1", "s2"])
    assert await session.kept() == [kept["d1", "d2"]]


async def test_a_session_whose_branch_was_deleted_says_so_and_can_leave(session, reopen):
    await say(session, "a")
    other = reopen()
    await other.fork("side")
    await other.delete("main")
    with raises("not_found", "main"):
        await say(session, "b")
    await session.checkout("side")
    assert await said(session) == ["a"]


async def test_the_complete_log_has_every_entry_and_branch_operation(session):
    await diverge(session)
    await session.rebase("side", "main")
    await session.delete("side")
    log = await session.session_storage.read()
    assert {e.data["content"] for e in log if e.type == "input"} == {"a", "m", "s1", "s2"}
    assert len({each.id for each in log}) == len(log)
    operations = [(e.type, e.data["operation"]) for e in log if e.type.startswith("session/")]
    assert [each for each in operations if each[1] not in ("open", "append")] == [
        ("session/ref", "fork"),
        ("session/checkout", "fork"),
        ("session/checkout", "checkout"),
        ("session/ref", "rebase"),
        ("session/delete", "delete"),
    ]


WRONG_NAMES = [
    "",
    "a b",
    "../x",
    "a/.git",
    "--force",
    "a.lock",
    "a//b",
    "HEAD",
    "\x1b[2J",
    "x" * 201,
]


async def test_a_refused_operation_changes_nothing(session):
    await say(session, "a")
    await session.fork("team/one")
    before = await snapshot(session)
    attempts = {
        "invalid_ref": [session.fork(name) for name in WRONG_NAMES],
        "exists": [session.fork(name) for name in ("main", "MAIN", "main/x", "team", "Team/two")],
        "conflict": [session.delete("team/one")],
        "not_found": [
            *(session.checkout(target) for target in ("missing", "", "../../HEAD", "\0")),
            session.fork("new", from_="missing"),
            session.rebase("missing", "main"),
            session.rebase("main", "missing"),
            session.merge("missing"),
            session.delete("missing"),
            session.build_input("missing"),
        ],
    }
    for code, calls in attempts.items():
        for call in calls:
            with raises(code):
                await call
    assert await snapshot(session) == before


@pytest.mark.parametrize("destination", STORAGES)
async def test_a_clone_keeps_ids_and_needs_an_empty_destination(session, opener, destination):
    await diverge(session)
    await session.storage.append(entry("state", {"n": 1}))
    open_copy = opener(destination)
    copy = await session.clone(session_storage=open_copy(), refs="all")
    assert (await copy.head(), await copy.refs()) == (await session.head(), await session.refs())
    for name in ("main", "side"):
        assert await create_session(open_copy()).path(name) == await session.path(name)
    before = await snapshot(copy)
    with raises("exists"):
        await session.clone(session_storage=open_copy())
    assert await snapshot(copy) == before


async def test_a_clone_takes_only_what_was_asked_for(session, opener, kind):
    own = await diverge(session)
    active = await session.clone(opener(kind)())
    assert list(await active.refs()) == ["main"]
    assert "s1" not in str(await active.session_storage.read())
    partial = await session.clone(opener(kind)(), refs=[], from_=own[0].id)
    assert (await partial.head(), await said(partial)) == (Head(None, own[0].id), ["a", "s1"])
    switched = await session.clone(opener(kind)(), refs="all", checkout="side")
    assert (await switched.head()).ref == "side"


async def test_a_merged_history_clones_into_a_flat_log(session, opener):
    await diverge(session)
    await session.merge("side")
    copy = await session.clone(opener("jsonl")(), refs="all")
    assert await copy.path() == await session.path()
    assert await said(copy, "side") == ["a", "s1", "s2"]
    assert not (await copy.merge("side")).changed


def test_what_cannot_hold_a_session_is_refused(session):
    for storage in (none(), session.storage, "chats"):
        with raises("storage", "cannot hold a session"):
            create_session(storage)


async def test_a_rename_carries_the_head_and_refuses_a_name_in_use(session, reopen):
    await say(session, "a")
    await session.fork("draft")
    await session.rename("draft", "final")
    await say(session, "b")
    assert (list(await reopen().refs()), (await reopen().head()).ref) == (
        ["final", "main"],
        "final",
    )
    assert await said(reopen()) == ["a", "b"]
    with raises("exists"):
        await session.rename("final", "main")
    with raises("not_found"):
        await session.rename("draft", "other")
