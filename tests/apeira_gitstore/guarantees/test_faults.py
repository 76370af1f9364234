"""A fault at each step of a write: a clear error, the old history intact, the next write fine."""

import asyncio
import errno
import os
import resource
import sys
import threading
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest

from apeira import SessionError, create_agent, create_session, run, tool, user
from apeira.testing import scripted, tool_call
from support import assert_healthy, git, raises, said, say, step, steps, together

CHANGES = {"os.rename", "os.link", "os.symlink", "os.mkdir", "os.remove", "os.rmdir", "os.utime"}
LOOKS = {"os.listdir", "os.scandir", "fcntl.flock"}
before_each_call = []


def on_audit(event, args):
    if before_each_call and threading.current_thread().name.startswith("apeira"):
        if event == "open":
            before_each_call[0]("create" if args[2] & (os.O_WRONLY | os.O_RDWR) else "look")
        elif event in CHANGES | LOOKS:
            before_each_call[0]("look" if event in LOOKS else event)


sys.addaudithook(on_audit)


@contextmanager
def limited(kind, limit=0):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


class Fault:
    """From the nth call to the file system on. Limits are real; the other errors are raised."""

    def __init__(self, name, nth):
        self.name = name
        self.struck = False
        self._left = nth
        self._undo = ExitStack()

    async def meet(self, work, monkeypatch):
        self._loop, self._task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        fsync = os.fsync
        with monkeypatch.context() as patch, self._undo:
            patch.setattr(os, "fsync", lambda file: self._before("sync") or fsync(file))
            before_each_call.append(self._before)
            self._undo.callback(before_each_call.clear)
            await asyncio.wait([self._task])
        return self._task

    def _before(self, call):
        self._left -= 1
        if self._left >= 0:
            return
        is_first, self.struck = not self.struck, True
        match self.name:
            case "full disk" if call not in ("look", "sync", "os.remove", "os.rmdir"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            case "read-only" if call not in ("look", "sync"):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            case "failing sync" if call == "sync":
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            case "short write" if is_first:
                self._undo.enter_context(limited(resource.RLIMIT_FSIZE, 30))
            case "no descriptors" if is_first:
                self._undo.enter_context(limited(resource.RLIMIT_NOFILE, 3))
            case "cancelled" if is_first:
                self._loop.call_soon_threadsafe(self._task.cancel)


FAULTS = {
    "full disk": "No space left",
    "short write": "File too large",
    "read-only": "Read-only file system",
    "no descriptors": "Too many open files",
    "failing sync": "Input/output error",
    "cancelled": None,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("operation", ["append", "fork"])
@pytest.mark.slow
async def test_a_fault_at_each_step(path, open_session, monkeypatch, counts, operation, fault):
    session = open_session()
    await step(session, "first")
    history, refusals = ["first"], 0
    stride = counts(quick=1 if operation == "append" else 4, full=1)
    for nth in count(0, stride):
        name, trouble = f"hit{nth}", Fault(fault, nth)
        work = step(session, name) if operation == "append" else session.fork(name)
        attempt = await trouble.meet(work, monkeypatch)
        failed = attempt.cancelled() or attempt.exception() is not None
        refusals += failed
        if failed and fault != "cancelled":
            with raises("storage", f"Cannot use the history at {path}.*{FAULTS[fault]}"):
                attempt.result()

        await step(session, f"next{nth}")
        found = await steps(session)
        landed = name in (found if operation == "append" else await session.refs())
        assert landed or failed
        if landed and operation == "append":
            history.append(name)
        history.append(f"next{nth}")
        assert found == history
        if operation == "fork":
            assert (git(path, "branch", "--show-current") == name) == landed
            await session.checkout(here := (await session.head()).ref)
            for other in set(await session.refs()) - {here}:  # Each adds a step to the next fork.
                git(path, "branch", "-D", other)
        if path.suffix != ".git":
            assert git(path, "status", "--porcelain") == ""
        if not trouble.struck:
            break
    assert refusals >= 3
    assert await steps(open_session()) == history
    assert git(path, "fsck", "--strict", "--no-dangling") == ""
    assert list(path.rglob("*.lock")) == []


@pytest.mark.parametrize("fault", [name for name, message in FAULTS.items() if message])
@pytest.mark.slow
async def test_a_fault_at_each_step_of_a_group(path, open_session, monkeypatch, counts, fault):
    store = open_session().session_storage
    sessions = [create_session(store.conversation(name), "main") for name in "abca"]
    for at, each in enumerate(sessions):
        await step(each, f"first-{at}")
    refusals = 0
    for nth in count(0, counts(quick=3, full=1)):
        name, trouble = f"hit{nth}", Fault(fault, nth)
        work = together(store, *(step(each, f"{name}-{at}") for at, each in enumerate(sessions)))
        errors = (await trouble.meet(work, monkeypatch)).result()
        for at, (session, error) in enumerate(zip(sessions, errors, strict=True)):
            await step(session, f"next{nth}-{at}")
            assert FAULTS[fault] in str(error) if error else f"{name}-{at}" in await steps(session)
        refusals += any(errors)
        if not trouble.struck:
            break
    assert refusals >= 3
    for name, session in zip("abca", sessions, strict=True):
        on_disk = git(path, "log", "--format=%s", f"{name}/main").count("asks")
        assert on_disk == len(await steps(session))
    assert_healthy(path, "--no-dangling", only_namespaces=True)
    assert list(path.rglob("*.lock")) == []


async def test_a_turn_that_cannot_write_fails_and_runs_no_further_tool(open_session):
    session, ran = open_session(), []
    with ExitStack() as until_the_end:

        def fill_the_disk():
            ran.append("first")
            until_the_end.enter_context(limited(resource.RLIMIT_FSIZE))

        def second():
            ran.append("second")

        runner = scripted(tool_call("fill_the_disk"), tool_call("second"), "done")
        tools = [tool(fill_the_disk), tool(second)]
        agent = create_agent(runner=runner, storage=session.storage, tools=tools)
        with pytest.raises(SessionError, match="File too large"):
            await run(agent, user("go"))
    assert ran == ["first"]
    assert [item.get("name") for item in await session.build_input()] == [None, "fill_the_disk"]
    assert (await run(agent)).text == "done"


async def test_an_unreadable_ref_is_not_taken_for_its_older_packed_value(repo, on_git):
    session = on_git(repo)
    await say(session, "a")
    git(repo, "pack-refs", "--all")
    await say(session, "b")
    ref = repo / ".git/refs/heads/main"
    ref.write_text("")
    with raises("corrupt", "refs/heads/main"):
        await say(session, "c")
    ref.unlink()
    ref.symlink_to(ref)
    with raises("storage", "symbolic links"):
        await say(session, "c")


async def test_a_repeat_is_acknowledged_only_after_a_sync(open_session, monkeypatch):
    session = open_session()
    entries = await say(session, "a")
    attempt = await Fault("failing sync", 0).meet(session.storage.append(*entries), monkeypatch)
    with raises("storage", "Input/output"):
        attempt.result()


async def test_git_commit_keeps_an_entry_whose_file_could_not_be_written(repo, on_git):
    session = on_git(repo)
    await say(session, "a")
    (repo / "entries/000/00/.apeira-partial").mkdir()
    await say(session, "b")
    git(repo, "commit", "--allow-empty", "-m", "A note")
    assert await said(session) == ["a", "b"]
