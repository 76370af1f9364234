"""`run_in_background`: a turn that goes on when its caller has gone."""

import asyncio
import logging
from collections.abc import AsyncIterator

from apeira.agent.run import Run
from apeira.core import events

logger = logging.getLogger("apeira")

_running: set[asyncio.Task[None]] = set()  # The event loop holds a task only weakly.


def run_in_background(turn: Run) -> "BackgroundTurn":
    """Start a turn that goes on even if its caller leaves. When it ends, its agent is stopped."""
    return BackgroundTurn(turn)


class BackgroundTurn:
    """A turn that runs in the background, and all of its events so far.

    `ended` is a task that is done once the turn has ended and its agent has stopped.
    """

    def __init__(self, turn: Run) -> None:
        self._turn = turn
        self._events: list[events.AgentEvent] = []
        self._changed = asyncio.Event()
        self.ended = asyncio.create_task(self._run())
        _running.add(self.ended)
        self.ended.add_done_callback(_running.discard)
        self.ended.add_done_callback(lambda _: self._changed.set())

    async def events(self, start: int = 0) -> AsyncIterator[events.AgentEvent]:
        """Yield the turn's events, past and future, until it ends. Skip the first `start`."""
        while start < len(self._events) or not self.ended.done():
            if start < len(self._events):
                yield self._events[start]
                start += 1
            else:
                self._changed.clear()
                await self._changed.wait()

    def abort(self) -> None:
        """End the turn. Its output so far stays in the history."""
        self._turn.agent.abort()

    async def _run(self) -> None:
        try:
            async for event in self._turn:
                self._events.append(event)
                self._changed.set()
        except Exception as error:  # It could not start, as with an input that is not valid.
            self._events.append(events.TurnFailed("turn.failed", "", error))
        finally:
            try:
                await self._turn.agent.stop()
            except Exception:
                logger.exception("The agent of a background turn did not stop cleanly.")
