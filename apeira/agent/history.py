"""How an agent reads its history, and hands copies of it to users' code."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from apeira.core.entries import AgentEntry
from apeira.core.model_input import ModelInput
from apeira.core.records import Record
from apeira.storage.protocols import AgentStorage, BuiltInStorage


class HistoryReader:
    """Reads an agent's entries, reusing what a built-in storage has already parsed."""

    def __init__(self, storage: AgentStorage) -> None:
        self._storage = storage
        self.model_input = ModelInput()

    async def read(self) -> list[AgentEntry]:
        """Return the stored entries. Other agents may share them, so users get only `Copies`."""
        if not isinstance(self._storage, BuiltInStorage):
            return list(await self._storage.read())
        entries, self.model_input = await self._storage.read_shared()
        return entries


class Copies(Sequence[AgentEntry]):
    """Deep copies of some entries, made at first use."""

    def __init__(self, entries: Sequence[AgentEntry]) -> None:
        self._entries = entries

    @cached_property
    def _copies(self) -> list[AgentEntry]:
        return [Record.of(each).to_entry(each.parent_id) for each in self._entries]

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        return self._copies[index]

    def __iter__(self) -> Iterator[AgentEntry]:
        return iter(self._copies)

    def __eq__(self, other: object) -> bool:
        return self._copies == other

    def __repr__(self) -> str:
        return repr(self._copies)
