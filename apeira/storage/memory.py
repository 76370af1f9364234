"""Storages that do not outlive the process."""

from collections.abc import Callable

from apeira.core.entries import AgentEntry
from apeira.storage.log import Extension, Log, LogLines, T
from apeira.storage.protocols import AgentStorage


def mem() -> AgentStorage:
    """Create an in-memory storage."""
    return MemoryLog()


def none() -> AgentStorage:
    """Create a storage that keeps nothing, so that every turn starts afresh."""
    return NoStorage()


class MemoryLog(Log):
    async def inspect(self, look: Callable[[LogLines], T]) -> T:
        return look(self._lines)

    async def extend(self, decide: Extension[T]) -> T:
        lines, result = decide(self._lines)
        self._lines.add(lines)
        return result

    async def clear(self) -> None:
        self._lines = LogLines()


class NoStorage:
    async def append(self, *entries: AgentEntry) -> None:
        pass

    async def read(self) -> list[AgentEntry]:
        return []

    async def clear(self) -> None:
        pass
