"""The base class of the built-in storages: a list of records behind a lock."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from apeira.core.entries import AgentEntry
from apeira.core.model_input import ModelInput
from apeira.core.records import Record, without_repeats
from apeira.core.state_updates import with_updates_applied
from apeira.storage.protocols import BuiltInStorage, SharedEntries

T = TypeVar("T")


class LogLine(NamedTuple):
    """One line of a flat log: a record, and the id of the entry that it follows."""

    record: Record
    parent_id: str | None

    @classmethod
    def of(cls, entry: AgentEntry) -> "LogLine":
        """Validate an entry and make a line of it."""
        return cls(Record.of(entry), entry.parent_id)


class LogLines(list[LogLine]):
    """An append-only list of lines, indexed by id. A log that is rewritten gets a new instance."""

    def __init__(self) -> None:
        self.by_id: dict[str, Record] = {}
        self._parsed: list[AgentEntry] = []
        self._model_input = ModelInput()

    def add(self, lines: Iterable[LogLine]) -> None:
        """Append lines and index them."""
        for line in lines:
            self.append(line)
            self.by_id[line.record.id] = line.record

    def shared_entries(self) -> SharedEntries:
        """Return the lines as entries that all agents share, parsing only the new ones."""
        self._parsed += [record.to_entry(parent) for record, parent in self[len(self._parsed) :]]
        return SharedEntries(self._parsed[:], self._model_input)


Extension = Callable[[LogLines], tuple[Sequence[LogLine], T]]


class Log(BuiltInStorage):
    """A storage in which a session can read and append atomically, without copying the log."""

    def __init__(self) -> None:
        self._lines = LogLines()
        self._claimed: set[str] = set()

    @abstractmethod
    async def inspect(self, look: Callable[[LogLines], T]) -> T:
        """Call `look` on the current lines."""

    @abstractmethod
    async def extend(self, decide: Extension[T]) -> T:
        """Add the lines that `decide` returns, with no other writer in between."""

    @abstractmethod
    async def clear(self) -> None: ...

    async def claim(self, name: str) -> Callable[[], None] | None:
        """Lock a name. Return a function that unlocks it, or `None` if it is already locked."""
        if name in self._claimed:
            return None
        self._claimed.add(name)
        return lambda: self._claimed.discard(name)

    async def read(self) -> list[AgentEntry]:
        return await self.inspect(lambda log: [record.to_entry(parent) for record, parent in log])

    async def read_shared(self) -> SharedEntries:
        return await self.inspect(LogLines.shared_entries)

    async def append(self, *entries: AgentEntry) -> None:
        lines = [LogLine.of(each) for each in entries]
        parents = {record.id: parent_id for record, parent_id in lines}

        def decide(log: LogLines) -> tuple[list[LogLine], None]:
            earlier = (line.record for line in reversed(log))
            records = with_updates_applied([line.record for line in lines], earlier, log.by_id)
            fresh = without_repeats(records, lambda record: log.by_id.get(record.id))
            return [LogLine(record, parents[record.id]) for record in fresh], None

        await self.extend(decide)
