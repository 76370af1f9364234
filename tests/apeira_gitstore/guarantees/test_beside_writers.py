"""Appends that are committed together, and long work that runs beside them."""

import asyncio
import os
import threading
from datetime import timedelta
from functools import partial
from unittest.mock import Mock

import pytest

from apeira import create_session, entry, user
from apeira_gitstore import audit, git_storage
from apeira_gitstore.erasure import cleanup
from apeira_gitstore.repo import lockfile, pruning
from apeira_gitstore.repo.packs import PackFolder
from support import assert_healthy, git, holders, raises, said, say, step, steps, together, worker


@pytest.fixture
def store(path):
    return git_storage(path, bare=path.suffix == ".git")


@pytest.fixture
async def sessions(store):
    made = [create_session(store.conversation(name), "main") for name in "abcd"]
    for name, each in zip("abcd", made, strict=True):
        await step(each, f"first-{name}")
    return made


@pytest.fixture
def cost_of(path, monkeypatch):
    """Await a write, and return how many fsyncs it made and how many packs it added."""
    fsync = Mock(wraps=os.fsync)
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(PackFolder, "tidy", lambda self: None)  # A merge would be counted too.

    def count_packs():
        return len(list(path.glob("**/objects/pack/*.pack")))

    async def measure(write):
        syncs_before, packs_before = fsync.call_count, count_packs()
        await write
        return fsync.call_count - syncs_before, count_packs() - packs_before

    return measure


async def test_a_group_shares_its_pack(store, sessions, cost_of):
    syncs_alone, _ = await cost_of(step(sessions[0], "alone"))
    syncs, packs = await cost_of(together(store, *(step(each, "next") for each in sessions)))
    assert packs == 1
    assert 0 < syncs < syncs_alone * len(sessions)
    assert [(await steps(each))[-1] for each in sessions] == ["next"] * len(sessions)


async def test_appends_to_one_branch_share_its_move(store, sessions, cost_of):
    writers = [create_session(store.conversation("a")) for _ in range(4)]
    for each in writers:
        await each.head()
    syncs_alone, _ = await cost_of(step(sessions[0], "alone"))
    appends = (step(each, str(at)) for at, each in enumerate(writers))
    syncs, packs = await cost_of(together(store, *appends))
    assert packs == 1
    assert 0 < syncs <= syncs_alone
    assert (await steps(sessions[0]))[1:] == ["alone", "0", "1", "2", "3"]


async def test_each_failure_in_a_group_is_its_own(store, path, sessions, monkeypatch):
    monkeypatch.setattr(lockfile, "GIT_LOCK_WAIT_SECONDS", 0.02)
    a, b, c, d = sessions
    also_a = create_session(store.conversation("a"))
    await also_a.head()
    lock = next(path.glob("**/refs/heads/c")) / "main.lock"
    lock.touch()
    stale = b.storage.append(entry("input", user("late")), after=None)
    work = step(a, "one"), stale, step(c, "locked"), step(also_a, "two"), step(d, "three")
    results = await together(store, *work)
    assert [each and each.code for each in results] == [None, "conflict", "busy", None, None]
    lock.unlink()
    assert [(await steps(each))[1:] for each in sessions] == [["one", "two"], [], [], ["three"]]
    assert_healthy(path, "--no-dangling", only_namespaces=True)


@pytest.fixture
async def pausing():
    """Make a function for another thread, which waits once while the event loop does something.

    The test fails if that function is never called.
    """
    loop = asyncio.get_running_loop()
    once = threading.Lock()

    def make(meanwhile):
        def pause(*_):
            if once.acquire(blocking=False):
                asyncio.run_coroutine_threadsafe(meanwhile(), loop).result(30)

        return pause

    yield make
    assert once.locked(), "the work never paused"


@pytest.mark.parametrize("job", ["verify", "search", "purge", "expire"])
async def test_long_work_holds_up_no_conversation(store, sessions, job, pausing):
    async def meanwhile():
        await step(sessions[0], "during")
        await store.conversation("new").update_info(title="New")
        assert len(await store.conversations()) == 5

    progress = pausing(meanwhile)
    if job == "expire":
        await asyncio.sleep(0.002)
        assert (await store.expire(timedelta(), progress=progress)).conversations == [*"bcd"]
    else:
        work = {"verify": store.verify, "search": partial(audit.search, store, "x")}
        await work.get(job, partial(store.purge, "b"))(progress=progress)
    assert await steps(sessions[0]) == ["first-a", "during"]


