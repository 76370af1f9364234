"""`run`: one turn, to await or to iterate."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Coroutine, Generator
from functools import cached_property
from typing import Any

from apeira.agent.agent import Agent, log_failure
from apeira.agent.running_turn import RunningTurn, TurnOptions
from apeira.core import events
from apeira.core.approvals import Decision
from apeira.core.errors import AbortError
from apeira.core.inputs import AgentInput
from apeira.core.results import TurnResult
from apeira.core.typed_output import OutputType


def run(
    agent: Agent,
    input: AgentInput | Decision | None = None,
    *,
    output_type: Any = None,
    author: str | None = None,
    entry_id: str | None = None,
) -> "Run":
    """Run a turn: await the result for the reply, or iterate over it for the events.

    The turn starts only then. With no input, it resumes the history. `output_type` is any type
    that pydantic can validate, for the result's `value`. `author` is the person behind the input,
    as `Name <email>`, and `entry_id` an id for the prompt's entry.
    """
    expected = None if output_type is None else OutputType(output_type)
    return Run(agent, input, TurnOptions(expected, author, entry_id))


class Run(Coroutine[Any, Any, TurnResult]):
    """One turn: await it for its result, or iterate over it for its events.

    It is a `Coroutine` so that `asyncio.create_task` and `asyncio.run` accept it.
    """

    def __init__(
        self, agent: Agent, input: AgentInput | Decision | None, options: TurnOptions
    ) -> None:
        self._options = options
        self.agent = agent
        self._input = input
        self._started: tuple[RunningTurn, asyncio.Task[events.TurnEnd]] | None = None

    def __aiter__(self) -> AsyncIterator[events.AgentEvent]:
        if self._started:
            raise RuntimeError("This turn has started already; call run() for another.")
        stream = self._events()
        # Abort as soon as `break` drops the generator; its `finally` would run too late.
        weakref.finalize(stream, self._abort).atexit = False
        return stream

    async def _events(self) -> AsyncIterator[events.AgentEvent]:
        inbox: asyncio.Queue[Any] = asyncio.Queue()
        unsubscribe = self.agent.subscribe(events.CHANNEL, inbox.put_nowait)
        try:
            turn, ending = self._start()
            ending.add_done_callback(inbox.put_nowait)
            while True:
                event = await inbox.get()
                if event is ending:
                    break
                if getattr(event, "turn_id", None) == turn.id:
                    log_failure(event)  # The caller's loop may ignore `turn.failed`.
                    yield event
        finally:
            unsubscribe()
            await self._abort_and_wait()

    async def _result(self) -> TurnResult:
        _, ending = self._start()
        try:
            end = await asyncio.shield(ending)
        finally:
            await self._abort_and_wait()
        match end:
            case events.TurnDone():
                return end.result
            case events.TurnFailed():
                raise end.error
        raise AbortError("The turn was aborted.")

    def _start(self) -> tuple[RunningTurn, asyncio.Task[events.TurnEnd]]:
        if self._started is None:
            self._started = self.agent.start_turn(self._input, self._options)
        return self._started

    def _abort(self) -> None:
        if self._started:
            turn, ending = self._started
            if not ending.done():
                turn.abort()

    async def _abort_and_wait(self) -> None:
        """Abort the turn if it is still running, and wait for it to store its output."""
        self._abort()
        if self._started:
            turn, ending = self._started
            if self.agent.current_turn is turn:
                await asyncio.wait([ending])

    def __await__(self) -> Generator[Any, None, TurnResult]:
        return self._result().__await__()

    @cached_property
    def _coroutine(self) -> Coroutine[Any, Any, TurnResult]:
        return self._result()

    def send(self, value: Any) -> Any:
        """Part of the coroutine protocol, for asyncio. To send input, use `Agent.send`."""
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        """Part of the coroutine protocol, for asyncio."""
        return self._coroutine.throw(*error)

    def close(self) -> None:
        """Part of the coroutine protocol, for asyncio."""
        self._coroutine.close()
