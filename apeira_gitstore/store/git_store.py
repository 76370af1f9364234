"""`git_storage` and `GitStore`: what a program can do with a whole store.

Each feature is imported when it is first used, so that a command starts quickly.
"""

from __future__ import annotations

import os
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from apeira import AgentEntry, SessionError
from apeira.backend import check_name, json_copy
from apeira_gitstore.catalog.period import Period
from apeira_gitstore.catalog.summaries import list_conversations, list_names
from apeira_gitstore.history.conversation import ConversationInfo
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress
from apeira_gitstore.store import watch
from apeira_gitstore.store.backend import GitBackend

if TYPE_CHECKING:
    from apeira_gitstore.checks import secrets, verification
    from apeira_gitstore.erasure.erase import Erased
    from apeira_gitstore.erasure.redact_entries import Edit
    from apeira_gitstore.reports import Erasure, SyncReport
    from apeira_gitstore.search.hits import SearchHit

T = TypeVar("T")


def git_storage(
    path: str | os.PathLike[str],
    *,
    namespace: str | None = None,
    bare: bool = False,
    sign: bool = False,
) -> GitStore:
    """Return the store at `path`, for `create_session`. Its first use opens or creates it.

    `namespace` keeps the conversations under one prefix of branch names, as in a repository that
    also holds code. `bare` creates a repository with no working tree. `sign` signs each commit
    with the user's Git key, as the setting `apeira.sign` does.
    """
    if namespace is not None:
        check_name(namespace, "namespace")
    path = Path(path).expanduser().absolute()
    return GitStore(path, GitBackend(path, namespace, bare, sign))


