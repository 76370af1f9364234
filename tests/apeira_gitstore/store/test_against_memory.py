"""Random operations on `mem()` and Git, side by side."""

import asyncio
import shutil
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from apeira import AgentEntry, SessionError, create_session, mem, user
from apeira_gitstore import git_storage

names = st.sampled_from(["main", "side", "side/a", "é"])
targets = st.none() | names | st.integers(0, 30)  # A number picks an entry of the current path.
kinds = st.lists(
    st.sampled_from(["input", "input", "state", "event", "note"]), min_size=1, max_size=4
)


class SideBySide(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.folder = Path(tempfile.mkdtemp())
        self.numbers = count(1)
        self.storages = self.new_storages()
        self.reopen()

    def teardown(self):
        self.runner.close()
        shutil.rmtree(self.folder)

    def new_storages(self):
        memory, path = mem(), self.folder / str(next(self.numbers))
        return lambda: (memory, git_storage(path))

    def both(self, operation):
        async def outcome(session):
            try:
                return await operation(session)
            except SessionError as error:
                return error.code

        in_memory, on_git = (self.runner.run(outcome(session)) for session in self.sessions)
        assert in_memory == on_git

    @rule()
    def reopen(self):
        self.sessions = [create_session(storage, "main") for storage in self.storages()]

    @rule(kinds=kinds)
    def append(self, kinds):
        numbers = [next(self.numbers) for _ in kinds]
        entries = [
            AgentEntry(f"e{n}", k, user(str(n)), n) for k, n in zip(kinds, numbers, strict=True)
        ]
        self.both(lambda session: session.storage.append(*entries))

    @rule(name=names, target_=targets, checkout=st.booleans())
    def fork(self, name, target_, checkout):
        async def fork(session):
            await session.fork(name, await named(session, target_), checkout)

        self.both(fork)

    @rule(target_=targets)
    def checkout(self, target_):
        async def checkout(session):
            await session.checkout(await named(session, target_))

        self.both(checkout)

    @rule(name=names, onto=names | st.integers(0, 30))
    def rebase(self, name, onto):
        async def rebase(session):
            result = await session.rebase(name, await named(session, onto) or "main")
            return result.changed, len(result.entries)

        self.both(rebase)

    @rule(name=names)
    def merge(self, name):
        async def merge(session):
            return len((await session.merge(name)).entries)

        self.both(merge)

    @rule(name=names)
    def delete(self, name):
        self.both(lambda session: session.delete(name))

    @rule(refs=st.sampled_from(["all", "all", "active"]))
    def clone(self, refs):
        self.storages = self.new_storages()
        pairs = zip(self.sessions, self.storages(), strict=True)
        self.sessions = [self.runner.run(session.clone(to, refs)) for session, to in pairs]

    @invariant()
    def agree(self):
        async def everything(session):
            paths = {name: await session.path(name) for name in [None, *await session.refs()]}
            facts = {
                name: [(each.origin, each.type, each.data, each.timestamp) for each in path]
                for name, path in paths.items()
            }
            return (await session.head()).ref, facts, await session.build_state()

        self.both(everything)


async def named(session, target):
    if not isinstance(target, int):
        return target
    path = await session.path()
    return path[target % len(path)].id if path else None


TestSideBySide = SideBySide.TestCase
TestSideBySide.settings = settings(max_examples=60, stateful_step_count=50)
pytestmark = pytest.mark.slow
