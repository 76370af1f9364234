"""The agent: it owns the settings and runs turns one at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any, Self, TypeVar

from apeira import events
from apeira.agent.channel import Channels, Listener
from apeira.agent.journal import Journal
from apeira.agent.plugins import Plugin, Plugins
from apeira.agent.state import State
from apeira.agent.turn import Turn
from apeira.entries import AgentEntry, AgentState, entry, last_state
from apeira.errors import SessionError
from apeira.inputs import AgentInput
from apeira.records import checked
from apeira.runners.contract import Runner
from apeira.storage.memory import mem
from apeira.storage.protocols import AgentStorage, MovableStorage
from apeira.tools import Tool

logger = logging.getLogger("apeira")

T = TypeVar("T")
Instructions = str | Callable[[AgentState], str | Awaitable[str]]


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
    """An agent whose history is in `storage`, or in memory."""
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
    seed = tuple(checked(entry("input", item)).data for item in initial_input)
    return Agent(runner, instructions, storage, Plugins(plugins), tools, seed, initial_state or {})


class Agent:
    """Made by `create_agent`. Plain methods act at once; `wait` returns when all is written."""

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
        self.state = State(initial_state, self._save)
        self._journal = Journal(storage)
        self._channels = Channels()
        self._turns: list[Turn] = []
        self._jobs: set[asyncio.Task[Any]] = set()
        self._queue = asyncio.Lock()  # Fair, so jobs run in the order in which they were started.
        self._initialising = asyncio.Lock()
        self._loaded = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._unreported: Exception | None = None
        if isinstance(storage, MovableStorage):
            storage.attach(self)

    async def init(self) -> None:
        """Load the state, seed an empty history and start the plugins. The first turn does this."""
        self._loop = asyncio.get_running_loop()
        async with self._initialising:
            if not self._loaded:
                await self._load()
                self._loaded = True
            await self.plugins.start(self)

    def send(self, input: AgentInput) -> str:
        """Start a turn, or queue the input into the one under way. Returns the turn's id."""
        if turn := next((turn for turn in self._turns if turn.accepts_input), None):
            turn.queue(input)
            return turn.id
        turn, ending = self.start_turn(input)
        ending.add_done_callback(lambda _: self._report(turn, ending))
        return turn.id

    def abort(self) -> None:
        """End the current turn. What it said and did stays in the history."""
        if turn := self.current_turn:
            turn.abort()

    def interrupt(self) -> None:
        """Abort, and leave the model a note that the turn was cut short."""
        if turn := self.current_turn:
            turn.abort(with_note=True)

    async def wait(self) -> None:
        """Wait until no turn is left and everything is written. Raises if a write failed."""
        await self._channels.drain()
        while self._jobs:
            await asyncio.wait(self._jobs)
            await self._channels.drain()
        await self.settle()
        error, self._unreported = self._unreported, None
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
        await self.settle()

    def subscribe(self, channel: str, listener: Listener) -> Callable[[], None]:
        """Call `listener` with each event of the channel. Returns a function that ends this."""
        return self._channels.subscribe(channel, listener)

    def emit(self, channel: str, event: Any, save: bool = False) -> None:
        """Deliver an event. One that is saved must be JSON or a dataclass of JSON values."""
        if save:
            data = asdict(event) if is_dataclass(event) and not isinstance(event, type) else event
            self._save(checked(entry("event", data, meta={"channel": channel})))
        self._channels.emit(channel, event)

    async def __aenter__(self) -> Self:
        await self.init()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    # For `run` and for storages.

    def start_turn(self, input: AgentInput | None) -> tuple[Turn, asyncio.Task[events.TurnEnd]]:
        turn = Turn(self, self._journal, input)
        ending = self._enqueue(turn.execute)
        self._turns.append(turn)
        ending.add_done_callback(lambda _: self._turns.remove(turn))
        turn.emit(events.Signal("turn.queued", turn.id))
        return turn, ending

    @property
    def current_turn(self) -> Turn | None:
        return next((turn for turn in self._turns if not turn.ended), None)

    @property
    def busy(self) -> bool:
        return any(turn.needs_storage for turn in self._turns)

    async def settle(self) -> None:
        if self.state.awaits_load:
            await self.init()
        await self._journal.settle()

    def _enqueue(self, job: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        async def in_order() -> T:
            async with self._queue:
                return await job()

        task = asyncio.get_running_loop().create_task(in_order())
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return task

    def _save(self, saved: AgentEntry) -> None:
        self._journal.stage(saved)
        self._journal.write_soon(self._loop)

    async def _load(self) -> None:
        history = await self.storage.read()
        if not any(each.type == "input" for each in history):
            self._journal.stage(*(checked(entry("input", item)) for item in self.initial_input))
        self.state.load(last_state(history))
        await self._journal.flush_or_drop()

    async def _reset(self) -> None:
        await self.init()
        await self._journal.settle()
        await self.storage.clear()
        event = events.AgentReset("agent.reset")
        self._journal.stage(entry("event", events.saved_form(event)))
        await self._load()
        self.emit(events.CHANNEL, event)

    def _report(self, turn: Turn, ending: asyncio.Task[events.TurnEnd]) -> None:
        """Nobody awaits a turn that `send` started, so its failure must surface elsewhere."""
        self._unreported = self._unreported or turn.lost
        if not ending.cancelled():
            log_failure(ending.result())


def log_failure(end: events.AgentEvent) -> None:
    if isinstance(end, events.TurnFailed):
        logger.error("A turn failed: %s", end.error)
