"""The one queue through which an agent writes, so that entries are stored in the order made."""

import asyncio
import logging

from apeira.entries import AgentEntry
from apeira.storage.protocols import AgentStorage

logger = logging.getLogger("apeira")


class Journal:
    def __init__(self, storage: AgentStorage) -> None:
        self._storage = storage
        self._staged: list[AgentEntry] = []
        self._due = False
        self._lock = asyncio.Lock()
        self._writes: set[asyncio.Task[Exception | None]] = set()

    def stage(self, *entries: AgentEntry) -> None:
        """Hold checked entries for the next write, which appends them together."""
        self._staged += entries

    def write_soon(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """Write in the background, else at the next `settle`. Any thread may call this."""
        self._due = True
        if loop and loop.is_running():
            loop.call_soon_threadsafe(self._start_write)

    async def flush(self) -> None:
        """Write what is staged. If that fails, it stays staged for the next attempt."""
        # Shielded, so that aborting a turn never leaves a write in doubt.
        if error := await asyncio.shield(self._start_write()):
            raise error

    async def flush_or_drop(self) -> None:
        """Make a last attempt, so that nothing lingers to land on another branch later."""
        try:
            await self.flush()
        except Exception:
            self._staged.clear()
            self._due = False
            raise

    async def settle(self) -> None:
        if self._due:
            await self.flush_or_drop()

    def _start_write(self) -> asyncio.Task[Exception | None]:
        task = asyncio.create_task(self._write())
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)
        return task

    async def _write(self) -> Exception | None:
        async with self._lock:
            if batch := self._staged[:]:
                try:
                    await self._storage.append(*batch)
                except Exception as error:
                    logger.info("History could not be written: %s", error)
                    return error
                del self._staged[: len(batch)]
            self._due = self._due and bool(self._staged)
            return None
