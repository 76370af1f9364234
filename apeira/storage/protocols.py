"""What an agent asks of a storage."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from apeira.entries import AgentEntry


@runtime_checkable
class AgentStorage(Protocol):
    """An ordered list of entries."""

    async def append(self, *entries: AgentEntry) -> None:
        """Add all of the entries or none, and return once they are safe."""

    async def read(self) -> Sequence[AgentEntry]:
        """Every entry, in order, with all of its fields."""

    async def clear(self) -> None:
        """Make `read` return nothing."""


class Writer(Protocol):
    """An agent, as its storage sees it."""

    @property
    def busy(self) -> bool:
        """Whether a turn is running or waiting to."""

    async def settle(self) -> None:
        """Finish the writes that are under way in the background."""


@runtime_checkable
class MovableStorage(Protocol):
    """A storage whose contents can be swapped under an agent, and so must know when not to."""

    def attach(self, writer: Writer) -> None: ...

    def hold(self) -> AbstractAsyncContextManager[None]:
        """Stay in place, and admit no other turn, for the length of a turn."""