class GitStore:
    """A Git repository of conversations, or one namespace of it. Get one from `git_storage`.

    `push`, `pull` and `sync` share their options. `remote` defaults to the setting
    `apeira.remote`, else the only remote, else `origin`. `kept` includes deleted and abandoned
    work. `interactive` lets Git prompt for a password.

    With `dry_run`, a method that erases only reports what it would change. Pass that result back
    as `previewed`, and it refuses to change anything more.
    """

    def __init__(self, path: Path, backend: GitBackend) -> None:
        self.path = path
        self.backend = backend

    @property
    def namespace(self) -> str | None:
        """The prefix of this store's branch names, or `None` for a whole repository."""
        return self.backend.namespace

    def conversation(self, name: str) -> Self:
        """Return the store for one conversation, named by any text. Its first write creates it."""
        return type(self)(self.path, self.backend.conversation(name))

    def within(self, namespace: str) -> Self:
        """Return the store of a namespace inside this one, spelt as it is in branch names."""
        return type(self)(self.path, self.backend.within(namespace))

    async def info(self) -> ConversationInfo | None:
        """Describe this conversation, or return `None` if it does not exist."""
        return await self.backend.run(lambda history: history.conversation().describe(), "sessions")

    async def update_info(
        self, *, title: str | EllipsisType | None = ..., meta: Mapping[str, Any] | None = None
    ) -> None:
        """Set the title, or the given keys of the metadata. `None` removes either."""
        if not isinstance(title, str | EllipsisType | None) or not isinstance(meta, Mapping | None):
            raise SessionError("invalid_entry", "A title is text, and meta is a JSON object.")
        changes = {"meta": json_copy(meta or {}, "meta")}
        if title is not ...:
            changes["title"] = title
        await self.backend.update_info(changes)

    async def conversations(
        self, *, prefix: str = "", limit: int | None = None, before: str | None = None
    ) -> list[ConversationInfo]:
        """List the conversations whose names start with `prefix`, the latest first.

        For the next page, pass the last one's `cursor` as `before`.
        """
        return await self.backend.run(
            lambda history: list_conversations(history, prefix, limit, before), "listing"
        )

    async def names(self) -> list[str]:
        """List the names of this store's conversations, sorted, without reading their entries."""
        return await self.backend.run(list_names)

    async def search(
        self,
        query: str,
        *,
        limit: int = 10,
        prefix: str = "",
        project: str | os.PathLike[str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        role: str | Iterable[str] = (),
        file: str | os.PathLike[str] | None = None,
        progress: Progress | None = None,
    ) -> list[SearchHit]:
        """Find the conversations that best match some words or a question, with a passage of each.

        `prefix` is a conversation or a folder of them, such as `users/42`. `project` is a folder
        of code, and `file` the end of the path of a file that the conversation has edited.
        """
        from apeira_gitstore.locator.known_projects import project_at
        from apeira_gitstore.search.hits import Conditions, search

        def work(history: GitHistory) -> list[SearchHit]:
            where = Conditions(
                prefix,
                Period(since, until),
                _as_list(role),
                None if file is None else os.fspath(file),
                None if project is None else project_at(Path(project).resolve()).owned_among,
            )
            return search(history, query, limit, where, progress)

        return await self.backend.run(work, "listing")

    async def rename(self, name: str, new_name: str) -> None:
        """Give a conversation another name, with its branches, title and metadata.

        The conversations inside it move too, and an import goes on adding to it there.
        """
        from apeira_gitstore.history.renames import rename_conversation

        await self.backend.finish_session_writes()
        await self.backend.run(partial(rename_conversation, name=name, new_name=new_name))
        await self.backend.notify_sessions()

    async def read(self) -> list[AgentEntry]:
        """Return the complete log: every entry once, and every branch operation, by time."""
        from apeira_gitstore.history.complete_log import complete_log

        await self.backend.run(GitHistory.check_is_a_store)
        for_sessions = self.backend.for_sessions
        return await self.backend.run(lambda history: complete_log(for_sessions(history).view()))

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
        return await self._exchange(
            remote, interactive, push=True, kept=kept, redacted=redacted, gone=gone
        )

    async def pull(
        self, remote: str | None = None, *, kept: bool = False, interactive: bool = False
    ) -> SyncReport:
        """Give every branch the remote's entries, then its own.

        Where both sides have added to a branch, the local entries are rebased onto the remote's.
        If a branch fails, the others are still pulled, and `SyncError` carries the report.
        """
        return await self._exchange(remote, interactive, pull=True, kept=kept)

    async def sync(
        self, remote: str | None = None, *, kept: bool = False, interactive: bool = False
    ) -> SyncReport:
        """Pull, and then push.

        Work on a detached head first gets a branch.
        """
        return await self._exchange(remote, interactive, pull=True, push=True, kept=kept)

    async def status(
        self, remote: str | None = None, *, fetch: bool = True, interactive: bool = False
    ) -> SyncReport:
        """Compare each branch with the remote's, without moving any. Works with no remote too."""
        from apeira_gitstore.store import sync_run

        return await sync_run.status(self.backend, remote, interactive, fetch)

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

    async def anchor(self) -> str:
        """Return an anchor: digests of all entries on all branches, without any of their text.

        Keep it elsewhere, and pass it to `verify` later to prove that nothing was altered.
        """
        from apeira_gitstore.checks import anchors

        await self.backend.finish_session_writes()
        return await self.backend.run(anchors.make_anchor)

    async def verify(
        self,
        against: str | os.PathLike[str] | None = None,
        *,
        signed: bool = False,
        progress: Progress | None = None,
    ) -> verification.Verification:
        """Check every object, the format and the signatures, and list edits and erasures.

        `against` is an anchor, as its text or a `Path`, or a commit that some branch must contain.
        `signed` requires signed commits.
        """
        from apeira_gitstore.checks import verification

        return await verification.verify(self.backend.run, self.path, against, signed, progress)

    async def scan(self, *, allow: Iterable[str] = ()) -> list[secrets.Secret]:
        """List the credentials in the whole history, without their text.

        `allow` takes ids of findings that may be pushed. They are left out from then on.
        """
        from apeira_gitstore.checks import secrets

        return await self.backend.run(lambda history: secrets.scan(history, allow))

    async def redact(
        self,
        text: str | Iterable[str] | None = None,
        *,
        finding: str | Iterable[str] | None = None,
        personal: bool = False,
        dry_run: bool = False,
        previewed: Erased | None = None,
        progress: Progress | None = None,
    ) -> Erased:
        """Replace a text, or several, with a mark in this clone's whole history.

        Instead of a text, give the ids of findings of `scan`. Or set `personal`, to remove the
        personal context from coding agents' sessions.
        """
        from apeira_gitstore.checks import secrets
        from apeira_gitstore.erasure.erase import ErasureOptions
        from apeira_gitstore.erasure.redact import redact
        from apeira_gitstore.erasure.redact_entries import redact_entries

        findings = _as_list(finding)
        if [text is not None, bool(findings), personal].count(True) != 1:
            raise SessionError("invalid_entry", "Give either a text, a finding or `personal`.")
        texts = _as_list(text)
        options = ErasureOptions(dry_run, previewed, progress)

        def work(history: GitHistory) -> Erased:
            if personal:
                return redact_entries(history, _without_personal_context, options)
            found = secrets.Scanner(history).texts_of(findings) if findings else []
            return redact(history, texts + found, options)

        return await self._erasing(work, dry_run)

    async def purge(
        self,
        *names: str,
        missing_ok: bool = False,
        nested: bool = True,
        dry_run: bool = False,
        previewed: Erased | None = None,
        progress: Progress | None = None,
    ) -> Erased:
        """Delete branches or conversations, and the conversations inside them, for good.

        This destroys the entries that no other branch has. With `nested=False`, the conversations
        inside them are kept. With `missing_ok`, a name that does not exist is no error.
        """
        from apeira_gitstore.erasure.erase import ErasureOptions
        from apeira_gitstore.erasure.purge import purge

        options = ErasureOptions(dry_run, previewed, progress)
        work = partial(purge, names=names, missing_ok=missing_ok, nested=nested, options=options)
        return await self._erasing(work, dry_run)

    async def expire(
        self,
        older_than: timedelta,
        *,
        dry_run: bool = False,
        previewed: Erased | None = None,
        progress: Progress | None = None,
    ) -> Erased:
        """Purge the conversations whose last entry is older than `older_than`.

        One that has a running turn is skipped.
        """
        from apeira_gitstore.erasure.erase import ErasureOptions
        from apeira_gitstore.erasure.expire import expire

        if older_than < timedelta():
            raise ValueError("`older_than` is an age, such as timedelta(days=90).")
        cutoff = round((time.time() - older_than.total_seconds()) * 1000)
        options = ErasureOptions(dry_run, previewed, progress)
        return await self._erasing(lambda history: expire(history, cutoff, options), dry_run)

    async def erasures(self) -> list[Erasure]:
        """List the redactions and purges that were made here or fetched, oldest first."""
        from apeira_gitstore.erasure import listing

        return await self.backend.run(listing.list_erasures)

    async def accept_erasure(
        self,
        id: str,
        *,
        dry_run: bool = False,
        previewed: Erased | None = None,
        progress: Progress | None = None,
    ) -> Erased:
        """Accept an erasure that was pulled, by destroying this clone's copies of its entries."""
        from apeira_gitstore.erasure import accept, listing
        from apeira_gitstore.erasure.erase import ErasureOptions

        options = ErasureOptions(dry_run, previewed, progress)

        def work(history: GitHistory) -> Erased:
            return accept.accept(history, listing.find_record(history, id), options)

        return await self._erasing(work, dry_run)

    async def restore_erasure(self, id: str) -> list[str]:
        """Undo an erasure: bring this clone's old copies back as branches. Return their names."""
        from apeira_gitstore.erasure import accept, listing

        def work(history: GitHistory) -> list[str]:
            return accept.restore(history, listing.find_record(history, id))

        return await self._erasing(work)

    async def gc(self) -> tuple[int, int]:
        """Repack the store with `git gc`. Return the objects' size in bytes before and after."""
        from apeira_gitstore.store.gc import collect

        return await collect(self.backend.run, self.path)

    async def aclose(self) -> None:
        """Close the open files. Every write was durable when it returned."""
        await self.backend.close()

    async def __aenter__(self) -> Self:
        await self.backend.run(GitHistory.check_is_a_store, "sessions")
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _exchange(self, remote: str | None, interactive: bool, **request: bool) -> SyncReport:
        from apeira_gitstore.store import sync_run
        from apeira_gitstore.sync.plan import SyncRequest

        return await sync_run.exchange(self.backend, remote, interactive, SyncRequest(**request))

    async def _erasing(self, work: Callable[[GitHistory], T], dry_run: bool = False) -> T:
        await self.backend.finish_session_writes()
        async with self.backend.exclusively():
            try:
                return await self.backend.run(work)
            finally:
                if not dry_run:
                    await self.backend.forget_erased()


def _as_list(texts: str | Iterable[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def _without_personal_context(mark: str) -> Edit:
    from apeira_gitstore.checks.personal_context import LEFT_OUT, PersonalContext

    return PersonalContext(f"{LEFT_OUT} {mark}").left_out_of
