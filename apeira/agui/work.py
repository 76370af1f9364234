"""The turns of one request. They outlive the request, and any number of clients can follow them."""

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
    """Runs a request's turns in order: one for a prompt, or one for each decision."""

    def __init__(self, turns: Iterable[Run], prompt_id: str | None) -> None:
        self.prompt_id = prompt_id
        self.turn_ids: set[str | None] = set()
        self._remaining = iter(turns)
        self._started = [run_in_background(next(self._remaining))]
        self.task = asyncio.create_task(self._run())

    def abort(self) -> None:
        self._remaining = iter(())
        self._started[-1].abort()

    async def events(self) -> AsyncIterator[agui.BaseEvent]:
        """Yield all events from the start, and raise at the end if a turn failed."""
        finished = 0
        while finished < len(self._started) or not self.task.done():
            if finished == len(self._started):
                await asyncio.sleep(0)  # The next turn is about to start.
                continue
            async for event in _translated(self._started[finished]):
                yield event
            finished += 1

    async def _run(self) -> None:
        while True:
            async for event in self._started[-1].events():
                self.turn_ids.add(event.turn_id)
                if isinstance(event, events.TurnFailed):
                    self._remaining = iter(())
            turn = next(self._remaining, None)
            if turn is None:
                return
            self._started.append(run_in_background(turn))


async def _translated(turn: BackgroundTurn) -> AsyncIterator[agui.BaseEvent]:
    """Yield a turn's events as AG-UI's, close any that are open, then raise if it failed."""
    translator = Translator()
    error = None
    async for event in turn.events():
        for each in translator.translate(event):
            yield each
        if isinstance(event, events.TurnFailed):
            error = event.error
    for each in translator.close():
        yield each
    if isinstance(error, SessionError):
        if error.code != "exists":  # That only means that a repeated prompt has had its turn.
            raise error
    elif error:
        raise TurnFailed(str(error))
