"""A session's place in a history, and the discipline of moving it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from weakref import WeakSet

from apeira.errors import SessionError
from apeira.locks import Lock
from apeira.session import rules
from apeira.session.history import Change, History, Position, T, View
from apeira.session.nodes import Node
from apeira.session.targets import current_tip
from apeira.storage.protocols import Writer

TURN_WAIT_SECONDS = 30.0

Rule = Callable[[View, Position], Change]
Claims = Callable[[Position], Position]


@dataclass(frozen=True)
class Move:
    """A finished branch operation, and where it left the session."""

    change: Change
    position: Position
    tip: Node


class Cursor:
    def __init__(self, history: History, default_ref: str | None) -> None:
        self.writers: WeakSet[Writer] = WeakSet()
        self.on_move: Callable[[Move], None] = lambda move: None
        self._history = history
        self._default_ref = default_ref
        self._position: Position | None = None
        self._lock = Lock()
        self._moving = Lock()
        self._in_turn = False

    async def query(self, look: Callable[[View, Position], T]) -> T:
        async with self._lock:
            here = await self._here()
            return await self._history.query(lambda view: look(view, here))

    async def update(self, rule: Rule) -> Change:
        """Apply a rule that a live turn can bear."""

        async def apply() -> Change:
            async with self._lock:
                return await self._update(rule)

        # Shielded here and in `move`: a write cannot be recalled, so the position must follow it.
        return await asyncio.shield(apply())

    async def move(self, rule: Rule, claims: Claims | None = None) -> Change:
        """Apply a branch operation. `claims` says which branch it rewrites."""
        if any(writer.busy for writer in self.writers):
            raise _busy(self._position)
        await self.settle()
        return await asyncio.shield(self._move(rule, claims))

    async def settle(self) -> None:
        """Let background writes land where they were meant to."""
        for writer in list(self.writers):
            await writer.settle()

    @asynccontextmanager
    async def hold(self, give_up: Callable[[], bool]) -> AsyncIterator[None]:
        """Reserve the position for one turn, after any other turn there has ended."""
        deadline = time.monotonic() + TURN_WAIT_SECONDS
        with ExitStack() as claim:
            while True:
                async with self._lock:
                    here = await self._here()
                    if not self._in_turn and await self._claim(here, claim):
                        self._in_turn = True
                        break
                if give_up() or time.monotonic() > deadline:
                    raise _busy(here)
                await asyncio.sleep(0.02)
            try:
                yield
            finally:
                self._in_turn = False

    async def _claim(self, position: Position, until: ExitStack) -> bool:
        if isinstance(position, Node):
            return True  # A detached head is this session's alone.
        release = await self._history.claim(position)
        if release:
            until.callback(release)
        return release is not None

    async def _move(self, rule: Rule, claims: Claims | None) -> Change:
        async with self._moving, AsyncExitStack() as held:
            for writer in list(self.writers):
                await held.enter_async_context(writer.paused())
            async with self._lock:
                here = await self._here()
                if self._in_turn:
                    raise _busy(here)
                with ExitStack() as claim:
                    if claims and not await self._claim(claims(here), claim):
                        raise _busy(claims(here))
                    change = await self._update(rule)
                if not change.is_empty:
                    now = change.position or here
                    tip = await self._history.query(lambda view: current_tip(view, now))
                    self.on_move(Move(change, now, tip))
                return change

    async def _update(self, rule: Rule) -> Change:
        here = await self._here()
        change = await self._history.update(lambda view: rule(view, here))
        self._position = change.position or here
        return change

    async def _here(self) -> Position:
        name = self._default_ref
        if self._position is None:
            self._position = await self._history.query(lambda v: rules.starting_position(v, name))
        if self._position is None and name:
            self._position = (await self._history.update(lambda v: rules.start(v, name))).position
        assert self._position is not None
        return self._position


def _busy(position: Position | None) -> SessionError:
    where = f"the branch {position!r}" if isinstance(position, str) else "this session"
    return SessionError("busy", f"A turn is running on {where}. Wait for it to end, or abort it.")
