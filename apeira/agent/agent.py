"""The agent: it owns the settings and runs turns one at a time."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, is_dataclass
from typing import Any, Literal, Self, TypeVar, overload

from apeira.agent.channel import Channels, Listener
from apeira.agent.history import HistoryReader
from apeira.agent.journal import Journal
from apeira.agent.loop_bridge import LoopBridge
from apeira.agent.plugins import Plugin, Plugins, Turn
from apeira.agent.running_turn import Instructions, RunningTurn, TurnOptions
from apeira.agent.state import State
from apeira.core import events
from apeira.core.approvals import Decision, pending_calls
from apeira.core.entries import AgentEntry, entry, to_agent_input
from apeira.core.errors import SessionError
from apeira.core.inputs import AgentInput
from apeira.core.locks import Lock
from apeira.core.records import validated_copy
from apeira.core.state_updates import current_state
from apeira.core.tools import Tool, ToolCall
from apeira.runners.contract import Runner
from apeira.storage.memory import mem
from apeira.storage.protocols import AgentStorage, MovableStorage, holding

logger = logging.getLogger("apeira")

_UNWIND_SECONDS = 30.0  # Longest wait for an aborted turn; a tool may ignore cancellation.

T = TypeVar("T")


def create_agent(
    *,
    runner: Runner,
    instructions: Instructions = "",
    storage: AgentStorage | None = None,
    plugins: Iterable[Plugin] = (),
    tools: Iterable[Tool] = (),
    initial_input: Iterable[AgentInput] = (),
    initial_state: Mapping[str, Any] | None = None,
) -> "Agent":
    """Create an agent, which runs turns with `runner` and keeps their history in `storage`.

    The default storage is in memory. `initial_input` and `initial_state` begin an empty history.
    """
    storage = mem() if storage is None else storage
    if not isinstance(storage, AgentStorage):
        raise SessionError(
            "storage",
            f"A {type(storage).__name__} is not an agent's storage. For a store with branches, "
            "pass create_session(session_storage=store).storage.",
        )
    tools = tuple(tools)
    if not all(isinstance(each, Tool) for each in tools):
        raise TypeError("Make each of the tools with @tool or raw_tool.")
    seed = tuple(validated_copy(entry("input", item)).data for item in initial_input)
    return Agent(runner, instructions, storage, Plugins(plugins), tools, seed, initial_state or {})


class Agent:
    """Runs turns, one at a time, on one history. Made by `create_agent`.

    Sync methods take effect at once and write in the background; `wait` waits for the writes.
    """

    def __init__(
        self,
        runner: Runner,
        instructions: Instructions,
        storage: AgentStorage,
        plugins: Plugins,
        tools: tuple[Tool, ...],
        initial_input: tuple[AgentInput, ...],
        initial_state: Mapping[str, Any],
    ) -> None:
        self.runner = runner
        self.instructions = instructions
        self.storage = storage
        self.plugins = plugins
        self.tools = tools
        self.initial_input = initial_input
        self.initial_state = initial_state
        self._bridge = LoopBridge()
        self.state = State(initial_state, self._save, self._bridge)
        self.history = HistoryReader(storage)
        self._journal = Journal(storage)
        self._channels = Channels()
        self._turns: list[RunningTurn] = []
        self._jobs: set[asyncio.Task[Any]] = set()
        self._job_lock = Lock()  # Fair, so jobs run in the order in which they were started.
        self._init_lock = Lock()
        self._pause_lock = Lock()
        self._resetting = False
        self._before_init_called = False
        self._loaded = False
        self._unreported_error: Exception | None = None
        if isinstance(storage, MovableStorage):
            storage.attach(self)

    async def init(self) -> None:
        """Load the state, seed an empty history and start the plugins. A turn does this itself."""
        self._bridge.adopt_current()
        if not self._before_init_called:
            self._before_init_called = True
            await self.plugins.notify("before_init", self)
        async with self._init_lock:
            if not self._loaded:
                await self._load()
                self._loaded = True
            await self.plugins.start(self)

    def send(self, input: AgentInput) -> str:
        """Start a turn, or queue the input into the running one. Return the turn's id."""
        return self._bridge.call(lambda: self._send(input))

    async def pending(self) -> list[ToolCall]:
        """List the tool calls in the stored history that wait for approval."""
        return pending_calls(await self.history.read())

    def abort(self) -> None:
        """End the current turn. Its output so far stays in the history."""
        if turn := self.current_turn:
            self._bridge.call(turn.abort)

    def interrupt(self) -> None:
        """Abort the current turn, and leave the model a note that it was cut short."""
        if turn := self.current_turn:
            self._bridge.call(lambda: turn.abort(with_note=True))

    async def wait(self) -> None:
        """Wait until no turn is left and everything is written. Raises if a write failed."""
        await self._channels.drain()
        while self._jobs:
            await asyncio.wait(self._jobs)
            await self._channels.drain()
        await self.finish_writes()
        error = self._unreported_error
        self._unreported_error = None
        if error:
            raise error

    async def reset(self) -> None:
        """Abort, drop queued input, and begin again from the initial input and state."""
        for turn in self._turns:
            turn.drop()
        await asyncio.shield(self._enqueue(self._reset))

    async def stop(self) -> None:
        """Abort every turn, write what is left and stop the plugins."""
        for turn in self._turns:
            turn.abort()
        try:
            await self.wait()
        finally:
            await self.plugins.stop(self)
        await self.finish_writes()

    @overload
    def subscribe(
        self, channel: Literal["apeira"], listener: Callable[[events.AgentEvent], object]
    ) -> Callable[[], None]: ...
    @overload
    def subscribe(
        self, channel: events.BranchChannel, listener: Callable[[events.BranchEvent], object]
    ) -> Callable[[], None]: ...
    @overload
    def subscribe(self, channel: str, listener: Listener) -> Callable[[], None]: ...
    def subscribe(self, channel: str, listener: Listener) -> Callable[[], None]:
        """Call `listener` with each event of the channel. Return a function that unsubscribes."""
        return self._channels.subscribe(channel, listener)

    def emit(self, channel: str, event: Any, save: bool = False) -> None:
        """Deliver an event. With `save`, also store it; it must be JSON or a dataclass of JSON."""
        self._bridge.call(lambda: self._emit(channel, event, save))

    async def __aenter__(self) -> Self:
        await self.init()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    # Internal API, used by `run` and by storages.

    def save_with_next_write(self, channel: str, event: Any) -> None:
        """Internal: store an event along with the next write, without starting a write."""
        self._journal.stage(validated_copy(entry("event", event, meta={"channel": channel})))

    def start_turn(
        self, input: AgentInput | Decision | None, options: TurnOptions
    ) -> tuple[RunningTurn, asyncio.Task[events.TurnEnd]]:
        """Internal: queue a turn. Return it with the task that gives its last event."""
        turn = RunningTurn(self, self._journal, Turn(str(uuid.uuid4()), self), input, options)
        ending = self._enqueue(turn.execute)
        self._turns.append(turn)
        ending.add_done_callback(lambda _: self._turns.remove(turn))
        turn.emit(events.Signal("turn.queued", turn.id))
        return turn, ending

    @property
    def current_turn(self) -> RunningTurn | None:
        """Internal: the oldest turn that has not ended, if any."""
        return next((turn for turn in self._turns if not turn.ended), None)

    @property
    def busy(self) -> bool:
        """Whether a turn is running or queued. An aborted turn that is ending does not count."""
        if self._resetting:  # Turns queued behind a reset must not block its checkout.
            return False
        writing = (turn for turn in self._turns if turn.needs_storage)
        return any(turn is not self.current_turn or not turn.aborted for turn in writing)

    async def finish_writes(self) -> None:
        """Wait for the writes that are under way in the background, such as state changes."""
        if self.state.awaits_load:
            await self.init()
        async with self._pause_lock:
            await self._journal.finish_writes()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Internal: finish pending writes, and hold back new ones during a branch operation."""
        turn = self.current_turn
        if turn and turn.aborted and not self._resetting:
            with suppress(TimeoutError):
                await asyncio.wait_for(turn.wait_for_last_write(), _UNWIND_SECONDS)
        async with self._pause_lock:
            with self.state.moving():
                await self._journal.finish_writes()
                yield

    def _send(self, input: AgentInput) -> str:
        if not isinstance(input, Decision):  # A decision always gets a turn of its own.
            for turn in self._turns:
                if turn.accepts_input:
                    turn.queue(input)
                    return turn.id
        turn, ending = self.start_turn(input, TurnOptions())
        ending.add_done_callback(lambda _: self._report(turn, ending))
        return turn.id

    def _emit(self, channel: str, event: Any, save: bool) -> None:
        if save:
            data = event
            if is_dataclass(event) and not isinstance(event, type):
                data = asdict(event)
            self._save(validated_copy(entry("event", data, meta={"channel": channel})))
        self._channels.emit(channel, event)

    def _enqueue(self, job: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        async def in_order() -> T:
            async with self._job_lock:
                return await job()

        task = asyncio.get_running_loop().create_task(in_order())
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return task

    def _save(self, saved: AgentEntry) -> None:
        self._journal.stage(saved)
        self._journal.write_soon()

    async def _load(self) -> None:
        history = await self.history.read()
        if self.initial_input and not to_agent_input(history):
            async with holding(self.storage):  # Another agent may be seeding it too.
                history = await self.history.read()
                if not to_agent_input(history):
                    seed = [validated_copy(entry("input", item)) for item in self.initial_input]
                    self._journal.stage(*seed)
                    await self._journal.flush(discard_on_failure=True)
        self.state.load(current_state(reversed(history)))
        await self._journal.flush(discard_on_failure=True)

    async def _reset(self) -> None:
        await self.init()
        await self.finish_writes()
        self._resetting = True
        try:
            await self.storage.clear()
        finally:
            self._resetting = False
        event = events.AgentReset("agent.reset")
        self._journal.stage(entry("event", events.saved_form(event)))
        await self._load()
        self.emit(events.CHANNEL, event)

    def _report(self, turn: RunningTurn, ending: asyncio.Task[events.TurnEnd]) -> None:
        """Log a failed `send` turn, which nobody awaits, and keep any write error for `wait`."""
        if self._unreported_error is None:
            self._unreported_error = turn.write_error
        if not ending.cancelled():
            log_failure(ending.result())


def log_failure(end: events.AgentEvent) -> None:
    if isinstance(end, events.TurnFailed):
        logger.error("A turn failed: %s", end.error)
