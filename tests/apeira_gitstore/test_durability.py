"""Crashes, rivals and faults."""

import os
import pathlib
import signal

import pytest

from apeira import SessionError, create_agent, run
from apeira.repair import INTERRUPTED
from apeira.testing import scripted
from apeira_gitstore.repo import lockfile, refs
from support import assert_healthy, git, python, raises, said, say, subjects

PRELUDE = """
import asyncio, os, signal, sys
from apeira import *
from apeira.testing import *
from apeira_gitstore import git_storage
session = create_session(git_storage(sys.argv[1]), "main")
def die():
    os.kill(os.getpid(), signal.SIGKILL)
def append(*texts):
    return session.storage.append(*(entry("input", user(text)) for text in texts))
"""


def outcome(script, *args):
    process = python(PRELUDE + script, *args)
    errors = process.communicate()[1]
    return process.returncode, errors


async def test_each_step_is_on_disk_before_anything_names_it(repo, on_git, monkeypatch):
    session = on_git(repo, bare=True)
    await session.head()
    steps = []
    fsync, replace = os.fsync, os.replace

    def noting_fsync(descriptor):
        steps.append(("sync", os.fstat(descriptor).st_ino))
        fsync(descriptor)

    def noting_replace(source, target):
        steps.append(("name", os.stat(source).st_ino))
        replace(source, target)

    old = set(repo.glob("objects/pack/*"))
    monkeypatch.setattr(os, "fsync", noting_fsync)
    monkeypatch.setattr(os, "replace", noting_replace)
    await say(session, "a", "b")
    index, pack = sorted(set(repo.glob("objects/pack/*")) - old)
    ref = repo / "refs/heads/main"
    expected = [("sync", pack), ("name", pack), ("sync", index), ("name", index)]
    expected += [("sync", pack.parent), ("sync", ref), ("name", ref), ("sync", ref.parent)]
    assert steps == [(step, path.stat().st_ino) for step, path in expected]


KILL_AT_SYNC = """
left, fsync = int(sys.argv[2]), os.fsync
def counting(descriptor):
    global left
    left -= 1
    die() if left < 0 else fsync(descriptor)
os.fsync = counting
asyncio.run(append("b", "c"))
"""


@pytest.mark.parametrize(("is_new", "syncs"), [(False, range(7)), (True, range(0, 20, 2))])
async def test_a_kill_at_any_sync_leaves_a_store_that_carries_on(tmp_path, on_git, is_new, syncs):
    for number in syncs:
        repo = tmp_path / str(number)
        before = [] if is_new else [each.data["content"] for each in await say(on_git(repo), "a")]
        assert outcome(KILL_AT_SYNC, repo, number)[0] == -signal.SIGKILL
        session = on_git(repo)
        assert await said(session) in (before, [*before, "b", "c"])
        assert git(repo, "status", "--porcelain") == ""
        assert list(repo.rglob("*.lock")) == []
        await say(session, "next")
        assert git(repo, "status", "--porcelain") == ""
        assert git(repo, "fsck", "--strict", "--no-dangling") == ""


@pytest.mark.parametrize("failing", range(7))
async def test_a_failed_sync_is_never_acknowledged_as_a_loss(repo, on_git, monkeypatch, failing):
    session = on_git(repo)
    await say(session, "a")
    calls, fsync = iter(range(100)), os.fsync

    def faulty(descriptor):
        if next(calls) == failing:
            raise OSError("No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", faulty)
    if failing < 5:  # The rest are the index's, which is rebuilt.
        with raises("storage", "No space left"):
            await say(session, "b")
    else:
        await say(session, "b")
    await say(session, "c")
    assert await said(on_git(repo)) == (["a", "c"] if failing < 4 else ["a", "b", "c"])
    assert git(repo, "status", "--porcelain") == ""


KILL_IN_TOOL = """
agent = create_agent(runner=scripted(tool_call("die")), storage=session.storage, tools=[tool(die)])
asyncio.run(run(agent, user("go")))
"""


