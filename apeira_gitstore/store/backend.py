"""The backend that sessions use: the `History` protocol, run on the repository's thread."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from apeira import SessionError
from apeira.backend import Change, Follower, View, disk
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo import location
from apeira_gitstore.repo.repository import shared_repository
from apeira_gitstore.store import watch
from apeira_gitstore.sync import apply_fetched, old_layout
from apeira_gitstore.sync.detached import DetachedWork, create_branch_at, detached_work

T = TypeVar("T")


class GitBackend:
    def __init__(self, path: Path, namespace: str | None, bare: bool, sign: bool) -> None:
        self._path, self._namespace, self._bare, self._sign = path, namespace, bare, sign
        self._history: GitHistory | None = None
        self._followers: WeakSet[Follower] = WeakSet()

    async def run(self, work: Callable[[GitHistory], T]) -> T:
        """Do blocking work on the repository's thread."""
        return await self._in_thread(await self.open(), work)

    async def query(self, look: Callable[[View], T]) -> T:
        def work(history: GitHistory) -> T:
            history.check_is_a_store()
            return look(history.view())

        return await self.run(work)

    async def update(self, rule: Callable[[View], Change]) -> Change:
        return await self.run(partial(GitHistory.update, rule=rule))

    async def claim(self, branch: str) -> Callable[[], None] | None:
        return await self.run(lambda history: history.claim(branch))

    def attach(self, follower: Follower) -> None:
        self._followers.add(follower)

    async def apply_deferred_pull(self, branch: str) -> None:
        if await self.run(lambda history: apply_fetched.apply_deferred(history, branch)):
            await self.notify_sessions()

    async def wakeups(self) -> AsyncGenerator[None, None]:
        async with aclosing(watch.wakeups((await self.open()).repository.watcher)) as wakeups:
            async for _ in wakeups:
                yield

    async def skip_unreadable(self) -> dict[str, SessionError]:
        """Skip unreadable branches from now on. Return a dict that fills with their errors."""
        unreadable: dict[str, SessionError] = {}
        (await self.open()).unreadable = unreadable
        return unreadable

    async def finish_session_writes(self) -> None:
        """Wait for the sessions' background writes."""
        for follower in list(self._followers):
            await follower.finish_writes()

    async def notify_sessions(self) -> None:
        """Have the attached sessions catch up with changes to their branches."""
        for follower in list(self._followers):
            await follower.follow()

    async def detached_work(self) -> list[DetachedWork]:
        positions = [follower.position for follower in self._followers]
        return await self.run(lambda history: detached_work(history, positions))

    async def name_detached_work(self) -> None:
        for work in await self.detached_work():
            await self._in_thread(work.history, partial(create_branch_at, tip=work.tip))

    @asynccontextmanager
    async def exclusively(self) -> AsyncIterator[None]:
        """Hold this clone's lock on syncs and erasures, and notify the sessions afterwards.

        An erasure must not remove objects that a running fetch relies on.
        """
        while not (release := await self.run(_claim_syncing)):
            await asyncio.sleep(0.02)
        try:
            # Git would stop at a lock that a killed writer has left since the store was opened.
            await self.run(lambda history: history.repository.recover())
            yield
        finally:
            release()
            await self.notify_sessions()

    async def open(self) -> GitHistory:
        # A forked process has none of its parent's threads.
        if self._history is None or self._history.repository.pid != os.getpid():
            history = await asyncio.to_thread(self._connect)
            await self._in_thread(history, GitHistory.open)
            await self._in_thread(history, old_layout.move_local_branches)
            self._history = history
        return self._history

    async def close(self) -> None:
        if self._history:
            await self.run(lambda history: history.objects.close())
            self._history = None

    def _connect(self) -> GitHistory:
        with disk.storage_errors(self._path):
            may_share = self._namespace is not None
            location.ensure_repository(self._path, bare=self._bare, may_share=may_share)
            return GitHistory(shared_repository(self._path), self._namespace, self._sign)

    async def _in_thread(self, history: GitHistory, work: Callable[[GitHistory], T]) -> T:
        with disk.storage_errors(self._path):
            return await asyncio.wrap_future(history.repository.thread.submit(_run, work, history))


def _run(work: Callable[[GitHistory], T], history: GitHistory) -> T:
    history.reader.refresh()
    return work(history)


def _claim_syncing(history: GitHistory) -> Callable[[], None] | None:
    return disk.claim(history.own_folder / "sync", "")
