"""One remote's cache: a bare repository that only this process uses, until it is thrown away."""

import asyncio
import os
import re
import shutil
import time
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from math import inf
from pathlib import Path

from apeira.backend import Change, disk
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import enclosing_namespaces
from apeira_gitstore.history.view import GitView
from apeira_gitstore.replicas.claims import Claims
from apeira_gitstore.replicas.origin import Origin
from apeira_gitstore.replicas.shared_pushes import Write, write_waiting
from apeira_gitstore.repo import location
from apeira_gitstore.repo.lanes import Lane
from apeira_gitstore.repo.repository import Repository

_FOLDER = re.compile("replica-[0-9a-f]{32}")
_LARGEST_FETCH = 200  # In namespaces.
_REMEMBERED_FETCHES = 10_000


class Replica:
    """A bare repository that caches one remote. The constructor does blocking I/O.

    `Cache` counts in `users` the calls that are using it, and deletes it only when there are none.
    """

    def __init__(self, cache: Path, url: str, claims: Claims, sign: bool) -> None:
        self.url = url
        self.users = 0
        self.bytes = 0
        self.is_damaged = False
        self.path = cache / f"replica-{uuid.uuid4().hex}"
        self._claims = claims
        self._sign = sign
        disk.make_folders(cache, 0o700)
        release = disk.claim(cache / "held", self.path.name)
        self.delete = weakref.finalize(self, _delete, self.path, release, os.getpid())
        location.ensure_repository(self.path, bare=True, may_share=False)
        self._lanes: dict[Lane, GitHistory] = {}
        self._origins: dict[Lane, Origin] = {}
        self._sessions = self.open("sessions")
        self._fetched: dict[str, float] = {}  # When the last fetch of each namespace began.
        self._wanted: deque[tuple[Collection[str], Future[None]]] = deque()
        self._writes: deque[Write] = deque()

    @property
    def is_intact(self) -> bool:
        """Whether it is still all there, as far as one can tell at a glance."""
        repository = self._sessions.repository
        if self.is_damaged or repository.pid != os.getpid() or repository.was_replaced():
            return False
        return location.is_repository(self.path) and (self.path / "refs").is_dir()

    @property
    def may_hold_erased_text(self) -> bool:
        return any(each.has_seen_an_erasure for each in list(self._origins.values()))

    def opened(self, lane: Lane) -> GitHistory | None:
        return self._lanes.get(lane)

    def open(self, lane: Lane) -> GitHistory:
        """Open a lane, on which every transaction goes to the remote first. This blocks."""
        history = GitHistory(Repository(self.path, lane), None, self._sign)
        origin = Origin(history, self.url, self._claims)
        history.repository.authority = origin
        self._origins.setdefault(lane, origin)
        return self._lanes.setdefault(lane, history)

    async def refresh(self, namespaces: Collection[str], since: float) -> None:
        """Fetch the namespaces that were last fetched before `since`. Callers share a fetch."""
        if due := [each for each in namespaces if not self._is_fresh(each, since)]:
            done: Future[None] = Future()
            self._wanted.append((due, done))
            self._sessions.repository.thread.submit(self._fetch_wanted)
            await asyncio.wrap_future(done)

    async def write(self, history: GitHistory, rule: Callable[[GitView], Change]) -> Change:
        write = Write(history, rule, Future())
        self._writes.append(write)
        self._sessions.repository.thread.submit(write_waiting, self._writes)
        return await asyncio.wrap_future(write.result)

    def measure(self) -> None:
        total = 0
        for folder, _, files in os.walk(self.path):
            for name in files:
                with suppress(FileNotFoundError):
                    total += os.lstat(f"{folder}/{name}").st_size
        self.bytes = total

    def close(self) -> None:
        """Delete it, once no call uses it. This blocks."""
        for history in self._lanes.values():
            if history.repository.pid == os.getpid():
                history.repository.thread.submit(history.objects.close).result()
            history.repository.authority = None
        self.delete()

    def _is_fresh(self, namespace: str, since: float) -> bool:
        covering = [*enclosing_namespaces(namespace), namespace]
        return any(self._fetched.get(each, -inf) >= since for each in covering)

    def _fetch_wanted(self) -> None:
        taken = [self._wanted.popleft() for _ in range(min(len(self._wanted), _LARGEST_FETCH))]
        waiting = [(names, done) for names, done in taken if done.set_running_or_notify_cancel()]
        if not waiting:
            return
        namespaces = {name for names, _ in waiting for name in names}
        began = time.monotonic()
        try:
            with self._sessions.repository.locked():
                self._origins["sessions"].fetch([""] if "" in namespaces else namespaces)
        except Exception as error:
            for _, done in waiting:
                done.set_exception(error)
            return
        if len(self._fetched) > _REMEMBERED_FETCHES:
            self._fetched = {}
        self._fetched |= dict.fromkeys(namespaces, began)
        for _, done in waiting:
            done.set_result(None)


def delete_abandoned(cache: Path) -> None:
    """Delete the replicas of processes that have died. This blocks."""
    with suppress(FileNotFoundError):
        for name in filter(_FOLDER.fullmatch, os.listdir(cache)):
            if release := disk.claim(cache / "held", name):
                _delete(cache / name, release, os.getpid())


def _delete(path: Path, release: Callable[[], None] | None, owner: int) -> None:
    if owner == os.getpid():
        shutil.rmtree(path, ignore_errors=True)
        if release:
            release()