async def test_a_kill_inside_a_tool_leaves_the_call_and_a_free_branch(repo, on_git):
    assert outcome(KILL_IN_TOOL, repo)[0] == -signal.SIGKILL
    assert subjects(repo) == ["user: go", "call: die({})"]
    runner = scripted("recovered")
    await run(create_agent(runner=runner, storage=on_git(repo).storage))
    assert runner.requests[0].input[-1]["output"] == INTERRUPTED


WRITER = """
async def main():
    for number in range(25):
        await append(f"{sys.argv[2]}{number} asks", f"{sys.argv[2]}{number} answers")
asyncio.run(main())
"""


async def test_processes_create_and_share_a_branch_beside_git_gc(repo, on_git):
    git(repo.parent, "version")
    writers = [python(PRELUDE + WRITER, repo, name) for name in "abcd"]
    while any(writer.poll() is None for writer in writers):
        if (repo / ".git" / "HEAD").exists():
            git(repo, "gc", check=False)
    assert [writer.communicate()[1] for writer in writers] == [b""] * 4
    speakers = [text.split()[0] for text in await said(on_git(repo))]
    assert speakers[::2] == speakers[1::2]
    assert len(set(speakers)) * 2 == len(speakers) == 200
    assert_healthy(repo)


async def test_git_gc_spares_a_pack_that_has_no_index_yet(repo, on_git, monkeypatch):
    session = on_git(repo, bare=True)
    await say(session, "a")
    replace = os.replace

    def after_gc(source, target):
        if str(target).endswith(".idx"):
            git(repo, "repack", "-A", "-d")
        replace(source, target)

    monkeypatch.setattr(os, "replace", after_gc)
    await say(session, "b")
    assert_healthy(repo)


async def test_a_ref_that_git_moves_in_mid_write_is_not_overwritten(repo, on_git, monkeypatch):
    session = on_git(repo, bare=True)
    await session.fork("side")
    await say(session, "pushed")
    await session.checkout("main")
    update = refs.Refs.update

    def racing(self, updates):
        monkeypatch.setattr(refs.Refs, "update", update)
        git(repo, "update-ref", "refs/heads/main", "side")
        update(self, updates)

    monkeypatch.setattr(refs.Refs, "update", racing)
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


async def test_an_unreadable_ref_is_not_taken_for_its_older_packed_value(repo, on_git, monkeypatch):
    session = on_git(repo)
    await say(session, "a")
    git(repo, "pack-refs", "--all")
    await say(session, "b")
    ref, read_bytes = repo / ".git/refs/heads/main", pathlib.Path.read_bytes

    def faulty(path):
        if path == ref:
            raise OSError("Too many open files")
        return read_bytes(path)

    with monkeypatch.context() as patch:
        patch.setattr(pathlib.Path, "read_bytes", faulty)
        with raises("storage", "Too many"):
            await say(session, "c")
    ref.write_text("")
    with raises("corrupt", "refs/heads/main"):
        await say(session, "c")


async def test_damage_is_reported_and_never_read_as_another_conversation(repo, on_git):
    session = on_git(repo, bare=True)
    await session.head()
    old = set(repo.glob("objects/pack/*.pack"))
    await say(session, "a", "b")
    await session.session_storage.aclose()
    [pack] = set(repo.glob("objects/pack/*.pack")) - old
    whole = pack.read_bytes()
    outcomes = set()
    for offset in range(12, len(whole) - 20, 13):
        pack.write_bytes(whole[:offset] + bytes([whole[offset] ^ 0x55]) + whole[offset + 1 :])
        damaged = on_git(repo)
        try:
            outcomes.add(" ".join(await said(damaged)))  # The pack holds spare objects too.
        except SessionError as error:
            outcomes.add(error.code)
        await damaged.session_storage.aclose()
    assert outcomes - {"a b"} == {"corrupt"}
