"""The turns of one request, which go on without it, and which any number of clients can follow."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from ag_ui import core as agui

from apeira.agent.background import BackgroundTurn, run_in_background
from apeira.agent.run import Run
from apeira.agui.streaming import Translator
from apeira.core import events
from apeira.core.errors import ApeiraError, SessionError


class TurnFailed(ApeiraError):
    """A turn failed for a reason that is the server's to log, and not the client's to read."""


class Work:
    """Runs turns one after another: one for a prompt, or one for each decision."""

    def __init__(self, turns: Iterable[Run], prompt_id: str | None) -> None:
        self.prompt_id = prompt_id
        self.turn_ids: set[str | None] = set()
        self._due = iter(turns)
        self._started = [run_in_background(next(self._due))]
        self.task = asyncio.create_task(self._run())

    def abort(self) -> None:
        self._due = iter(())
        self._started[-1].abort()

    async def events(self) -> AsyncIterator[agui.BaseEvent]:
        """Yield all events from the start, and raise at the end if a turn failed."""
        done = 0
        while done < len(self._started) or not self.task.done():
            if done == len(self._started):
                await asyncio.sleep(0)  # The next turn is about to start.
                continue
            async for event in _translated(self._started[done]):
                yield event
            done += 1

    async def _run(self) -> None:
        while True:
            async for event in self._started[-1].events():
                self.turn_ids.add(event.turn_id)
                if isinstance(event, events.TurnFailed):
                    self._due = iter(())
            if (turn := next(self._due, None)) is None:
                return
            self._started.append(run_in_background(turn))


async def _translated(turn: BackgroundTurn) -> AsyncIterator[agui.BaseEvent]:
    translator, error = Translator(), None
    async for event in turn.events():
        for each in translator.translate(event):
            yield each
        if isinstance(event, events.TurnFailed):
            error = event.error
    for each in translator.close():
        yield each
    is_a_repeat = isinstance(error, SessionError) and error.code == "exists"
    if error and not is_a_repeat:
        raise error if isinstance(error, SessionError) else TurnFailed(str(error))
