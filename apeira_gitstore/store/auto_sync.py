"""`auto_sync`: a plugin that pulls before each turn and pushes after it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from apeira import SessionError
from apeira.backend import Lock, first_words
from apeira_gitstore.reports import SyncReport
from apeira_gitstore.store.git_store import GitStore

logger = logging.getLogger("apeira")

FIRST_RETRY_SECONDS = 5.0
_MAX_RETRY_SECONDS = 300.0
_STOP_SECONDS = 15.0


def auto_sync(store: GitStore, remote: str | None = None, *, wait: float = 5.0) -> "AutoSync":
    """Create a plugin that pulls before each turn and syncs in the background after it.

    A turn waits up to `wait` seconds for its pull, and never for a push.
    """
    return AutoSync(store, remote, wait)


class AutoSync:
    name = "auto-sync"
    inherited = False

    def __init__(self, store: GitStore, remote: str | None, wait: float) -> None:
        self._store = store
        self._remote = remote
        self._wait = wait
        self._one_at_a_time = Lock()
        self._queued: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._busy_since: float | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._delay = FIRST_RETRY_SECONDS
        self._last_error_code: str | None = None
        self._erasures_warned: set[str] = set()

    async def before_init(self, agent: object) -> None:
        """Pull first, so that a history that exists only on the remote is not seeded again."""
        await self.before_turn(None)

    async def before_turn(self, turn: object) -> None:
        await asyncio.wait([self._start(self._pull)], timeout=self._time_left(self._wait))

    async def on_turn_finish(self, turn: object, event: object) -> None:
        self._start(self._sync)
        # Not left to the background sync, since a reset could abandon the work first.
        await self._store.backend.name_detached_work()

    async def stop(self, agent: object) -> None:
        _, late = await asyncio.wait(
            [self._start(self._sync)], timeout=self._time_left(_STOP_SECONDS)
        )
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._retry:
            self._retry.cancel()
        if late:
            logger.warning("Not synced: the remote did not answer in time. Nothing is lost.")

    def _time_left(self, seconds: float) -> float:
        """Return what is left of a timeout, counted from the start of the running exchange."""
        return max(0, seconds - (time.monotonic() - self._busy_since if self._busy_since else 0))

    async def _pull(self) -> None:
        self._warn_of_erasures(await self._store.pull(self._remote))

    async def _sync(self) -> None:
        self._warn_of_erasures(await self._store.sync(self._remote))
        self._delay, self._last_error_code = FIRST_RETRY_SECONDS, None

    def _warn_of_erasures(self, report: SyncReport) -> None:
        for each in report.erasures:
            if each.state == "received" and each.id not in self._erasures_warned:
                self._erasures_warned.add(each.id)
                logger.warning(
                    "%s erased entries that this clone has copies of. See `apeira erasures`.",
                    first_words(each.author, 100),
                )

    def _start(self, work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Queue work in the background, or return its task if it is already waiting."""
        task = self._queued.get(work.__name__)
        if task is None or task.done():
            task = self._queued[work.__name__] = asyncio.create_task(self._attempt(work))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return task

    async def _attempt(self, work: Callable[[], Awaitable[None]]) -> None:
        async with self._one_at_a_time:
            del self._queued[work.__name__]
            self._busy_since = time.monotonic()
            try:
                await work()
            except SessionError as error:
                self._try_later(error)
            finally:
                self._busy_since = None

    def _try_later(self, error: SessionError) -> None:
        if error.code != self._last_error_code:
            logger.warning("Not synced, and will try again: %s", error)
        self._last_error_code = error.code
        if self._retry:
            self._retry.cancel()
        self._retry = asyncio.get_running_loop().call_later(self._delay, self._start, self._sync)
        self._delay = min(2 * self._delay, _MAX_RETRY_SECONDS)
