"""The storage and the plugin through which an agent uses a session."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, aclosing
from types import EllipsisType
from weakref import WeakSet

from apeira.agent.agent import Agent
from apeira.core.entries import AgentEntry
from apeira.core.errors import SessionError
from apeira.core.events import BranchEvent
from apeira.core.records import Record
from apeira.core.state_updates import current_state
from apeira.session import control, rules
from apeira.session.approved_once import check_approved_once, is_approval
from apeira.session.cursor import Cursor, Move
from apeira.session.history import Change, Position, SharedHistory, View
from apeira.session.parsed import shared_entries
from apeira.session.targets import every_record, every_tip, tip_of
from apeira.storage.protocols import AttachedAgent, BuiltInStorage, SharedEntries

logger = logging.getLogger("apeira")


class BranchStorage(BuiltInStorage):
    """The current branch, as an agent's storage."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    @property
    def conversation(self) -> str | None:
        if not self._cursor.shared:
            return None
        position = self._cursor.position
        folder = position.rpartition("/")[0] if isinstance(position, str) else ""
        return self._cursor.shared.conversation_name(folder)

    async def append(self, *entries: AgentEntry, after: str | EllipsisType | None = ...) -> None:
        """Add all of the entries or none.

        With `after`, raise `conflict` unless that is still the head's `target_id`.
        """
        records = [Record.of(each) for each in entries]
        if any(record.type.startswith(control.PREFIX) for record in records):
            raise SessionError(
                "invalid_entry", f"Types that start with {control.PREFIX!r} are reserved."
            )

        def rule(view: View, here: Position) -> Change:
            change = rules.append(view, here, records)
            if after is not ... and not change.is_empty:  # A repeat finds its own entries there.
                rules.check_head(view, here, after)
            if any(map(is_approval, records)):
                check_approved_once(tip_of(view, here), records, every_tip(view, here))
            return change

        await self._cursor.update(rule)

    async def read(self) -> list[AgentEntry]:
        """Return the entries of the current branch."""
        return await self._cursor.read(self._cursor.read_cache.entries)

    async def read_shared(self) -> SharedEntries:
        return await self._cursor.read(shared_entries)

    async def clear(self) -> None:
        """Move to an empty detached head. The branch keeps its entries."""
        await self._cursor.move(lambda view, here: rules.checkout(view, here, None))

    def attach(self, agent: AttachedAgent) -> None:
        self._cursor.agents.add(agent)

    def hold(self, give_up: Callable[[], bool]) -> AbstractAsyncContextManager[None]:
        return self._cursor.hold(give_up)

    async def apply_deferred_pull(self) -> None:
        await self._cursor.apply_deferred_pull()

    async def knows(self, entry_id: str) -> bool:
        return await self._cursor.query(
            lambda view, here: any(each.origin == entry_id for each in every_record(view, here))
        )


class SessionPlugin:
    """Keeps `agent.state` in step with the head, and emits an event for each branch operation."""

    name = "session"
    inherited = False  # A child agent has a history of its own.

    def __init__(self, cursor: Cursor, watch: bool) -> None:
        self._cursor = cursor
        self._watched = cursor.shared if watch else None
        self._watching: asyncio.Task[None] | None = None
        self._agents: WeakSet[Agent] = WeakSet()
        cursor.on_move = self._follow

    def init(self, agent: Agent) -> None:
        self._agents.add(agent)
        if self._watched and (self._watching is None or self._watching.done()):
            self._watching = asyncio.create_task(self._watch(self._watched))

    async def stop(self, agent: Agent) -> None:
        self._agents.discard(agent)
        if self._watching and not self._agents:
            was_running = self._watching.cancel()
            if was_running:
                await asyncio.wait([self._watching])

    async def _watch(self, history: SharedHistory) -> None:
        try:
            async with aclosing(history.wakeups()) as wakeups:
                async for _ in wakeups:
                    await self._cursor.follow()
        except SessionError as error:
            logger.warning("The session has stopped watching: %s", error)

    def _follow(self, move: Move) -> None:
        channel = f"session.{move.operation}"
        ref = move.position if isinstance(move.position, str) else None
        state = current_state(move.tip.latest_first())
        for agent in list(self._agents):
            agent.state.follow(state)
            agent.emit(channel, BranchEvent(channel, ref, move.tip.target_id, agent.state.get()))
