"""`auto_sync`: a plugin that pulls before each turn and pushes after it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from apeira import SessionError
from apeira.backend import Lock, first_words
from apeira_gitstore.store.git_store import GitStore
from apeira_gitstore.sync.report import SyncReport

logger = logging.getLogger("apeira")

FIRST_RETRY_SECONDS = 5.0
_LAST_RETRY_SECONDS = 300.0
_STOP_SECONDS = 15.0


def auto_sync(store: GitStore, remote: str | None = None, *, wait: float = 5.0) -> "AutoSync":
    """A turn waits up to `wait` seconds for its pull, and never for a push."""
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
        self._complaint: str | None = None
        self._erasures_told: set[str] = set()

    async def before_init(self, agent: object) -> None:
        """So that a history which only looks empty here is not seeded a second time."""
        await self.before_turn(None)

    async def before_turn(self, turn: object) -> None:
        await asyncio.wait([self._start(self._pull)], timeout=self._left_of(self._wait))

    async def on_turn_finish(self, turn: object, event: object) -> None:
        self._start(self._sync)
        await (
            self._store.backend.name_detached_work()
        )  # Now, so that a reset cannot abandon it first.

    async def stop(self, agent: object) -> None:
        _, late = await asyncio.wait(
            [self._start(self._sync)], timeout=self._left_of(_STOP_SECONDS)
        )
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._retry:
            self._retry.cancel()
        if late:
            logger.warning("Not synced: the remote did not answer in time. Nothing is lost.")

    def _left_of(self, seconds: float) -> float:
        """An exchange that has hung for a while already is not waited for anew."""
        return max(0, seconds - (time.monotonic() - self._busy_since if self._busy_since else 0))

    async def _pull(self) -> None:
        self._tell_of_erasures(await self._store.pull(self._remote))

    async def _sync(self) -> None:
        self._tell_of_erasures(await self._store.sync(self._remote))
        self._delay, self._complaint = FIRST_RETRY_SECONDS, None

    def _tell_of_erasures(self, report: SyncReport) -> None:
        for each in report.erasures:
            if each.state == "received" and each.id not in self._erasures_told:
                self._erasures_told.add(each.id)
                logger.warning(
                    "%s erased entries that this clone has copies of. See `apeira erasures`.",
                    first_words(each.author, 100),
                )

    def _start(self, work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """The same work, if it has not begun yet, serves for this call too."""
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
        if error.code != self._complaint:
            logger.warning("Not synced, and will try again: %s", error)
        self._complaint = error.code
        if self._retry:
            self._retry.cancel()
        self._retry = asyncio.get_running_loop().call_later(self._delay, self._start, self._sync)
        self._delay = min(2 * self._delay, _LAST_RETRY_SECONDS)
