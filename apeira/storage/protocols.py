"""The protocols between an agent and its storage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import NamedTuple, Protocol, runtime_checkable

from apeira.core.entries import AgentEntry
from apeira.core.model_input import ModelInput


@runtime_checkable
class AgentStorage(Protocol):
    """Where an agent keeps its history: an ordered list of entries, behind three methods."""

    async def append(self, *entries: AgentEntry) -> None:
        """Add all of the entries or none, and return once they are stored."""

    async def read(self) -> Sequence[AgentEntry]:
        """Return every entry, in order, with all of its fields."""

    async def clear(self) -> None:
        """Make `read` return nothing."""


class SharedEntries(NamedTuple):
    """Parsed entries that every agent of a history gets, so none may change them.

    The list itself is the caller's own. `model_input` remembers how they were repaired.
    """

    entries: list[AgentEntry]
    model_input: ModelInput


class BuiltInStorage(ABC):
    """A storage that parses each entry once, and that fills in a state update itself."""

    @property
    def conversation(self) -> str | None:
        """The name of the conversation that it holds, if its store has names."""
        return None

    @abstractmethod
    async def read_shared(self) -> SharedEntries:
        """Return the entries without copying them."""


class AttachedAgent(Protocol):
    """An agent, as its storage sees it."""

    @property
    def busy(self) -> bool:
        """Whether a turn is running or queued. An aborted turn that is ending does not count."""

    async def finish_writes(self) -> None:
        """Finish the writes that are under way in the background."""

    def paused(self) -> AbstractAsyncContextManager[None]:
        """Finish pending writes, then hold back new ones until the block exits."""


@runtime_checkable
class MovableStorage(Protocol):
    """A storage whose contents can switch, as on a checkout, but never during a turn."""

    def attach(self, agent: AttachedAgent) -> None: ...

    def hold(self, give_up: Callable[[], bool]) -> AbstractAsyncContextManager[None]:
        """Lock the storage for one turn. Wait for a running turn, unless `give_up()` is true."""

    async def apply_deferred_pull(self) -> None:
        """Apply the pulls and outside changes that were deferred during a turn."""

    async def knows(self, entry_id: str) -> bool:
        """Whether the entry is stored, even if `read` does not return it now."""


def holding(
    storage: AgentStorage, give_up: Callable[[], bool] = lambda: False
) -> AbstractAsyncContextManager[None]:
    """Lock the storage for one turn, if it is a `MovableStorage`."""
    return storage.hold(give_up) if isinstance(storage, MovableStorage) else nullcontext()
