"""What an agent asks of a storage."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Protocol, runtime_checkable

from apeira.core.entries import AgentEntry


@runtime_checkable
class AgentStorage(Protocol):
    """An ordered list of entries."""

    async def append(self, *entries: AgentEntry) -> None:
        """Add all of the entries or none, and return once they are safe."""

    async def read(self) -> Sequence[AgentEntry]:
        """Every entry, in order, with all of its fields."""

    async def clear(self) -> None:
        """Make `read` return nothing."""


class AttachedAgent(Protocol):
    """An agent, as its storage sees it."""

    @property
    def busy(self) -> bool:
        """Whether a turn is running or waiting to. One that is unwinding from an abort is not."""

    async def finish_writes(self) -> None:
        """Finish the writes that are under way in the background."""

    def paused(self) -> AbstractAsyncContextManager[None]:
        """Finish writing to the present contents, and start no write until this ends."""


@runtime_checkable
class MovableStorage(Protocol):
    """A storage whose contents can be swapped under an agent, and so must know when not to."""

    def attach(self, agent: AttachedAgent) -> None: ...

    def hold(self, give_up: Callable[[], bool]) -> AbstractAsyncContextManager[None]:
        """Stay in place and admit no other turn. Waits for one that is running, until `give_up`."""

    async def apply_deferred_pull(self) -> None:
        """Take in what others had to put off while a turn held it."""

    async def knows(self, entry_id: str) -> bool:
        """Whether the entry is stored, even if `read` does not return it now."""


def holding(
    storage: AgentStorage, give_up: Callable[[], bool] = lambda: False
) -> AbstractAsyncContextManager[None]:
    return storage.hold(give_up) if isinstance(storage, MovableStorage) else nullcontext()