async def test_a_fork_made_during_a_purge_keeps_its_entries(store, path, sessions, pausing):
    async def meanwhile():
        await create_session(store).fork("saved/main", "b/main", checkout=False)
        await step(sessions[1], "private")

    erased = await store.purge("b", progress=pausing(meanwhile))
    assert (erased.sharing, len(erased.entries)) == (["saved/main"], 2)
    assert await steps(create_session(git_storage(path, namespace="saved"))) == ["first-b"]
    assert holders(path, "private") == []
    assert_healthy(path, "--no-dangling", only_namespaces=True)


@pytest.mark.parametrize("job", ["purge", "expire"])
async def test_a_first_title_during_a_purge_goes_with_it_or_saves_it(
    store, path, sessions, job, pausing
):
    await asyncio.sleep(0.002)
    rename = partial(store.conversation("b").update_info, title="Its title")
    progress = pausing(rename)
    await getattr(store, job)({"purge": "b", "expire": timedelta()}[job], progress=progress)
    assert [each.name for each in await store.conversations()].count("b") == (job == "expire")
    assert bool(holders(path, "Its title")) == (job == "expire")


async def test_a_detached_session_does_not_revive_what_is_being_removed(
    store, path, sessions, monkeypatch, pausing
):
    await sessions[1].checkout((await sessions[1].head()).target_id)
    pause = pausing(partial(say, sessions[1], "on"))
    remove = cleanup.remove_marked
    monkeypatch.setattr(cleanup, "remove_marked", lambda *args: pause() or remove(*args))
    erased = await store.redact("first-b")
    assert await said(sessions[1]) == [f"{erased.mark} asks", f"{erased.mark} answers", "on"]
    assert holders(path, "first-b") == []


async def test_a_purge_stops_if_more_arrives_than_was_previewed(store, sessions, pausing):
    preview = await store.purge("b", dry_run=True)
    progress = pausing(partial(step, sessions[1], "late"))
    with raises("conflict", "more to erase"):
        await store.purge("b", previewed=preview, progress=progress)
    assert await steps(sessions[1]) == ["first-b", "late"]


async def test_a_text_that_is_copied_during_its_redaction_goes_too(store, path, sessions, pausing):
    progress = pausing(partial(say, sessions[2], "also first-b"))
    erased = await store.redact("first-b", progress=progress)
    assert (await said(sessions[2]))[-1] == f"also {erased.mark}"
    assert holders(path, "first-b") == []


async def test_objects_that_a_writer_takes_up_again_are_not_removed(
    store, path, sessions, monkeypatch, pausing
):
    commit, replace_packs = git(path, "rev-parse", "b/main"), pruning.Pruning._replace_packs

    async def rescue():
        with raises("not_found"):
            await create_session(store).fork("saved", commit, checkout=False)
        git(path, "tag", "kept", commit)
        await create_session(store).fork("saved", "kept", checkout=False)

    pause = pausing(rescue)
    monkeypatch.setattr(
        pruning.Pruning, "_replace_packs", lambda self: (replace_packs(self), pause())
    )
    assert "meanwhile" in (await store.purge("b")).leftovers[0].holder
    assert [each.state for each in await store.erasures()] == ["unfinished"]
    assert "first-b asks" in git(path, "log", "--patch", "saved")
    assert_healthy(path, "--no-dangling", only_namespaces=True)


@pytest.mark.slow
async def test_purges_beside_other_processes_lose_nothing(store, path, counts):
    rounds = counts(quick=6, full=60)
    with worker("group", path, "w") as process:
        begun = [process.stdout.readline().strip()]
        for number in range(rounds):
            await say(
                create_session(store.conversation(f"doomed-{number}"), "main"), "secret words"
            )
            assert (await store.purge(f"doomed-{number}")).leftovers == []
        process.kill()
        begun += process.stdout.read().split()
        assert process.stderr.read() == ""
    for name in "abc":
        session = create_session(git_storage(path, namespace=name))
        assert set(begun[:-1]) <= set(await steps(session))
    assert holders(path, "secret words", "doomed") == []
    await step(session, "last")
    assert_healthy(path, "--no-dangling", only_namespaces=True)
