"""`kill -9`: each operation is whole or absent, and the next open carries on."""

import os
import random
import signal
import time

import pytest

from apeira import create_session
from apeira_gitstore import git_storage
from support import eventually, git, python, said, step, steps, worker


class Job:
    """`begun` is the step that the kill met, and `acknowledged` all that had returned."""

    seconds = 0.03  # Long enough for a few steps.

    def __init__(self, path):
        self.path = path

    async def prepare(self, session):
        await session.fork("long")
        for number in range(5):
            await step(session, f"long-{number}")
        await session.checkout("main")

    async def logged(self, session, operation):
        log = await session.session_storage.read()
        return [e.data for e in log if e.type == "session/ref" and e.data["operation"] == operation]


class Append(Job):
    name = "append"

    async def check(self, session, acknowledged, begun):
        assert set(acknowledged) <= set(await steps(session))


class Group(Job):
    name = "group"

    async def check(self, session, acknowledged, begun):
        for name in "abc":
            member = create_session(session.session_storage.conversation(name), "main")
            assert set(acknowledged) <= set(await steps(member))


class Fork(Job):
    name = "fork"

    async def check(self, session, acknowledged, begun):
        branches = await session.refs()
        assert set(acknowledged) <= set(branches)
        assert ((await session.head()).ref == begun) == (begun in branches)
        assert {each["name"] for each in await self.logged(session, "fork")} == {*branches} - {
            "main"
        }


class Rebase(Job):
    name = "rebase"
    seconds = 0.06

    async def check(self, session, acknowledged, begun):
        main, long = await steps(session, "main"), await steps(session, "long")
        assert long == main[: len(long) - 5] + [f"long-{number}" for number in range(5)]
        assert set(acknowledged) <= set(long)
        assert len(await self.logged(session, "rebase")) == len(await session.kept())


class Pull(Job):
    name = "pull"
    seconds = 0.15

    async def prepare(self, session):
        await session.head()
        git(self.path, "remote", "add", "origin", self.path.with_name("hub.git"))

    async def check(self, session, acknowledged, begun):
        names = await steps(session)
        assert {*acknowledged, *(f"far-{name}" for name in acknowledged)} <= set(names)
        assert names == sorted(names, key=lambda name: not name.startswith("far-"))
        replaced = git(self.path, "for-each-ref", "refs/apeira/replaced").splitlines()
        assert len(await self.logged(session, "pull")) == len(replaced)


class Import(Job):
    name = "bring_in"

    async def check(self, session, acknowledged, begun):
        imported = [name for name in await session.refs() if name.endswith("/main")]
        for name in imported:
            store = git_storage(self.path, namespace=name.removesuffix("/main"))
            assert await store.backend.query(lambda view: view.operations().target_id)
            assert len(await said(create_session(store))) == 5
        files = {each.meta.get("file") for each in await git_storage(self.path).conversations()}
        assert {f"{name}.jsonl" for name in acknowledged} <= files


class Maintenance(Append):
    name = "maintain"
    seconds = 0.08


JOBS = [Append, Group, Fork, Rebase, Pull, Import, Maintenance]


async def assert_mended(path):
    """A killed worker's `git` runs on, and has locks of its own for a moment."""
    await eventually(
        lambda: not any(n.endswith(".lock") for *_, names in os.walk(path) for n in names)
    )
    if path.suffix != ".git":
        assert git(path, "status", "--porcelain") == ""


@pytest.mark.parametrize("kind", JOBS)
@pytest.mark.slow
async def test_kills_at_random_moments(path, open_session, counts, kind):
    job, acknowledged = kind(path), []
    await job.prepare(open_session())
    moments = random.Random(f"{job.name} {path.name}")
    for number in range(counts(quick=3, full=-(-250 // len(JOBS)))):
        with worker(job.name, path, f"k{number}") as process:
            begun = [process.stdout.readline().strip() for _ in range(moments.choice([1, 2]))]
            time.sleep(moments.uniform(0, job.seconds))
            process.kill()
            begun += process.stdout.read().split()
            assert (process.stderr.read(), process.wait()) == ("", -signal.SIGKILL)
        acknowledged += begun[:-1]
        session = open_session()
        await job.check(session, acknowledged, begun[-1])
        await assert_mended(path)
    await eventually(lambda: not any(map(os.path.exists, (path / "gc.pid", path / ".git/gc.pid"))))
    await step(session, "last")
    assert git(path, "fsck", "--strict", "--no-dangling") == ""


KILL_AT_SYNC = """
import asyncio, os, signal, sys
from apeira import create_session
from apeira_gitstore import git_storage
left, fsync = int(sys.argv[2]), os.fsync
def counting(descriptor):
    global left
    left -= 1
    os.kill(os.getpid(), signal.SIGKILL) if left < 0 else fsync(descriptor)
os.fsync = counting
asyncio.run(create_session(git_storage(sys.argv[1]), "main").fork("side"))
"""


async def test_a_kill_at_every_sync_of_creating_a_store_and_forking(tmp_path, on_git, counts):
    for number in range(0, 100, counts(quick=3, full=1)):
        path = tmp_path / str(number)
        process = python(KILL_AT_SYNC, path, number)
        assert process.communicate()[1] == b""
        session = on_git(path)
        await Fork(path).check(session, [], "side")
        await assert_mended(path)
        await step(session, "next")
        assert git(path, "fsck", "--strict", "--no-dangling") == ""
        if process.returncode == 0:
            break
    assert 10 < number < 99


FORKS_AND_DIES = """
import asyncio, os, signal, sys, time, warnings
from apeira_gitstore import git_storage

warnings.simplefilter("ignore", DeprecationWarning)  # About forking with threads.

async def main():
    backend = git_storage(sys.argv[1]).backend
    release = await backend.claim("main")
    with (await backend.open()).repository.locked():
        if child := os.fork():
            os.write(2, b"%d\\n" % child)
            os.kill(os.getpid(), signal.SIGKILL)
        os.write(2, b"\\n")
        time.sleep(600)

asyncio.run(main())
"""


async def test_a_dead_process_holds_nothing_through_a_child_that_it_forked(repo, on_git):
    with python(FORKS_AND_DIES, repo) as parent:
        child = int(parent.stderr.readline() + parent.stderr.readline())
    try:
        session = on_git(repo)
        await step(session, "after")
        await session.rename("main", "free")
    finally:
        os.kill(child, signal.SIGKILL)
