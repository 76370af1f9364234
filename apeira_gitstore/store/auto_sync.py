"""`auto_sync`: a plugin that pulls before each turn and pushes after it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from apeira import AgentEntry, SessionError, ToolCall, Turn
from apeira.backend import APPROVAL, Lock, check_approved_once, first_words
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.reports import SyncReport
from apeira_gitstore.store.git_store import GitStore

logger = logging.getLogger("apeira")

FIRST_RETRY_SECONDS = 5.0
_MAX_RETRY_SECONDS = 300.0
_STOP_SECONDS = 15.0


def auto_sync(store: GitStore, remote: str | None = None, *, wait: float = 5.0) -> "AutoSync":
    """Create a plugin that pulls before each turn and syncs in the background after it.

    A turn waits for its pull until the remote has taken `wait` seconds over one exchange. It waits
    for a push only before it runs an approved call.
    """
    return AutoSync(store, remote, wait)


class AutoSync:
    """The plugin that `auto_sync` creates. It runs one pull or sync at a time."""

    name = "auto-sync"
    inherited = False

    def __init__(self, store: GitStore, remote: str | None, wait: float) -> None:
        self._store = store
        self._remote = remote
        self._wait = wait
        self._one_at_a_time = Lock()
        self._queued: dict[str, asyncio.Task[bool]] = {}
        self._tasks: set[asyncio.Task[bool]] = set()
        self._busy_since = 0.0
        self._error: SessionError | None = None  # From the last pull or sync.
        self._is_stopping = False
        self._retry: asyncio.TimerHandle | None = None
        self._delay = FIRST_RETRY_SECONDS
        self._last_error_code: str | None = None
        self._erasures_warned: set[str] = set()

    async def before_init(self, agent: object) -> None:
        """Pull first, so that a history that exists only on the remote is not seeded again."""
        self._is_stopping = False
        await self._succeeds(self._pull, self._wait)

    async def before_turn(self, turn: Turn) -> None:
        if not await self._succeeds(self._pull, self._wait):
            turn.warn(f"This turn lacks what other machines have added, if anything. {self._why}")

    async def before_approval(self, turn: Turn, call: ToolCall) -> None:
        if not await self._succeeds(self._pull, self._wait):
            raise SessionError(
                "storage", f"The call still waits, as the remote must hear of it first. {self._why}"
            )

    async def after_approval(self, turn: Turn, call: ToolCall) -> None:
        """Push the approval, then fetch again, so that of two machines one sees the other's."""
        conversation = self._conversation_of(turn)
        await conversation.sync(self._remote)
        await conversation.status(self._remote)
        entries = await turn.agent.history.read()
        approval = next(each for each in reversed(entries) if _is_approval_of(each, call))
        await conversation.backend.run(partial(_check_only_approval, id=approval.id))

    async def on_turn_finish(self, turn: object, event: object) -> None:
        self._start(self._sync)
        # Not left to the background sync, since a reset could abandon the work first.
        await self._store.backend.name_detached_work()

    async def stop(self, agent: object) -> None:
        self._is_stopping = True
        is_synced = await self._succeeds(self._sync, _STOP_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._retry:
            self._retry.cancel()
        if not is_synced:
            logger.warning(
                "Not synced. What is new is only in %s, until the next sync sends it. %s",
                self._store.path,
                self._why,
            )

    @property
    def _why(self) -> str:
        return str(self._error or "The remote did not answer in time.")

    def _conversation_of(self, turn: Turn) -> GitStore:
        """Return the part of the store that holds a turn's conversation."""
        full_name = getattr(turn.agent.storage, "conversation", "")
        store_name = self._store.backend.conversation_name("")
        prefix = f"{store_name}/" if store_name else ""
        name = f"{full_name}/".removeprefix(prefix).removesuffix("/")
        return self._store.conversation(name) if name else self._store

    async def _succeeds(self, work: Callable[[], Awaitable[None]], seconds: float) -> bool:
        """Queue work, wait for it, and return whether it succeeded.

        The timeout restarts whenever a sync begins or ends, so a long queue does not exceed it.
        """
        task = self._start(work)
        await asyncio.sleep(0)
        while not task.done():
            since = max(self._busy_since, self._store.backend.last_progress)
            seconds_left = since + seconds - time.monotonic()
            if seconds_left <= 0:
                return False
            await asyncio.wait([task], timeout=seconds_left)
        return task.result()

    async def _pull(self) -> None:
        self._warn_of_erasures(await self._store.pull(self._remote))

    async def _sync(self) -> None:
        self._warn_of_erasures(await self._store.sync(self._remote))
        self._delay = FIRST_RETRY_SECONDS
        self._last_error_code = None

    def _warn_of_erasures(self, report: SyncReport) -> None:
        for each in report.erasures:
            if each.state == "received" and each.id not in self._erasures_warned:
                self._erasures_warned.add(each.id)
                logger.warning(
                    "%s erased entries that this clone has copies of. See `apeira erasures`.",
                    first_words(each.author, 100),
                )

    def _start(self, work: Callable[[], Awaitable[None]]) -> asyncio.Task[bool]:
        """Queue work in the background, or return its task if it is already waiting."""
        task = self._queued.get(work.__name__)
        if task is None or task.done():
            task = asyncio.create_task(self._attempt(work))
            self._queued[work.__name__] = task
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return task

    async def _attempt(self, work: Callable[[], Awaitable[None]]) -> bool:
        async with self._one_at_a_time:
            del self._queued[work.__name__]
            self._busy_since = time.monotonic()
            self._error = None
            try:
                await work()
            except SessionError as error:
                self._error = error
                self._try_later(error)
            return self._error is None

    def _try_later(self, error: SessionError) -> None:
        if error.code != self._last_error_code and not self._is_stopping:
            logger.warning("Not synced, and will try again: %s", error)
        self._last_error_code = error.code
        if self._retry:
            self._retry.cancel()
        self._retry = asyncio.get_running_loop().call_later(self._delay, self._start, self._sync)
        self._delay = min(2 * self._delay, _MAX_RETRY_SECONDS)


def _is_approval_of(entry: AgentEntry, call: ToolCall) -> bool:
    return entry.type == APPROVAL and entry.data.get("callId") == call.call_id


def _check_only_approval(history: GitHistory, id: str) -> None:
    """Raise unless the remote has an approval, and no branch has another of the same call."""
    namespace = history.ref_names.namespace or ""
    refs = [ref for ref in history.refs() if parse_ref(ref).namespace == namespace]
    tips = {ref: history.reader.load(tip) for ref, tip in history.tips(refs=refs).items()}
    pushed = (tip for ref, tip in tips.items() if parse_ref(ref).remote)
    pushed_nodes = (node for tip in pushed for node in tip.ancestry())
    holders = (node for node in pushed_nodes if any(each.id == id for each in node.records))
    node = next(holders, None)
    if node is None or node.parent is None:
        raise SessionError(
            "conflict",
            "The approval did not reach the remote, so the tool has not run. Another machine may "
            "have gone on with this conversation.",
        )
    check_approved_once(node.parent, node.records, tips.values())
