"""The backend of a remote store: each call fetches what it needs, and then works on a replica."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from copy import copy
from functools import partial
from itertools import takewhile
from typing import TypeVar

from apeira import SessionError
from apeira.backend import DETACHED, Change, View, check_approved_once, current_request, disk, rules
from apeira_gitstore.format.addresses import is_url
from apeira_gitstore.format.framework_names import FOLDERS
from apeira_gitstore.history import conversation_names
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import RefNames
from apeira_gitstore.history.view import GitView
from apeira_gitstore.replicas import running_turns
from apeira_gitstore.replicas.cache import Cache
from apeira_gitstore.replicas.replica import Replica
from apeira_gitstore.repo.lanes import Lane
from apeira_gitstore.store.backend import GitBackend, join_names

T = TypeVar("T")

logger = logging.getLogger("apeira")

LIST_LAG_SECONDS = 5.0

_ATTEMPTS = 4
_POLL_SECONDS = 0.2

UrlOf = Callable[[str], "str | os.PathLike[str]"]


class RemoteBackend(GitBackend):
    """Runs a store's work on a replica: a local cache of the remote, refreshed before each call.

    `address` is the remote's, or a function that gives it for a conversation's name.
    """

    is_shared_by_servers = True

    def __init__(self, address: str | UrlOf, cache: Cache) -> None:
        super().__init__(cache.folder, None, bare=True, sign=False)
        self.cache = cache
        self.is_root = True
        self._address = address
        self._given_name = ""  # Without a framework's folder.
        self._wanted: list[str] | None = None  # The namespaces to fetch, if not the whole of this.

    def conversation(self, name: str) -> RemoteBackend:
        child = self._child(conversation_names.new_namespace(self.namespace, name), name)
        child._parent = (self, name)
        return child

    def within(self, namespace: str) -> RemoteBackend:
        full_name = join_names(self.namespace, namespace)
        return self._child(full_name, conversation_names.name_of(namespace))

    def for_framework(self, folder: str, only_id: str | None = None) -> RemoteBackend:
        child = self.within(folder)
        child._given_name = self._given_name
        if only_id is not None:
            child._address = self._child(self.namespace, only_id).url
        return child

    def only(self, *names: str) -> RemoteBackend:
        narrow = copy(self)
        children = [self.conversation(each) for each in names if each]
        if children and all(names):
            if len({each.url for each in children}) > 1:
                raise SessionError(
                    "invalid_ref", "Those are in different repositories. Name one's."
                )
            narrow._given_name = children[0]._given_name
            narrow._wanted = [each.namespace or "" for each in children]
        return narrow

    def on_a_whole_copy(self, cache: Cache) -> RemoteBackend:
        """Return this backend on another cache, into which it fetches all that the remote has."""
        other = copy(self)
        other.cache = cache
        other._wanted = [""]
        return other

    @property
    def url(self) -> str:
        if callable(self._address) and not self._given_name:
            raise SessionError(
                "invalid_ref",
                "This store has a repository for each tenant. Name a conversation or a prefix.",
            )
        address = self._address(self._given_name) if callable(self._address) else self._address
        url = os.fspath(address)
        return url if is_url(url) else os.path.abspath(url)

    async def run(self, work: Callable[[GitHistory], T], lane: Lane = "background") -> T:
        async def step(replica: Replica, history: GitHistory) -> T:
            return await self._in_thread(history, work)

        return await self._on_a_replica(step, lane, is_a_read=True)

    async def change(self, work: Callable[[GitHistory], T]) -> T:
        """Do blocking work that writes, and so must not be repeated once it has succeeded."""
        return await self._on_a_replica(
            lambda _, history: self._in_thread(history, work), "background", is_a_read=False
        )

    async def _update(self, rule: Callable[[View], Change]) -> Change:
        url = self.url
        claims = self.cache.claims

        def checked(view: GitView) -> Change:
            change = rule(view)
            claims.check(url, view, change)
            _check_approvals_in_trash(view, change)
            return change

        async def step(replica: Replica, history: GitHistory) -> Change:
            with disk.storage_errors(self._path):
                return await replica.write(self.for_sessions(history), checked)

        return await self._on_a_replica(step, "sessions", is_a_read=False)

    async def claim(self, branch: str) -> Callable[[], None] | None:
        if branch == DETACHED:
            return lambda: None
        url = self.url
        claims = self.cache.claims
        ref = RefNames(self.namespace).branches + branch
        if claims.is_held(url, ref):
            return None

        def take(_: Replica, history: GitHistory) -> Awaitable[bool]:
            return self._in_thread(history, lambda each: claims.take(url, each.view(), branch))

        taking = asyncio.ensure_future(self._on_a_replica(take, "sessions", is_a_read=False))
        try:
            is_taken = await asyncio.shield(taking)
        except asyncio.CancelledError:
            taking.add_done_callback(partial(_release_if_taken, partial(claims.release, url, ref)))
            raise
        if not is_taken:
            await asyncio.sleep(_POLL_SECONDS)
            current_request().begin_again()
            return None
        staying_alive = asyncio.create_task(self._stay_alive(branch))

        def release() -> None:
            staying_alive.cancel()
            claims.release(url, ref)

        return release

    async def apply_deferred_pull(self, branch: str) -> None:
        """Do nothing, as nothing is ever pulled into a branch."""

    async def wakeups(self) -> AsyncGenerator[None, None]:
        while True:
            yield
            await asyncio.sleep(LIST_LAG_SECONDS)

    async def close(self) -> None:
        if self.is_root:
            await asyncio.to_thread(self.cache.empty)

    def _child(self, namespace: str | None, name: str) -> RemoteBackend:
        child = RemoteBackend(self._address, self.cache)
        child.namespace = namespace or None
        child.is_root = False
        child._name = join_names(self._name, name)
        folder, _, rest = name.partition("/")
        given = rest if folder in FOLDERS and not self.namespace else name
        child._given_name = join_names(self._given_name, given)
        self._children.add(child)
        return child

    async def _on_a_replica(
        self, step: Callable[[Replica, GitHistory], Awaitable[T]], lane: Lane, is_a_read: bool
    ) -> T:
        """Fetch, and take a step. If the replica is deleted or damaged, do both on a new one."""
        request = current_request()
        for attempt in range(_ATTEMPTS):
            async with self.cache.replica_of(self.url) as replica:
                try:
                    allowed_lag = LIST_LAG_SECONDS if lane == "listing" else 0
                    since = request.began - allowed_lag
                    with disk.storage_errors(self._path):
                        await replica.refresh(self._wanted or [self.namespace or ""], since)
                        top = replica.opened(lane) or await asyncio.to_thread(replica.open, lane)
                    history = top.within(self.namespace)
                    history.unreadable = self._unreadable
                    outcome = await step(replica, history)
                except SessionError as error:
                    if _shows_damage(error):
                        replica.is_damaged = True
                    if replica.is_intact or attempt == _ATTEMPTS - 1:
                        raise
                    continue
                if not (is_a_read or self.cache.is_current(replica)):
                    request.begin_again()  # A newer replica may have fetched before this write.
                if replica.is_intact or not is_a_read:
                    return outcome
        raise SessionError("storage", f"The cache {self._path} keeps being deleted.")

    async def _stay_alive(self, branch: str) -> None:
        """Store a sign of life whenever a turn has been silent for a third of the timeout."""
        pause = running_turns.TURN_TIMEOUT_SECONDS / 3

        def rule(view: View) -> Change:
            tip = view.branch(branch) or view.root
            last = next(tip.latest_first(), None)
            if last is None or time.time() - last.timestamp / 1000 < pause:
                return Change("append")
            return rules.append(view, branch, [running_turns.sign_of_life()])

        while True:
            await asyncio.sleep(pause / 2)
            try:
                await self._update(rule)
            except SessionError as error:
                logger.info("A turn could not show that it is alive: %s", error)


def _check_approvals_in_trash(view: GitView, change: Change) -> None:
    """Raise if a change approves a call that ran on a branch which a clone has deleted."""
    if change.operation != "append":
        return
    for tip in change.branches.values():
        if not tip:
            continue
        uncommitted = takewhile(lambda node: not node.key, tip.ancestry())
        for node in uncommitted:
            check_approved_once(node.parent or view.root, node.records, view.trash())


def _shows_damage(error: SessionError) -> bool:
    """Whether an error may come from a cache that has lost some of its files."""
    signs = ("bad object", "did not send all necessary", "cannot lock ref", "unresolved delta")
    is_local_damage = error.code == "corrupt" or isinstance(error.__cause__, FileNotFoundError)
    return is_local_damage or any(each in str(error) for each in signs)


def _release_if_taken(release: Callable[[], None], taking: asyncio.Future[bool]) -> None:
    if not taking.cancelled() and not taking.exception() and taking.result():
        release()
