"""An agent's write queue, which stores entries in the order in which they were made."""

import asyncio
import logging

from apeira.agent.loop_bridge import running_loop
from apeira.core.entries import AgentEntry
from apeira.core.locks import Lock
from apeira.core.records import Record
from apeira.core.state_updates import is_update, with_updates_applied
from apeira.storage.protocols import AgentStorage, BuiltInStorage

logger = logging.getLogger("apeira")


class Journal:
    """Stages entries, and appends all that are staged to the storage in one write."""

    def __init__(self, storage: AgentStorage) -> None:
        self._storage = storage
        self._staged: list[AgentEntry] = []
        self._write_requested = False
        self._lock = Lock()
        self._writes: set[asyncio.Task[Exception | None]] = set()

    def stage(self, *entries: AgentEntry) -> None:
        """Queue validated entries for the next write, which appends them together."""
        self._staged += entries

    def write_soon(self) -> None:
        """Start a background write. With no running loop, leave it to `finish_writes`."""
        self._write_requested = True
        if running_loop():
            self._start_write(discard_on_failure=False)

    async def flush(self, *, discard_on_failure: bool = False) -> None:
        """Write the staged entries, and raise if that fails.

        Failed entries are retried with the next write. With `discard_on_failure` they are dropped
        instead, so that they cannot end up on another branch.
        """
        # Shielded, so that aborting a turn cannot interrupt a write.
        error = await asyncio.shield(self._start_write(discard_on_failure))
        if error:
            raise error

    async def finish_writes(self) -> None:
        """Complete the write that `write_soon` has asked for, if it is still due."""
        if self._write_requested:
            await self.flush(discard_on_failure=True)

    def _start_write(self, discard_on_failure: bool) -> asyncio.Task[Exception | None]:
        task = asyncio.create_task(self._write(discard_on_failure))
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)
        return task

    async def _write(self, discard_on_failure: bool) -> Exception | None:
        async with self._lock:
            batch = self._staged.copy()
            failure = None
            try:
                if batch:
                    await self._append(batch)
            except Exception as error:
                logger.info("History could not be written: %s", error)
                failure = error
            if discard_on_failure or not failure:
                del self._staged[: len(batch)]
                if not self._staged:
                    self._write_requested = False
            return failure

    async def _append(self, batch: list[AgentEntry]) -> None:
        if not isinstance(self._storage, BuiltInStorage) and any(map(is_update, batch)):
            # A user's own storage cannot fill in the keys that a state update leaves unchanged.
            earlier = reversed(await self._storage.read())
            records = with_updates_applied([Record.of(each) for each in batch], earlier, ())
            batch = [each.to_entry() for each in records]
        await self._storage.append(*batch)
