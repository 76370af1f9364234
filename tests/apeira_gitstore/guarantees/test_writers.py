"""Many writers on one branch."""

import asyncio
import os
import threading
from contextlib import contextmanager

import pytest

from apeira import create_agent, run, user
from apeira.core.repair import INTERRUPTED
from apeira.session import cursor
from apeira.testing import scripted
from apeira_gitstore.repo import lockfile, refs
from apeira_gitstore.repo.location import is_repository
from support import assert_healthy, git, raises, said, say, step, steps, subjects, worker


@contextmanager
def git_gc_looping(path):
    """Run `git gc` over and over during the block. Fail unless a write landed during one."""
    git(path.parent, "version")
    git_dir = path if path.suffix == ".git" else path / ".git"
    live_refs = refs.Refs(git_dir, git_dir, git_dir / "apeira")
    stop = threading.Event()
    overlapped = threading.Event()

    def loop():
        while not stop.wait(0.01):
            if is_repository(path):
                tip = live_refs.read("refs/heads/main")
                git(path, "gc", check=False)  # It gives up when a pack that it listed is merged.
                if live_refs.read("refs/heads/main") != tip:
                    overlapped.set()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert overlapped.is_set(), "no write landed while `git gc` ran"
    assert (git_dir / "packed-refs").exists(), "`git gc` never got as far as packing the refs"


@contextmanager
def before_the_refs_move(action):
    """Run `action` once, just before a write in the block moves `main`. Fail if none does."""
    update = refs.Refs.update
    has_raced = False

    def racing(self, updates):
        nonlocal has_raced
        if not has_raced and any(each.name == "refs/heads/main" for each in updates):
            action()
            has_raced = True
        update(self, updates)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refs.Refs, "update", racing)
        yield
    assert has_raced, "the write did not move `main` through `Refs.update`"


async def assert_all_there(session, writers, appends):
    names = await steps(session)
    assert len(names) == writers * appends
    for writer in range(writers):
        own = [name for name in names if name.startswith(f"w{writer}-")]
        assert own == [f"w{writer}-{number}" for number in range(appends)]
    assert_healthy(session.session_storage.path)


async def write(session, writer, appends):
    for number in range(appends):
        await step(session, f"w{writer}-{number}")


@pytest.mark.slow
async def test_processes_that_also_create_the_store(path, open_session, counts):
    appends = counts(quick=12, full=200)
    with git_gc_looping(path):
        processes = [worker("append", path, f"w{writer}", appends) for writer in range(8)]
        outcomes = [(each.communicate()[1], each.returncode) for each in processes]
    assert outcomes == [("", 0)] * 8
    await assert_all_there(open_session(), 8, appends)


async def test_threads(path, open_session, counts):
    appends = counts(quick=12, full=200)
    with git_gc_looping(path):
        work = (write(open_session(), writer, appends) for writer in range(8))
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, each) for each in work))
    await assert_all_there(open_session(), 8, appends)


@pytest.mark.slow
async def test_200_sessions_in_one_loop(path, open_session, counts):
    appends = counts(quick=1, full=8)
    with git_gc_looping(path):
        await asyncio.gather(*(write(open_session(), writer, appends) for writer in range(200)))
    await assert_all_there(open_session(), 200, appends)


@pytest.mark.parametrize("dies", [False, True])
async def test_a_turn_waits_for_one_in_another_process(path, open_session, monkeypatch, dies):
    runner = scripted("second ends")
    agent = create_agent(runner=runner, storage=open_session().storage)
    with worker("turn", path, "first", 1) as first:
        assert [first.stdout.readline() for _ in range(2)] == ["first-0\n", "in the tool\n"]
        with monkeypatch.context() as patch, raises("busy", "A turn is running"):
            patch.setattr(cursor, "TURN_WAIT_SECONDS", 0.05)
            await run(agent, user("too soon"))
        second = asyncio.create_task(run(agent, user("second begins")))
        await asyncio.to_thread(first.communicate, "" if dies else "\n")
        await second
    rest = [] if dies else ["result", "assistant"]
    kinds = [subject.split(":")[0] for subject in subjects(path)]
    assert kinds == ["user", "call", *rest, "user", "assistant"]
    assert (runner.requests[0].input[2]["output"] == INTERRUPTED) == dies


async def test_git_gc_spares_a_pack_that_has_no_index_yet(path, open_session, monkeypatch):
    session = open_session()
    await say(session, "a")
    replace, repacks = os.replace, []

    def after_gc(source, target):
        if str(target).endswith(".idx"):
            repacks.append(git(path, "repack", "-A", "-d"))
        replace(source, target)

    monkeypatch.setattr(os, "replace", after_gc)
    await say(session, "b")
    assert repacks
    assert_healthy(path)


async def test_a_ref_that_git_moves_in_mid_write_is_not_overwritten(repo, on_git):
    session = on_git(repo, bare=True)
    await session.fork("side")
    await say(session, "pushed")
    await session.checkout("main")
    with before_the_refs_move(lambda: git(repo, "update-ref", "refs/heads/main", "side")):
        await say(session, "mine")
    assert await said(session) == ["pushed", "mine"]


@pytest.mark.parametrize("name", ["index.lock", "refs/heads/main.lock"])
async def test_a_lock_that_may_be_gits_is_named_and_left(repo, on_git, monkeypatch, name):
    monkeypatch.setattr(lockfile, "GIT_LOCK_WAIT_SECONDS", 0.05)
    await say(on_git(repo), "a")
    (repo / ".git" / name).touch()
    with raises("busy", name):
        await say(on_git(repo), "b")
    assert await said(on_git(repo)) == ["a"]
    (repo / ".git" / name).unlink()
    await say(on_git(repo), "c")
    assert git(repo, "status", "--porcelain") == ""


async def test_git_repack_spares_a_pack_that_no_ref_leads_to_yet(path, open_session):
    session = open_session()
    await say(session, "a")
    with before_the_refs_move(lambda: git(path, "repack", "-a", "-d")):
        await say(session, "b")
    assert subjects(path) == ["user: a", "user: b"]
    assert_healthy(path)


async def test_a_switch_to_a_branch_in_mid_write_ends_with_its_new_files(repo, on_git):
    session = on_git(repo)
    await say(session, "a")
    git(repo, "switch", "-c", "side")
    with before_the_refs_move(lambda: git(repo, "switch", "main")):
        await say(session, "b")
    assert git(repo, "branch", "--show-current") == "main"
    assert subjects(repo) == ["user: a", "user: b"]
    assert_healthy(repo)


async def test_a_checked_out_branch_that_git_moves_in_mid_write(repo, on_git):
    session = on_git(repo)
    await say(session, "a")
    note = git(repo, "commit-tree", "-p", "main", "-m", "A note", "main^{tree}")
    with before_the_refs_move(lambda: git(repo, "update-ref", "refs/heads/main", note)):
        await say(session, "b")
    assert subjects(repo) == ["user: a", "A note", "user: b"]
    assert git(repo, "status", "--porcelain") == ""


async def test_a_clone_that_shares_a_killed_writers_scratch_file(repo, tmp_path, on_git):
    await say(on_git(repo), "a")
    for kind in ("pack", "idx"):
        (repo / f".git/objects/pack/tmp_{kind}_apeira").touch()
    git(tmp_path, "clone", repo, "copy")
    await say(on_git(repo), "b")
    await say(on_git(tmp_path / "copy"), "c")
    assert_healthy(repo)
