"""`git_storage`: the async face of a repository."""

import asyncio
import heapq
import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from apeira import disk
from apeira.entries import AgentEntry
from apeira.session.history import Change, T, View
from apeira.session.names import check_name
from apeira.session.nodes import Node, nodes_of
from apeira.session.targets import branches
from apeira_gitstore.history import GitHistory
from apeira_gitstore.repo.location import ensure_repository
from apeira_gitstore.repo.repository import shared_repository
from apeira_gitstore.view import GitView


def git_storage(
    path: str | os.PathLike[str], *, namespace: str | None = None, bare: bool = False
) -> "GitStore":
    """The store at `path`, which its first use opens or creates. Hand it to `create_session`."""
    if namespace is not None:
        check_name(namespace, "namespace")
    return GitStore(Path(path).expanduser().absolute(), namespace, bare)


class GitStore:
    """Made by `git_storage`. `query`, `update` and `claim` are for sessions."""

    def __init__(self, path: Path, namespace: str | None, bare: bool) -> None:
        self.path = path
        self.namespace = namespace
        self._bare = bare
        self._history: GitHistory | None = None

    async def read(self) -> list[AgentEntry]:
        """The complete log: every entry once, and every branch operation, in order of time."""
        return await self._run(lambda history: _complete_log(history.view()))

    async def aclose(self) -> None:
        """Close the open files. Every write was durable when it returned."""
        if self._history:
            await self._run(lambda history: history.repository.close_packs())
            self._history = None

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def query(self, look: Callable[[View], T]) -> T:
        return await self._run(lambda history: look(history.view()))

    async def update(self, rule: Callable[[View], Change]) -> Change:
        return await self._run(lambda history: history.update(rule))

    async def claim(self, branch: str) -> Callable[[], None] | None:
        return await self._run(lambda history: history.claim(branch))

    async def _run(self, work: Callable[[GitHistory], T]) -> T:
        return await self._in_thread(await self._open(), work)

    async def _open(self) -> GitHistory:
        # A forked process has none of its parent's threads.
        if self._history is None or self._history.repository.pid != os.getpid():
            history = await asyncio.to_thread(self._connect)
            await self._in_thread(history, GitHistory.open)
            self._history = history
        return self._history

    def _connect(self) -> GitHistory:
        with disk.storage_errors(self.path):
            ensure_repository(self.path, bare=self._bare, may_share=self.namespace is not None)
            return GitHistory(shared_repository(self.path), self.namespace)

    async def _in_thread(self, history: GitHistory, work: Callable[[GitHistory], T]) -> T:
        with disk.storage_errors(self.path):
            return await asyncio.wrap_future(history.repository.thread.submit(work, history))


def _complete_log(view: GitView) -> list[AgentEntry]:
    head = view.head()
    tips = [*branches(view).values(), *view.kept(), *([head] if isinstance(head, Node) else [])]
    reached: dict[Node | None, int] = {None: 0}  # The latest time so far on each path.
    timed: dict[str, tuple[int, AgentEntry]] = {}
    for node in nodes_of(tips):
        time = reached[node.parent]
        for record, parent_id in node.with_parent_ids():
            time = max(time, record.timestamp)
            if record.id not in timed:
                timed[record.id] = time, record.to_entry(parent_id)
        reached[node] = time
    operations = ((each.timestamp, each.to_entry()) for each in view.operations().all_records())
    entries = sorted(timed.values(), key=lambda pair: pair[0])
    return [each for _, each in heapq.merge(operations, entries, key=lambda pair: pair[0])]
