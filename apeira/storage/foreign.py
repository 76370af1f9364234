"""An adapter that makes a user's own three-method storage a `Log`."""

from collections.abc import Awaitable, Callable

from apeira.core.errors import ApeiraError, SessionError
from apeira.core.locks import Lock
from apeira.storage.log import Extension, Log, LogLine, LogLines, T
from apeira.storage.protocols import AgentStorage


class StorageAdapter(Log):
    """A `Log` over a storage that has only `append`, `read` and `clear`."""

    def __init__(self, storage: AgentStorage) -> None:
        super().__init__()
        self._storage = storage
        self._lock = Lock()

    async def inspect(self, look: Callable[[LogLines], T]) -> T:
        return await self.extend(lambda log: ((), look(log)))

    async def extend(self, decide: Extension[T]) -> T:
        async with self._lock:
            await self._refresh()
            lines, result = decide(self._lines)
            if lines:
                entries = (record.to_entry(parent_id) for record, parent_id in lines)
                await _wrap_errors(self._storage.append(*entries))
            return result

    async def clear(self) -> None:
        await _wrap_errors(self._storage.clear())

    async def _refresh(self) -> None:
        """Read the storage's new entries, or all of them if it has been rewritten."""
        entries = await _wrap_errors(self._storage.read())
        known = len(self._lines)
        if known > len(entries) or (known and entries[known - 1].id != self._lines[-1].record.id):
            self._lines = LogLines()
        self._lines.add(map(LogLine.of, entries[len(self._lines) :]))


async def _wrap_errors(call: Awaitable[T]) -> T:
    try:
        return await call
    except ApeiraError:
        raise
    except Exception as error:
        raise SessionError("storage", f"The session's storage failed: {error!r}") from error
