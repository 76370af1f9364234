"""The backend that sessions use: the `History` protocol, run on the repository's threads."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from apeira import SessionError
from apeira.backend import Change, Follower, View, disk
from apeira_gitstore.history import conversation_names, group_commit
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.info_changes import update_info
from apeira_gitstore.history.reader import shared_reader
from apeira_gitstore.migrations import migrate_store
from apeira_gitstore.repo import location
from apeira_gitstore.repo.lanes import Lane
from apeira_gitstore.repo.repository import Repository, open_lanes, shared_repository
from apeira_gitstore.store import watch

if TYPE_CHECKING:
    from apeira_gitstore.sync.detached import DetachedWork

T = TypeVar("T")

_progress: dict[Path, float] = {}  # See `GitBackend.last_progress`.


def join_names(*parts: str | None) -> str:
    """Join the parts of a name or a namespace with `/`, skipping empty ones."""
    return "/".join(part for part in parts if part)


class GitBackend:
    """Runs blocking work on a store's threads, which are called lanes.

    The backend of a conversation reuses what its store has open.
    """

    is_shared_by_servers = False

    def __init__(self, path: Path, namespace: str | None, bare: bool, sign: bool) -> None:
        self.namespace = namespace
        self._name = conversation_names.name_of(namespace or "")
        self._path = path
        self._bare = bare
        self._sign = sign
        self._has_stored_name = False
        self._lanes: dict[Lane, GitHistory] = {}
        self._unreadable: dict[str, SessionError] | None = None
        self._followers: WeakSet[Follower] = WeakSet()
        self._children: WeakSet[GitBackend] = WeakSet()
        self._parent: tuple[GitBackend, str] | None = None  # And the name that it knows this by.

    def conversation(self, name: str) -> GitBackend:
        namespace = conversation_names.new_namespace(self.namespace, name)
        child = GitBackend(self._path, namespace, self._bare, self._sign)
        child._parent = (self, name)
        child._name = join_names(self._name, name)
        self._children.add(child)
        return child

    def within(self, namespace: str) -> GitBackend:
        full_name = join_names(self.namespace, namespace)
        child = GitBackend(self._path, full_name or None, self._bare, self._sign)
        child._unreadable = self._unreadable
        self._children.add(child)
        return child

    def for_framework(self, folder: str, only_id: str | None = None) -> GitBackend:
        """Return the namespace of a framework's conversations, perhaps for work on only one."""
        return self.within(folder)

    def only(self, *names: str) -> GitBackend:
        """Return this backend for work on some of its conversations. A remote one fetches those."""
        return self

    async def run(self, work: Callable[[GitHistory], T], lane: Lane = "background") -> T:
        """Do blocking work on a lane's thread, by default beside the sessions' reads and writes."""
        return await self._in_thread(await self.open(lane), work)

    async def query(self, look: Callable[[View], T]) -> T:
        def work(history: GitHistory) -> T:
            history.check_is_a_store()
            return look(self.for_sessions(history).view())

        return await self.run(work, "sessions")

    async def update(self, rule: Callable[[View], Change]) -> Change:
        change = await self._update(rule)
        if self._is_shortened and change.branches and not self._has_stored_name:
            await self.update_info({})
            self._has_stored_name = True
        return change

    async def _update(self, rule: Callable[[View], Change]) -> Change:
        history = self.for_sessions(await self.open())
        with disk.storage_errors(self._path):
            return await asyncio.wrap_future(group_commit.submit(history, rule))

    async def update_info(self, changes: dict[str, Any]) -> None:
        name = {"name": self._name} if self._is_shortened else {}
        await self.run(partial(update_info, changes=changes | name), "sessions")

    def for_sessions(self, history: GitHistory) -> GitHistory:
        """Narrow a history to what sessions see: a conversation hides those nested in it."""
        return history.alone() if self._parent else history

    @property
    def _is_shortened(self) -> bool:
        """Whether the namespace abbreviates the name, which must then be stored in the info."""
        return bool(self._parent) and conversation_names.SHORTENED in (self.namespace or "")

    async def claim(self, branch: str) -> Callable[[], None] | None:
        return await self.run(lambda history: history.claim(branch), "sessions")

    def attach(self, follower: Follower) -> None:
        self._followers.add(follower)

    def conversation_name(self, folder: str) -> str:
        return join_names(self._name, conversation_names.name_of(folder))

    async def apply_deferred_pull(self, branch: str) -> None:
        from apeira_gitstore.sync.branch_updates import apply_deferred

        if await self.run(lambda history: apply_deferred(history, branch), "sessions"):
            await self.notify_sessions()

    async def wakeups(self) -> AsyncGenerator[None, None]:
        async with aclosing(watch.wakeups((await self.open()).repository.watcher)) as wakeups:
            async for _ in wakeups:
                yield

    async def skip_unreadable(self) -> dict[str, SessionError]:
        """Skip unreadable branches from now on. Return a dict that fills with their errors."""
        self._unreadable = {}
        for history in self._lanes.values():
            history.unreadable = self._unreadable
        return self._unreadable

    async def finish_session_writes(self) -> None:
        """Wait for the sessions' background writes."""
        for follower in list(self._all_followers()):
            await follower.finish_writes()

    async def notify_sessions(self) -> None:
        """Have the attached sessions catch up with changes to their branches."""
        for follower in list(self._all_followers()):
            await follower.follow()

    async def detached_work(self) -> list[DetachedWork]:
        from apeira_gitstore.sync.detached import detached_work

        positions = [follower.position for follower in self._followers]
        return await self.run(lambda history: detached_work(history, positions))

    async def name_detached_work(self) -> None:
        """Create a branch for each detached head that has entries of its own."""
        from apeira_gitstore.sync.detached import create_branch_at

        for work in await self.detached_work():
            await self._in_thread(work.history, partial(create_branch_at, tip=work.tip))

    @property
    def last_progress(self) -> float:
        """When a sync of this store last began or ended in this process, by the monotonic clock."""
        return _progress.get(self._path, -inf)

    @asynccontextmanager
    async def exclusively(self) -> AsyncIterator[None]:
        """Hold this clone's lock on syncs and erasures, and notify the sessions afterwards.

        An erasure must not remove objects that a running fetch relies on.
        """
        from apeira_gitstore.sync.remote_steps import clear_outgoing

        release = await self.run(_claim_syncing)
        while not release:
            await asyncio.sleep(0.02)
            release = await self.run(_claim_syncing)
        _progress[self._path] = time.monotonic()
        try:
            # Git would stop at a lock that a killed writer has left since the store was opened.
            await self.run(lambda history: history.repository.recover())
            await self.run(clear_outgoing)
            yield
        finally:
            _progress[self._path] = time.monotonic()
            release()
            await self.notify_sessions()

    async def forget_erased(self) -> None:
        """Have every lane in this process drop what it has loaded, and its open packs."""
        for repository in open_lanes((await self.open()).path):
            await asyncio.wrap_future(repository.thread.submit(_forget, repository))

    async def open(self, lane: Lane = "sessions") -> GitHistory:
        history = self._lanes.get(lane)
        # A forked process has none of its parent's threads.
        if history is None or history.repository.pid != os.getpid():
            history = await self._open(lane)
            self._lanes[lane] = history
            history.unreadable = self._unreadable
        return history

    async def close(self) -> None:
        lanes, self._lanes = self._lanes, {}
        if self._parent:  # The files belong to the parent.
            return
        for history in lanes.values():
            if history.repository.pid == os.getpid():
                await self._in_thread(history, lambda history: history.objects.close())

    async def _open(self, lane: Lane) -> GitHistory:
        if self._parent:
            parent, name = self._parent
            if lane == "sessions":
                find = partial(GitHistory.find_namespace, name=name)
                self.namespace = await parent.run(find, lane) or None
            else:
                await self.open()
            return (await parent.open(lane)).within(self.namespace)
        if lane != "sessions":
            sessions = await self.open()
            with disk.storage_errors(self._path):
                repository = await asyncio.to_thread(shared_repository, sessions.path, lane)
                return sessions.on(repository, self._sign)
        history = await asyncio.to_thread(self._connect)
        await self._in_thread(history, GitHistory.open)
        await self._in_thread(history, migrate_store)
        return history

    def _all_followers(self) -> Iterator[Follower]:
        yield from self._followers
        for child in self._children:
            yield from child._all_followers()

    def _connect(self) -> GitHistory:
        with disk.storage_errors(self._path):
            may_share = self.namespace is not None
            location.ensure_repository(self._path, bare=self._bare, may_share=may_share)
            return GitHistory(shared_repository(self._path), self.namespace, self._sign)

    async def _in_thread(self, history: GitHistory, work: Callable[[GitHistory], T]) -> T:
        with disk.storage_errors(self._path):
            return await asyncio.wrap_future(history.repository.thread.submit(_run, work, history))


def _run(work: Callable[[GitHistory], T], history: GitHistory) -> T:
    history.reader.refresh()
    try:
        return work(history)
    finally:
        history.objects.discard()  # Or the next write would store the objects of a dry run.


def _forget(repository: Repository) -> None:
    shared_reader(repository).forget()
    repository.objects.close()


def _claim_syncing(history: GitHistory) -> Callable[[], None] | None:
    return disk.claim(history.own_folder / "sync", "")
