"""`git_storage` and `GitStore`: what a program can do with a whole store."""

import os
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from pathlib import Path
from typing import Self, TypeVar

from apeira import AgentEntry, SessionError
from apeira.backend import check_name
from apeira_gitstore.checks import secrets, verification
from apeira_gitstore.erasure import accept, listing
from apeira_gitstore.erasure.erase import Erased, ErasureOptions
from apeira_gitstore.erasure.migration import migrate_erasures
from apeira_gitstore.erasure.purge import purge
from apeira_gitstore.erasure.redact import redact
from apeira_gitstore.history.complete_log import complete_log
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store import gc, syncing, watch
from apeira_gitstore.store.backend import GitBackend
from apeira_gitstore.sync.exchange import SyncRequest
from apeira_gitstore.sync.report import SyncReport

T = TypeVar("T")


def git_storage(
    path: str | os.PathLike[str],
    *,
    namespace: str | None = None,
    bare: bool = False,
    sign: bool = False,
) -> "GitStore":
    """Return the store at `path`, for `create_session`. Its first use opens or creates it.

    `sign` signs each commit with the user's Git key, as the setting `apeira.sign` does.
    """
    if namespace is not None:
        check_name(namespace, "namespace")
    return GitStore(Path(path).expanduser().absolute(), namespace, bare, sign)


class GitStore:
    """A store of conversations, or one namespace of it. Made by `git_storage`.

    In a sync, `remote` defaults to the setting `apeira.remote`, else the only one, else `origin`.
    `kept` includes deleted and abandoned work. `interactive` lets Git prompt for a password.

    An erasure with `dry_run` only says what it would change. Given that result as `previewed`,
    it refuses to change more.
    """

    def __init__(self, path: Path, namespace: str | None, bare: bool, sign: bool) -> None:
        self.path = path
        self.namespace = namespace
        self.backend = GitBackend(path, namespace, bare, sign)

    async def read(self) -> list[AgentEntry]:
        """Return the complete log: every entry once, and every branch operation, by time."""
        await self.backend.run(GitHistory.check_is_a_store)
        return await self.backend.run(lambda history: complete_log(history.view()))

    async def push(
        self,
        remote: str | None = None,
        *,
        kept: bool = False,
        redacted: bool = False,
        gone: bool = False,
        interactive: bool = False,
    ) -> SyncReport:
        """Send every branch to the remote.

        A branch that has diverged is pulled first. `redacted` applies this clone's erasures to
        the remote. `gone` also sends the branches that were deleted on the host.
        """
        request = SyncRequest(push=True, kept=kept, redacted=redacted, gone=gone)
        return await syncing.exchange(self.backend, remote, interactive, request)

    async def pull(
        self, remote: str | None = None, *, kept: bool = False, interactive: bool = False
    ) -> SyncReport:
        """Give every branch the remote's entries, then its own."""
        request = SyncRequest(pull=True, kept=kept)
        return await syncing.exchange(self.backend, remote, interactive, request)

    async def sync(
        self, remote: str | None = None, *, kept: bool = False, interactive: bool = False
    ) -> SyncReport:
        """Give work on a detached head a branch, then pull and push."""
        request = SyncRequest(pull=True, push=True, kept=kept)
        return await syncing.exchange(self.backend, remote, interactive, request)

    async def status(
        self, remote: str | None = None, *, fetch: bool = True, interactive: bool = False
    ) -> SyncReport:
        """Compare each branch with the remote's, without moving any. Works with no remote too."""
        return await syncing.status(self.backend, remote, interactive, fetch)

    async def watch(self) -> AsyncGenerator[watch.RefChange, None]:
        """Yield changes of the branches and the head from now on, whichever process makes them."""
        old = await self.backend.run(watch.Snapshot.of)
        async with aclosing(self.backend.wakeups()) as wakeups:
            async for _ in wakeups:
                new = await self.backend.run(watch.Snapshot.of)
                if new != old:
                    await self.backend.notify_sessions()
                for change in new.changes_since(old):
                    yield change
                old = new

    async def verify(
        self, against: str | None = None, *, signed: bool = False, progress: Progress | None = None
    ) -> verification.Verification:
        """Check every object, the format and the signatures, and list edits and erasures.

        `against` is a commit that some branch must contain. `signed` requires signed commits.
        """
        return await verification.verify(self.backend.run, self.path, against, signed, progress)

    async def scan(self, *, allow: Iterable[str] = ()) -> list[secrets.Secret]:
        """List the credentials in the whole history, except findings allowed now or earlier."""
        return await self.backend.run(lambda history: secrets.scan(history, allow))

    async def redact(
        self,
        text: str | None = None,
        *,
        finding: str | None = None,
        dry_run: bool = False,
        previewed: Erased | None = None,
        progress: Progress | None = None,
    ) -> Erased:
        """Replace a text, or a finding of `scan`, with a mark in this clone's whole history."""
        if (text is None) == (finding is None):
            raise SessionError("invalid_entry", "Give either a text or a finding.")

        def work(history: GitHistory) -> Erased:
            secret = secrets.Scanner(history).text_of(str(finding)) if text is None else text
            return redact(history, secret, ErasureOptions(dry_run, previewed, progress))

        return await self._erasing(work)

    async def purge(
        self,
        name: str,
        *,
        dry_run: bool = False,
        previewed: Erased | None = None,
        progress: Progress | None = None,
    ) -> Erased:
        """Delete a branch, or all under `name/`, and destroy the entries that no other has."""
        options = ErasureOptions(dry_run, previewed, progress)
        return await self._erasing(lambda history: purge(history, name, options))

    async def erasures(self) -> list[listing.Erasure]:
        """List the redactions and purges that were made here or fetched, oldest first."""
        await self.backend.run(migrate_erasures)
        return await self.backend.run(listing.list_erasures)

    async def accept_erasure(
        self,
        id: str,
        *,
        dry_run: bool = False,
        previewed: Erased | None = None,
        progress: Progress | None = None,
    ) -> Erased:
        """Destroy this clone's old copies of an erasure's entries."""
        options = ErasureOptions(dry_run, previewed, progress)
        return await self._erasing(lambda h: accept.accept(h, listing.find_record(h, id), options))

    async def restore_erasure(self, id: str) -> list[str]:
        """Bring this clone's old copies back as branches, and return their names."""
        return await self._erasing(lambda h: accept.restore(h, listing.find_record(h, id)))

    async def gc(self) -> tuple[int, int]:
        """Repack the store with `git gc`. Return the objects' size in bytes before and after."""
        return await gc.collect(self.backend.run, self.path)

    async def aclose(self) -> None:
        """Close the open files. Every write was durable when it returned."""
        await self.backend.close()

    async def __aenter__(self) -> Self:
        await self.backend.run(GitHistory.check_is_a_store)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _erasing(self, work: Callable[[GitHistory], T]) -> T:
        await self.backend.finish_session_writes()
        async with self.backend.exclusively():
            await self.backend.run(migrate_erasures)
            return await self.backend.run(work)
