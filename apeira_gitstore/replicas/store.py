"""`remote_storage`, and the calls in which a remote store differs from a local one."""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from apeira import SessionError
from apeira_gitstore.erasure.erase import Erased
from apeira_gitstore.format.addresses import without_login
from apeira_gitstore.history.conversation_names import as_a_name
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.renames import rename_conversation
from apeira_gitstore.replicas.backend import RemoteBackend, UrlOf
from apeira_gitstore.replicas.cache import Cache
from apeira_gitstore.reports import Leftover
from apeira_gitstore.store.git_store import GitStore

if TYPE_CHECKING:
    from apeira_gitstore.history.conversation import ConversationInfo
    from apeira_gitstore.reports import SyncReport
    from apeira_gitstore.search.hits import SearchHit

T = TypeVar("T")


def remote_storage(
    url: str | os.PathLike[str] | UrlOf,
    *,
    cache: str | os.PathLike[str],
    max_bytes: int = 2**30,
    sign: bool = False,
) -> RemoteStore:
    """Return a store that lives on a Git remote, for many servers to share.

    It has the methods of `GitStore`. Each call fetches what it needs, and each write is pushed
    before it returns, so there is nothing to sync.

    `url` may be a function that gives the repository for a conversation's name, or for a prefix.
    `cache` is a folder in which this process keeps up to `max_bytes`, and which may be deleted.
    """
    folder = Path(cache).expanduser().absolute()
    address = url if callable(url) else os.fspath(url)
    return RemoteStore(folder, RemoteBackend(address, Cache(folder, max_bytes, sign)))


class RemoteStore(GitStore):
    """A store that reads from and writes to its remote on each call. Made by `remote_storage`."""

    backend: RemoteBackend

    async def conversations(
        self, *, prefix: str = "", limit: int | None = None, before: str | None = None
    ) -> list[ConversationInfo]:
        folder = self._only(prefix.rpartition("/")[0])
        return await GitStore.conversations(folder, prefix=prefix, limit=limit, before=before)

    async def search(self, query: str, *, prefix: str = "", **options: Any) -> list[SearchHit]:
        folder = self._only(as_a_name(prefix))
        return await GitStore.search(folder, query, prefix=prefix, **options)

    async def rename(self, name: str, new_name: str) -> None:
        await self.backend.finish_session_writes()
        work = partial(rename_conversation, name=name, new_name=new_name)
        await self.backend.only(name, new_name).change(work)
        await self.backend.notify_sessions()

    async def purge(self, *names: str, **options: Any) -> Erased:
        return await GitStore.purge(self._only(*names), *names, **options)

    async def status(self, remote: str | None = None, **options: bool) -> SyncReport:
        raise _nothing_to_sync()

    async def gc(self) -> tuple[int, int]:
        raise _nothing_to_sync()

    async def __aenter__(self) -> Self:
        return self

    async def _exchange(self, remote: str | None, interactive: bool, **request: bool) -> SyncReport:
        raise _nothing_to_sync()

    async def _erasing(self, work: Callable[[GitHistory], T], dry_run: bool = False) -> T:
        """Erase in a separate copy of the whole remote, as any conversation may share entries."""
        await self.backend.finish_session_writes()
        scratch = self.backend.cache.separate()
        try:
            result = await self.backend.on_a_whole_copy(scratch).change(work)
            if isinstance(result, Erased):
                result.leftovers = list(_on_the_remote(result.leftovers, self.backend.url))
            return result
        finally:
            await asyncio.to_thread(scratch.empty)
            if not dry_run:
                await asyncio.to_thread(self.backend.cache.empty, self.backend.url)
                await self.backend.notify_sessions()

    def _only(self, *names: str) -> RemoteStore:
        return RemoteStore(self.path, self.backend.only(*names))


def _on_the_remote(leftovers: list[Leftover], url: str) -> Iterator[Leftover]:
    """Keep the tags that hold erased text. All else was in the copy, which is deleted."""
    for each in leftovers:
        if each.holder.startswith("The tag "):
            tag = each.holder.removeprefix("The tag ")
            command = shlex.join(["git", "push", without_login(url), f":refs/tags/{tag}"])
            yield Leftover(f"{each.holder} on the remote", command, "remote")


def _nothing_to_sync() -> SessionError:
    return SessionError(
        "conflict", "A remote store is always in step with its remote. For this, use a clone."
    )
