"""The cache folder: a replica for each remote that is in use, within a size."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from apeira.backend import disk
from apeira_gitstore.replicas.claims import Claims
from apeira_gitstore.replicas.replica import Replica, delete_abandoned

_MOST_REPLICAS = 64  # Each has threads and file descriptors.
_MEASURING_SHARE = 0.02  # The part of the time that may go to measuring the replicas' sizes.


class Cache:
    """Lends out the replica of each remote, and deletes replicas that should not be kept.

    Nothing is ever removed from a replica. It is deleted whole when it is too large, is damaged,
    or may hold something that has been erased. The next one starts empty.
    """

    def __init__(self, folder: Path, max_bytes: int, sign: bool) -> None:
        self.folder = folder
        self.claims = Claims()
        self._max_bytes = max_bytes
        self._sign = sign
        self._current: dict[str, Replica] = {}  # By URL, the most recently used last.
        self._measure_at = 0.0
        self._unmeasured: set[Replica] = set()
        self._lock = threading.Lock()
        self._creating = threading.Lock()
        self._has_cleaned_up = False

    @asynccontextmanager
    async def replica_of(self, url: str) -> AsyncIterator[Replica]:
        replica = self._take(url)
        if replica is None:
            with disk.storage_errors(self.folder):
                replica = await asyncio.to_thread(self._take_a_new_one, url)
        try:
            yield replica
        finally:
            if self._give_back(replica):
                await asyncio.shield(asyncio.to_thread(self._tidy, replica))

    def is_current(self, replica: Replica) -> bool:
        return self._current.get(replica.url) is replica

    def separate(self) -> "Cache":
        """Return an empty cache in the same folder, for work that must not disturb this one."""
        other = Cache(self.folder, 2**63, self._sign)
        other.claims = self.claims
        return other

    def empty(self, url: str | None = None) -> None:
        """Delete one remote's replica, or all, as soon as no call uses it. This blocks."""
        with self._lock:
            urls = [each for each in self._current if url is None or each == url]
            dropped = [self._current.pop(each) for each in urls]
            unused = [each for each in dropped if not each.users]
        for each in unused:
            each.close()
        delete_abandoned(self.folder)

    def _take(self, url: str) -> Replica | None:
        with self._lock:
            replica = self._current.get(url)
            if replica is None or not replica.is_intact:
                return None
            self._current[url] = self._current.pop(url)  # Now the most recently used.
            replica.users += 1
            return replica

    def _take_a_new_one(self, url: str) -> Replica:
        with self._creating:
            if replica := self._take(url):
                return replica
            if url in self._current or not self._has_cleaned_up:
                self._has_cleaned_up = True
                self.empty(url)
            replica = Replica(self.folder, url, self.claims, self._sign)
            replica.users = 1
            with self._lock:
                self._current[url] = replica
            return replica

    def _give_back(self, replica: Replica) -> bool:
        """End a use, and return whether there is tidying to do."""
        with self._lock:
            replica.users -= 1
            self._unmeasured.add(replica)
            if replica.may_hold_erased_text and self.is_current(replica):
                del self._current[replica.url]
            is_done_with = not (replica.users or self.is_current(replica))
            is_due = time.monotonic() > self._measure_at or len(self._current) > _MOST_REPLICAS
            if is_due:
                self._measure_at = time.monotonic() + 1
            return is_done_with or is_due

    def _tidy(self, used: Replica) -> None:
        """Measure the replicas, and delete the least recently used until the rest fit."""
        began = time.monotonic()
        with self._lock:
            unmeasured, self._unmeasured = self._unmeasured, set()
        for each in filter(self.is_current, unmeasured):
            each.measure()
        self._measure_at = began + (time.monotonic() - began) / _MEASURING_SHARE
        with self._lock:
            dropped = [] if self.is_current(used) else [used]
            while len(self._current) > _MOST_REPLICAS or self._bytes() > self._max_bytes:
                oldest = next(iter(self._current))
                dropped.append(self._current.pop(oldest))
            unused = [each for each in dropped if not each.users]
        for each in unused:
            each.close()
        if used.may_hold_erased_text:
            delete_abandoned(self.folder)

    def _bytes(self) -> int:
        return sum(each.bytes for each in self._current.values())
