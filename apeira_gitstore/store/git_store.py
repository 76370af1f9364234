"""`git_storage`: the async face of a repository."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Self
from weakref import WeakSet

from apeira import disk
from apeira.entries import AgentEntry
from apeira.session.history import Change, Follower, T, View
from apeira.session.names import check_name
from apeira_gitstore.checks import secrets, verification
from apeira_gitstore.erasure import erasing
from apeira_gitstore.errors import SyncError
from apeira_gitstore.history.complete_log import complete_log
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import RefNames
from apeira_gitstore.progress import Progress
from apeira_gitstore.repo.git_process import Git
from apeira_gitstore.repo.location import ensure_repository
from apeira_gitstore.repo.repository import shared_repository
from apeira_gitstore.store import gc, watch
from apeira_gitstore.sync import apply_fetched
from apeira_gitstore.sync.detached import DetachedWork, detached_work, give_branch
from apeira_gitstore.sync.exchange import Exchange
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.report import SyncReport

logger = logging.getLogger("apeira")


def git_storage(
    path: str | os.PathLike[str],
    *,
    namespace: str | None = None,
    bare: bool = False,
    sign: bool = False,
) -> "GitStore":
    """The store at `path`, which its first use opens or creates. Hand it to `create_session`.

    `sign` signs each commit with the user's Git key, as the setting `apeira.sign` does.
    """
    if namespace is not None:
        check_name(namespace, "namespace")
    return GitStore(Path(path).expanduser().absolute(), namespace, bare, sign)


class GitStore:
    """Made by `git_storage`.

    `remote` defaults to the only one, else `origin`. `kept` takes in `refs/apeira/` too, and
    `interactive` lets Git ask for a password on the terminal. `redacted` lets a push replace,
    under a lease, what the remote still holds of a redaction.
    """

    def __init__(self, path: Path, namespace: str | None, bare: bool, sign: bool) -> None:
        self.path = path
        self.namespace = namespace
        self._bare = bare
        self._sign = sign
        self._history: GitHistory | None = None
        self._followers: WeakSet[Follower] = WeakSet()

    async def read(self) -> list[AgentEntry]:
        """The complete log: every entry once, and every branch operation, in order of time."""
        return await self.run(lambda history: complete_log(history.view()))

    async def push(
        self,
        remote: str | None = None,
        *,
        kept: bool = False,
        redacted: bool = False,
        interactive: bool = False,
    ) -> SyncReport:
        """Send every branch to the remote.

        One that has diverged first takes the remote's entries.
        """
        return await self._exchange(
            remote, kept, interactive, pull=False, push=True, redacted=redacted
        )

    async def pull(
        self, remote: str | None = None, *, kept: bool = False, interactive: bool = False
    ) -> SyncReport:
        """Give every branch the remote's entries, then its own."""
        return await self._exchange(remote, kept, interactive, pull=True, push=False)

    async def sync(
        self, remote: str | None = None, *, kept: bool = False, interactive: bool = False
    ) -> SyncReport:
        """Give work on a detached head a branch, then pull and push."""
        return await self._exchange(remote, kept, interactive, pull=True, push=True)

    async def status(
        self, remote: str | None = None, *, fetch: bool = True, interactive: bool = False
    ) -> SyncReport:
        """How each branch stands to the remote's. No branch moves, and no remote is no error."""
        await self._open()
        git, exchange = Git(self.path, interactive), Exchange(self.run, RefNames(self.namespace))
        if remote is None and not await Remote.names(git):
            return await self._report(exchange, None)
        found = await Remote.find(git, remote)
        if fetch:
            await exchange.fetch(found, take_redactions=False)
        return await self._report(exchange, found.name)

    async def watch(self) -> AsyncGenerator[watch.RefChange, None]:
        """Changes of the branches and the head from now on, whichever process makes them."""
        old = await self.run(watch.Snapshot.of)
        async with aclosing(self.wakeups()) as wakeups:
            async for _ in wakeups:
                new = await self.run(watch.Snapshot.of)
                if new != old:
                    await self._tell_followers()
                for change in new.changes_since(old):
                    yield change
                old = new

    async def verify(
        self, against: str | None = None, *, signed: bool = False, progress: Progress | None = None
    ) -> verification.Verification:
        """Check every object, the format and the signatures, and list the changes to the record."""
        return await verification.verify(self.run, self.path, against, signed, progress)

    async def scan(self, *, allow: Iterable[str] = ()) -> list[secrets.Secret]:
        """The credentials anywhere in the history, less the findings allowed now or earlier."""
        return await self.run(lambda history: secrets.scan(history, allow))

    async def redact(
        self, text: str, *, dry_run: bool = False, progress: Progress | None = None
    ) -> erasing.Erased:
        """Replace a text in the whole history, and destroy what held it. There is no way back."""
        return await self._erase(
            partial(erasing.redact, text=text, dry_run=dry_run, progress=progress)
        )

    async def purge(
        self, name: str, *, dry_run: bool = False, progress: Progress | None = None
    ) -> erasing.Erased:
        """Delete a branch, or all under `name/`, and destroy the entries that no other has."""
        return await self._erase(
            partial(erasing.purge, name=name, dry_run=dry_run, progress=progress)
        )

    async def gc(self) -> tuple[int, int]:
        """Have Git pack the store tightly. Returns the bytes of its objects before and after."""
        return await gc.collect(self.run, self.path)

    async def aclose(self) -> None:
        """Close the open files. Every write was durable when it returned."""
        if self._history:
            await self.run(lambda history: history.repository.objects.close())
            self._history = None

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    # For sessions, plugins and the rest of this package.

    async def query(self, look: Callable[[View], T]) -> T:
        return await self.run(lambda history: look(history.view()))

    async def update(self, rule: Callable[[View], Change]) -> Change:
        return await self.run(lambda history: history.update(rule))

    async def claim(self, branch: str) -> Callable[[], None] | None:
        return await self.run(lambda history: history.claim(branch))

    def attach(self, follower: Follower) -> None:
        self._followers.add(follower)

    async def catch_up(self, branch: str) -> None:
        if await self.run(lambda history: apply_fetched.catch_up(history, branch)):
            await self._tell_followers()

    async def wakeups(self) -> AsyncGenerator[None, None]:
        async with aclosing(watch.wakeups((await self._open()).repository.watcher)) as wakeups:
            async for _ in wakeups:
                yield

    async def name_detached_work(self) -> None:
        for work in await self._detached_work():
            await self._in_thread(work.history, partial(give_branch, tip=work.tip))

    async def _erase(self, work: Callable[[GitHistory], erasing.Erased]) -> erasing.Erased:
        for follower in list(self._followers):
            await follower.settle()
        erased = await self.run(work)
        await self._tell_followers()
        return erased

    async def _exchange(
        self,
        name: str | None,
        kept: bool,
        interactive: bool,
        *,
        pull: bool,
        push: bool,
        redacted: bool = False,
    ) -> SyncReport:
        await self._open()
        remote = await Remote.find(Git(self.path, interactive), name)
        for follower in list(self._followers) if push else ():
            await follower.settle()
        if pull and push:
            await self.name_detached_work()
        exchange = Exchange(self.run, RefNames(self.namespace), kept=kept, redacted=redacted)
        try:
            await exchange.perform(remote, pull=pull, push=push)
        finally:
            await self._tell_followers()
        report = await self._report(exchange, remote.name)
        if failure := exchange.failure():
            raise SyncError(*failure, report)
        if report.detached and push and not kept:
            logger.warning(
                "Work on a detached head was not pushed. Fork a branch there to send it."
            )
        return report

    async def _report(self, exchange: Exchange, remote: str | None) -> SyncReport:
        detached = tuple(str(work.tip.key) for work in await self._detached_work())
        return SyncReport(remote, await exchange.reports(remote), detached)

    async def _detached_work(self) -> list[DetachedWork]:
        positions = [follower.position for follower in self._followers]
        return await self.run(lambda history: detached_work(history, positions))

    async def _tell_followers(self) -> None:
        for follower in list(self._followers):
            await follower.follow()

    async def run(self, work: Callable[[GitHistory], T]) -> T:
        """Do blocking work on the repository's thread."""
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
            return GitHistory(shared_repository(self.path), self.namespace, self._sign)

    async def _in_thread(self, history: GitHistory, work: Callable[[GitHistory], T]) -> T:
        def job() -> T:
            history.reader.refresh()
            return work(history)

        with disk.storage_errors(self.path):
            return await asyncio.wrap_future(history.repository.thread.submit(job))
