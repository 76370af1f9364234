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

    `sign` signs each commit with the user's Git key, as the setting `apeira.sign` does.
    """
    if namespace is not None:
        check_name(namespace, "namespace")
    path = Path(path).expanduser().absolute()
    return GitStore(path, GitBackend(path, namespace, bare, sign))


class GitStore:
    """A store of conversations, or one namespace of it. Made by `git_storage`.

    In a sync, `remote` defaults to the setting `apeira.remote`, else the only one, else `origin`.
    `kept` includes deleted and abandoned work. `interactive` lets Git prompt for a password.

    An erasure with `dry_run` only says what it would change. Given that result as `previewed`,
    it refuses to change more.
    """

    def __init__(self, path: Path, backend: GitBackend) -> None:
        self.path = path
        self.backend = backend

    @property
    def namespace(self) -> str | None:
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
        changes = {"meta": json_copy(meta or {}, "meta")} | (
            {} if title is ... else {"title": title}
        )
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
        """List the names of the same conversations, in order, without reading their entries."""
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
                [role] if isinstance(role, str) else list(role),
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
        seen = self.backend.for_sessions
        return await self.backend.run(lambda history: complete_log(seen(history).view()))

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
        """Give every branch the remote's entries, then its own."""
        return await self._exchange(remote, interactive, pull=True, kept=kept)

    async def sync(
        self, remote: str | None = None, *, kept: bool = False, interactive: bool = False
    ) -> SyncReport:
        """Give work on a detached head a branch, then pull and push."""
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
        """Return digests of all entries on all branches, for a later `verify`. It holds no text."""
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
        """List the credentials in the whole history, except findings allowed now or earlier."""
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

        In their place, give findings of `scan`, or ask for the `personal` context of coding
        agents' sessions.
        """
        from apeira_gitstore.checks import secrets
        from apeira_gitstore.erasure.erase import ErasureOptions
        from apeira_gitstore.erasure.redact import redact
        from apeira_gitstore.erasure.redact_entries import redact_entries

        findings = [finding] if isinstance(finding, str) else list(finding or ())
        if [text is not None, bool(findings), personal].count(True) != 1:
            raise SessionError("invalid_entry", "Give either a text, a finding or `personal`.")
        texts = [text] if isinstance(text, str) else list(text or ())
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

        This destroys the entries that no other branch has. Without `nested`, it takes just the
        conversations that are stored under these names.
        """
        from apeira_gitstore.erasure.erase import ErasureOptions
        from apeira_gitstore.erasure.purge import purge

        options = ErasureOptions(dry_run, previewed, progress)
        return await self._erasing(
            lambda h: purge(h, names, missing_ok, not nested, options), dry_run
        )

    async def expire(
        self,
        older_than: timedelta,
        *,
        dry_run: bool = False,
        previewed: Erased | None = None,
        progress: Progress | None = None,
    ) -> Erased:
        """Purge the conversations that have had no new entry for so long, except those in use."""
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
        """Destroy this clone's old copies of an erasure's entries."""
        from apeira_gitstore.erasure import accept, listing
        from apeira_gitstore.erasure.erase import ErasureOptions

        options = ErasureOptions(dry_run, previewed, progress)
        return await self._erasing(
            lambda h: accept.accept(h, listing.find_record(h, id), options), dry_run
        )

    async def restore_erasure(self, id: str) -> list[str]:
        """Bring this clone's old copies back as branches, and return their names."""
        from apeira_gitstore.erasure import accept, listing

        return await self._erasing(lambda h: accept.restore(h, listing.find_record(h, id)))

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


def _without_personal_context(mark: str) -> Edit:
    from apeira_gitstore.checks.personal_context import LEFT_OUT, PersonalContext

    return PersonalContext(f"{LEFT_OUT} {mark}").left_out_of
