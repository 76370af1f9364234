"""A session's position in a history, and the locking that makes it safe to move."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast
from weakref import WeakSet

from apeira.core.errors import SessionError
from apeira.core.locks import Lock
from apeira.session import rules
from apeira.session.history import DETACHED, Change, History, Position, SharedHistory, T, View
from apeira.session.nodes import Node
from apeira.session.read_cache import ReadCache
from apeira.session.targets import current_tip, tip_of
from apeira.session.unborn import WithUnbornBranch
from apeira.storage.protocols import AttachedAgent

logger = logging.getLogger("apeira")

TURN_WAIT_SECONDS = 30.0

Rule = Callable[[View, Position], Change]
Claims = Callable[[Position], Position]


@dataclass(frozen=True)
class Move:
    """A finished branch operation, or an outside `update`, and the session's new position."""

    operation: str
    position: Position
    tip: Node


@dataclass
class _Attempt:
    """A write's starting position, and whether it appends to the tip that the agents know."""

    position: Position
    follows_known_tip: bool = False


class Cursor:
    """Runs a session's reads and writes one at a time, and keeps its position up to date."""

    def __init__(self, history: History, default_ref: str | None) -> None:
        self.agents: WeakSet[AttachedAgent] = WeakSet()
        self.on_move: Callable[[Move], None] = lambda move: None
        self.position: Position | None = None
        self.shared = history if isinstance(history, SharedHistory) else None
        self.read_cache = ReadCache()
        self._history = history
        self._default_ref = default_ref
        self._is_unborn = False  # Whether the position is a `default_ref` that is not stored yet.
        self._lock = Lock()
        self._moving = Lock()
        self._in_turn = False
        self._follow_deferred = False
        self._known_tip: str | None = None  # Key of the last tip that the agents saw.
        self._last_seen: dict[Position, str] = {}  # The current branch and its tip's key.
        if self.shared:
            self.shared.attach(self)

    async def query(self, look: Callable[[View, Position], T]) -> T:
        """Call `look` with a snapshot of the history and the session's position in it."""
        async with self._lock:
            return await self._query(look)

    async def read(self, take: Callable[[Node], T]) -> T:
        """Read from the current tip on behalf of an agent, which then knows that tip."""

        def look(view: View, here: Position) -> T:
            tip = tip_of(view, here)
            if not self._known_tip:
                self._known_tip = tip.key
            return take(tip)

        return await self.query(look)

    async def update(self, rule: Rule) -> Change:
        """Apply a change that is allowed during a turn."""
        # Shielded here and in `move`: a write cannot be cancelled, so the position must follow it.
        return await asyncio.shield(self._update_in_order(rule))

    async def move(self, rule: Rule, claims: Claims | None = None) -> Change:
        """Apply a branch operation, unless a turn is running. `claims` picks the branch to lock."""
        if any(agent.busy for agent in self.agents):
            raise _busy(self.position)
        await self.finish_writes()
        return await asyncio.shield(self._move(rule, claims))

    async def follow(self) -> None:
        """Notify the agents if others have moved the branch. During a turn, defer that."""
        self._follow_deferred = self._in_turn
        if self._known_tip is None or self._in_turn:
            return
        with _logging_errors():
            tip = await self.query(current_tip)
            if tip.key == self._known_tip:
                return
            async with self._agents_paused(), self._lock:
                # Check again: a turn or a write may have begun while this waited for the locks.
                if self._in_turn:
                    self._follow_deferred = True
                    return
                tip = await self._query(current_tip)
                if tip.key != self._known_tip:
                    await self._announce("update")

    async def apply_deferred_pull(self) -> None:
        if self.shared and isinstance(self.position, str):
            with _logging_errors():
                await self.shared.apply_deferred_pull(self.position)
        if self._follow_deferred:
            await self.follow()

    async def finish_writes(self) -> None:
        """Wait for the agents' background writes, so that they go to the current branch."""
        for agent in list(self.agents):
            await agent.finish_writes()

    @asynccontextmanager
    async def hold(self, give_up: Callable[[], bool]) -> AsyncIterator[None]:
        """Lock the current branch for one turn, first waiting for any other turn on it to end."""
        deadline = time.monotonic() + TURN_WAIT_SECONDS
        with ExitStack() as claim:
            while True:
                async with self._lock:
                    here = await self._query(lambda _, here: here)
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
        """Try to lock a position's branch until the stack is closed. Return whether to go ahead."""
        release = await self._history.claim(position if isinstance(position, str) else DETACHED)
        if release:
            until.callback(release)
        # A detached head is private, so it needs no lock; the claim only tells a sync of the turn.
        return release is not None or isinstance(position, Node)

    @asynccontextmanager
    async def _agents_paused(self) -> AsyncIterator[None]:
        async with self._moving, AsyncExitStack() as held:
            for agent in list(self.agents):
                await held.enter_async_context(agent.paused())
            yield

    async def _move(self, rule: Rule, claims: Claims | None) -> Change:
        async with self._agents_paused(), self._lock:
            here = await self._query(lambda _, here: here)
            if self._in_turn:
                raise _busy(here)
            with ExitStack() as claim:
                if claims and not await self._claim(claims(here), claim):
                    raise _busy(claims(here))
                change = await self._update(rule)
            if not change.is_empty:
                await self._announce(change.operation)
            return change

    async def _announce(self, operation: str) -> None:
        move = await self._query(lambda view, here: Move(operation, here, current_tip(view, here)))
        self._known_tip = move.tip.key
        self.on_move(move)

    async def _query(self, look: Callable[[View, Position], T]) -> T:
        def look_here(view: View) -> tuple[Position, bool, T]:
            """Return the position, whether its branch is unborn, and what `look` has found."""
            name = str(self._default_ref)
            here = self.position or rules.starting_position(view, self._default_ref)
            if here is None or (self._is_unborn and not view.branch(name)):
                return name, True, look(cast(View, WithUnbornBranch(view, name)), name)
            here = self._locate(view, here)
            return here, False, look(view, here)

        self.position, self._is_unborn, seen = await self._history.query(look_here)
        return seen

    async def _update_in_order(self, rule: Rule) -> Change:
        async with self._lock:
            return await self._update(rule)

    async def _update(self, rule: Rule) -> Change:
        if self.position is None or self._is_unborn:
            trial = await self._query(partial(_try_if_unborn, rule))
            if trial is not None:
                if trial.is_empty:
                    return trial
                await self._history.update(partial(rules.start, name=str(self.position)))
                self._is_unborn = False
        assert self.position is not None
        attempt = _Attempt(self.position)
        change = await self._history.update(partial(self._apply, rule, attempt))
        here = attempt.position
        self.position = change.position or here
        moved = change.branches.get(here) if isinstance(here, str) else None
        if moved and moved.key:
            self._last_seen = {here: moved.key}
        tip = change.tip
        if attempt.follows_known_tip and tip:
            self._known_tip = tip.key
        return change

    def _apply(self, rule: Rule, attempt: _Attempt, view: View) -> Change:
        here = attempt.position = self._locate(view, attempt.position)
        change = rule(view, here)
        # Without this check, a write would recreate a deleted branch from the remote's copy.
        is_deleted = here in self._last_seen and view.tip_key(str(here)) is None
        if is_deleted and change.operation != "fork" and here in change.branches:
            raise SessionError(
                "not_found", f"The branch {here!r} was deleted. Check out another one."
            )
        is_append = change.operation == "append"
        attempt.follows_known_tip = is_append and tip_of(view, here).key == self._known_tip
        return change

    def _locate(self, view: View, here: Position) -> Position:
        """Follow the position through renames, and note where its branch is now."""
        here = view.follow_renames(here, self._last_seen.get(here))
        key = view.tip_key(here) if isinstance(here, str) else None
        if key is not None:
            self._last_seen = {here: key}
        return here


def _try_if_unborn(rule: Rule, view: View, here: Position) -> Change | None:
    """Try a rule before its branch is created, so that a failure or a no-op creates none."""
    return rule(view, here) if isinstance(view, WithUnbornBranch) else None


@contextmanager
def _logging_errors() -> Iterator[None]:
    """Log a `SessionError` in background work. The next read or pull will raise it again."""
    try:
        yield
    except SessionError as error:
        logger.warning("The session could not follow its branch: %s", error)


def _busy(position: Position | None) -> SessionError:
    where = f"the branch {position!r}" if isinstance(position, str) else "this session"
    return SessionError("busy", f"A turn is running on {where}. Wait for it to end, or abort it.")
