"""One turn, from its input to its last event. Entries are stored before they are acted on."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple, Protocol, TypeVar

from apeira.agent.child_usage import TurnUsage, enclosing_turn
from apeira.agent.decisions import apply_decision, call_to_decide, reject_waiting_calls
from apeira.agent.history import Copies, HistoryReader
from apeira.agent.journal import Journal
from apeira.agent.plugins import Plugins, Turn, call
from apeira.agent.runner_call import RunnerCall
from apeira.agent.state import State
from apeira.agent.turn_metadata import TurnMetadata
from apeira.core import events
from apeira.core.approvals import (
    AwaitingApproval,
    Decision,
    pending_calls,
)
from apeira.core.entries import AgentEntry, AgentState, entry, to_agent_input
from apeira.core.errors import ApeiraError, OutputError, SessionError
from apeira.core.inputs import AgentInput, developer, user
from apeira.core.records import validated_copy
from apeira.core.requests import one_request
from apeira.core.results import RunnerResult, TurnResult, Usage, last_assistant_text
from apeira.core.state_updates import current_state
from apeira.core.tools import Tool, ToolCall
from apeira.core.typed_output import ATTEMPTS, OutputType
from apeira.runners.contract import Runner, RunnerContext
from apeira.storage.memory import NoStorage
from apeira.storage.protocols import AgentStorage, BuiltInStorage, MovableStorage, holding

T = TypeVar("T")
Instructions = str | Callable[[AgentState], str | Awaitable[str]]

INTERRUPTION_NOTE = (
    "The user interrupted the previous turn. "
    "Its reply may be unfinished, and its tool calls may have run only in part."
)


class TurnOptions(NamedTuple):
    """The keyword arguments of `run`. `author` and `entry_id` are for its prompt or decision."""

    output_type: OutputType | None = None
    author: str | None = None
    entry_id: str | None = None


class TurnHost(Protocol):
    """What a turn needs from its agent."""

    runner: Runner
    instructions: Instructions
    storage: AgentStorage
    plugins: Plugins
    tools: tuple[Tool, ...]
    initial_input: tuple[AgentInput, ...]
    state: State
    history: HistoryReader

    async def init(self) -> None: ...

    async def finish_writes(self) -> None: ...

    def emit(self, channel: str, event: Any) -> None: ...


class RunningTurn:
    """Runs one turn. Hooks see only its `for_plugins` attribute."""

    def __init__(
        self,
        host: TurnHost,
        journal: Journal,
        for_plugins: Turn,
        input: AgentInput | Decision | None,
        options: TurnOptions,
    ) -> None:
        self.id = for_plugins.id
        self.for_plugins = for_plugins
        self.accepts_input = True
        self.aborted = False
        self.ended = False
        self.write_error: Exception | None = None
        self.metadata = TurnMetadata(())
        self.author_meta = {"author": options.author} if options.author else {}
        self._host = host
        self._journal = journal
        self._output_type = options.output_type
        self._history: list[AgentEntry] | None = None  # `None` until the turn has read it.
        self._queued_event = _event_entry(events.Signal("turn.queued", self.id))

        self._decision: Decision | None = None
        self._has_input = False
        self._prompt_id: str | None = None  # Only if the caller has chosen it.
        self._opening_entries: list[AgentEntry] = []  # Stored when the turn begins.
        if isinstance(input, Decision):
            self._decision = input
        elif input is not None:
            self._has_input = True
            self._prompt_id = options.entry_id
            self._opening_entries = [self.input_entry(input, self.author_meta, options.entry_id)]

        self._invalid_replies = 0  # How many did not fit the output type.
        self._usages: list[TurnUsage] = []  # Of this turn and those inside it.
        self._queued: list[AgentEntry] = []  # Input that was sent during the turn.
        self._notes: list[AgentEntry] = []  # For the model, stored when the turn ends.
        self._dropped = False
        self._released = asyncio.Event()  # Set after the turn's last write.
        self._work: asyncio.Task[Any] | None = None  # What `abort` cancels.

    async def execute(self) -> events.TurnEnd:
        """Run the turn and return its last event. A failure is returned, not raised."""
        end: events.TurnEnd = events.Signal("turn.aborted", self.id)
        outer = enclosing_turn.get()
        enclosing_turn.set(self)
        try:
            if not self._dropped:
                with one_request():
                    await self._host.init()
                    await self._notify("before_turn")
                    async with holding(self._host.storage, lambda: self.aborted):
                        end = await self._run()
        except Exception as error:
            self.write_error = error  # The history has no record of it, so `Agent.wait` raises it.
            end = events.TurnFailed("turn.failed", self.id, error)
        finally:
            self.accepts_input = False
            self._released.set()
        if isinstance(self._host.storage, MovableStorage):
            await self._host.storage.apply_deferred_pull()
        if not self._dropped:
            self.aborted = False  # Run the hook even after an abort; a new abort cancels it.
            await self._notify("on_turn_finish", end)
        self.ended = True
        if outer and self._usages:
            await outer.add_child_usage(self._usages, self._host)
        self.emit(end)
        return end

    async def add_child_usage(self, usages: list[TurnUsage], agent: object) -> None:
        """Record the tokens of another agent that has run inside this turn."""
        if agent is self._host or self._history is None or self.ended:
            return
        self._usages += usages
        self.stage(*(each.entry_for(self.id) for each in usages))
        with suppress(SessionError):  # The turn's next write tries again, and reports it.
            await self.flush()

    def queue(self, input: AgentInput) -> None:
        """Hold input for the runner's next call. Store it as an event too, to survive a kill."""
        event = events.InputQueued("turn.input_queued", self.id, input)
        queued = self.input_entry(input)
        announcement = _event_entry(event, inputId=queued.id)
        self._queued.append(queued)
        if self._history is None:
            self._opening_entries.append(announcement)
        else:
            self.stage(announcement)
            self._journal.write_soon()
        self.emit(event)

    def abort(self, *, with_note: bool = False) -> None:
        if self.aborted:  # Cancelling again would cut short a tool's own clean-up.
            return
        if with_note and self.accepts_input:
            self._notes.append(self.input_entry(developer(INTERRUPTION_NOTE)))
        self.aborted = True
        self.accepts_input = False
        if self._work:
            self._work.cancel()

    def drop(self) -> None:
        """Abort, and discard the input that is not yet in the history."""
        self._dropped = self._history is None
        self._queued.clear()
        self.abort()

    @property
    def needs_storage(self) -> bool:
        """Whether the turn may still write to the storage."""
        return not self._released.is_set()

    async def wait_for_last_write(self) -> None:
        await self._released.wait()

    @property
    def history(self) -> Sequence[AgentEntry]:
        """The stored entries, then those that this turn has staged."""
        return self._history or ()

    @property
    def has_queued_input(self) -> bool:
        return bool(self._queued)

    def emit(self, event: events.AgentEvent) -> None:
        self._host.emit(events.CHANNEL, event)

    @property
    def conversation(self) -> str | None:
        storage = self._host.storage
        return storage.conversation if isinstance(storage, BuiltInStorage) else None

    def input_entry(
        self, item: AgentInput, meta: Mapping[str, Any] | None = None, id: str | None = None
    ) -> AgentEntry:
        made = entry("input", item, meta={"turn": self.id, **(meta or {})})
        return validated_copy(replace(made, id=id) if id else made)

    def stage(self, *entries: AgentEntry) -> None:
        """Add entries to this turn's view of the history, and queue them for the next `flush`."""
        self._journal.stage(*entries)
        if self._history is not None:
            self._history += map(validated_copy, entries)

    def stage_entry(self, type: str, data: Any, **meta: str) -> AgentEntry:
        staged = validated_copy(entry(type, data, meta={"turn": self.id, **meta}))
        self.stage(staged)
        return staged

    async def flush(self, *, discard_on_failure: bool = False) -> None:
        await self._journal.flush(discard_on_failure=discard_on_failure)

    async def call_hooks(self, name: str, *args: object) -> None:
        """Call each plugin's hook, and let it fail the turn."""
        await self._host.plugins.collect(name, self.for_plugins, *args)

    async def _run(self) -> events.TurnEnd:
        end: events.TurnEnd
        await self._read_history()
        if self._prompt_id:
            self._skip_a_stored_prompt(self._prompt_id)
        decided = await call_to_decide(self, self._decision) if self._decision else None
        try:
            await self._begin()
            result = await self._abortable(self._run_until_done(decided))
            end = events.TurnDone("turn.done", self.id, result)
        except asyncio.CancelledError:
            end = events.Signal("turn.aborted", self.id)
        except Exception as error:
            end = events.TurnFailed("turn.failed", self.id, error)
        self.accepts_input = False
        await self._store_end(end)
        if isinstance(end, events.TurnDone):
            await self._notify("on_finish", end.result)
        return end

    async def _store_end(self, end: events.TurnEnd) -> None:
        """Write whatever is left, and the turn's last event with its metadata."""
        self.stage(*self._notes)
        self._drain_queue()
        usage = end.result.usage if isinstance(end, events.TurnDone) else self.metadata.usage
        if usage.total_tokens:
            # A runner of the user's own may report a total that its requests do not add up to.
            requests = self.metadata.requests if usage == self.metadata.usage else ()
            self._usages.append(TurnUsage(self.id, self.metadata.model, usage, requests))
        data = self.metadata.summary() | events.saved_form(end)
        self.stage(validated_copy(entry("event", data, meta=self.metadata.unstored_setup())))
        await self._journal.flush(discard_on_failure=True)

    async def _read_history(self) -> None:
        """Load the history and state, and recover input that a killed process left queued."""
        state = self._host.state
        revision = state.revision
        await self._host.finish_writes()
        history = await self._host.history.read()
        if isinstance(self._host.storage, NoStorage):  # It did not keep the initial input.
            history = [self.input_entry(item) for item in self._host.initial_input]
        # Another agent or process may have changed the state since this one did.
        if state.revision == revision:
            stored = current_state(reversed(history))
            if stored is not None:
                state.follow(stored)
        self._history = history
        self.metadata = TurnMetadata(history)
        for event in reversed(list(_orphaned_inputs(history))):
            await self._recover_input(event)

    async def _recover_input(self, event: dict[str, Any]) -> None:
        """Stage the input of a `turn.input_queued` event, under its original turn and id."""
        storage = self._host.storage
        if isinstance(storage, MovableStorage) and await storage.knows(event["inputId"]):
            return  # It did reach the history, and the user has since rewound the branch.
        drained = _event_entry(events.Signal("turn.input_drained", event["turnId"]))
        queued = self.input_entry(event["input"], {"turn": event["turnId"]})
        self.stage(drained, replace(queued, id=event["inputId"]))

    def _skip_a_stored_prompt(self, id: str) -> None:
        """Resume from the prompt if a repeated request has stored it already.

        Raise `exists` if its turn has finished, or if another prompt has followed it.
        """
        later = list(takewhile(lambda each: each.id != id, reversed(self.history)))
        if len(later) == len(self.history):  # It is not stored.
            return
        for each in later:
            match each.type, each.data:
                case ("event", {"type": "turn.done"}) | ("input", {"role": "user"}):
                    raise SessionError("exists", f"The prompt {id!r} has had its turn already.")
        del self._opening_entries[0]
        self._has_input = False

    async def _begin(self) -> None:
        prompt_id = self._opening_entries[0].id if self._has_input else self._prompt_id
        start = events.Signal("turn.start", self.id, entry_id=prompt_id)
        self.stage(self._queued_event, _event_entry(start))
        if self._has_input:
            reject_waiting_calls(self)
        self.stage(*self._opening_entries)
        await self.flush()
        self.emit(start)

    async def _run_until_done(self, decided: ToolCall | None) -> TurnResult:
        """Call the runner, and again for as long as input is queued or its reply is not valid."""
        output: list[AgentInput] = []
        if self._decision and decided:
            output = await apply_decision(self, self._host.history, self._decision, decided)
        usage = Usage()
        last_usage = Usage()
        value = None
        while True:
            self._drain_queue()
            await self.flush()
            if self.aborted:  # An approved call finishes despite an abort, so check afterwards.
                raise asyncio.CancelledError
            if pending_calls(self.history):
                stop_reason = "approval"
            else:
                runner_call, result = await self._call_runner()
                output = output + runner_call.output
                usage += result.usage or Usage()
                last_usage = runner_call.last_usage or result.usage or Usage()
                stop_reason = result.stop_reason
            if self._queued:
                continue
            if self._output_type and stop_reason != "approval":
                try:
                    value = self._output_type.parse(last_assistant_text(runner_call.output))
                except OutputError as error:
                    self._invalid_replies += 1
                    if self._invalid_replies == ATTEMPTS:
                        raise
                    correction = user(f"{error}\nAnswer again.")
                    self.stage(self.input_entry(correction, {"injected": True}))
                    continue
            self.accepts_input = False
            warnings = tuple(self.for_plugins.warnings)
            return TurnResult(output, usage, last_usage, stop_reason, value, warnings)

    async def _call_runner(self) -> tuple[RunnerCall, RunnerResult]:
        entries = await self._host.plugins.visible_entries(self.for_plugins, self.history)
        runner_call = self.control(entries)
        try:
            result = await call(self._host.runner, await self._context(runner_call, entries))
        except AwaitingApproval:
            result = RunnerResult([], runner_call.usage, "approval")
        if not isinstance(result, RunnerResult):
            raise TypeError(
                f"The runner returned a {type(result).__name__}, not a RunnerResult. "
                "Pass a runner such as responses(model=...)."
            )
        runner_call.add_missing(result.output)
        if self.aborted:  # The runner swallowed its cancellation.
            raise asyncio.CancelledError
        return runner_call, result

    def control(self, entries: Sequence[AgentEntry] = ()) -> RunnerCall:
        """Make the object through which one call of the runner adds output and runs tools."""
        return RunnerCall(self, self._host.plugins, self._host.history.model_input, entries)

    async def tools(self) -> list[Tool]:
        """List the agent's tools, then those of its plugins."""
        tools = list(self._host.tools)
        for extra in await self._host.plugins.collect("extend_tools", self.for_plugins):
            tools += extra
        uses = Counter(tool.name for tool in tools)
        repeated = [name for name, number in uses.items() if number > 1]
        if repeated:
            names = ", ".join(repeated)
            raise ApeiraError(f"Two tools have the same name ({names}). Rename one of them.")
        return tools

    async def _context(
        self, runner_call: RunnerCall, entries: Sequence[AgentEntry]
    ) -> RunnerContext:
        agent = self._host
        instructions = await self._instructions()
        tools = await self.tools()
        self.metadata.note_setup(instructions, tools)
        is_built_in = isinstance(agent.storage, BuiltInStorage)
        may_change = agent.plugins.may_change_entries or not is_built_in
        return RunnerContext(
            input=agent.history.model_input.build(to_agent_input(entries), may_change=may_change),
            instructions=instructions,
            tools=tools,
            turn_id=self.id,
            entries=Copies(entries),
            turn=runner_call,
            output_schema=self._output_type.schema if self._output_type else None,
            has_missed_schema=self._invalid_replies > 0,
        )

    async def _instructions(self) -> str:
        """Join the instructions of the agent, its plugins and the output type."""
        own = self._host.instructions
        texts = [await call(own, self._host.state.get()) if callable(own) else own]
        texts += await self._host.plugins.collect("extend_instructions", self.for_plugins)
        if self._output_type:
            texts.append(self._output_type.instructions)
        return "\n\n".join(filter(None, texts))

    def _drain_queue(self) -> None:
        """Move queued input into the history."""
        if self._queued:
            drained = events.Signal("turn.input_drained", self.id)
            reject_waiting_calls(self)
            self.stage(_event_entry(drained), *self._queued)
            self._queued.clear()
            self.emit(drained)

    async def _abortable(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` as a task that `abort` can cancel. History writes are never cancelled."""
        self._work = task = asyncio.create_task(work)
        if self.aborted:
            task.cancel()
        return await task

    async def _notify(self, hook: str, *outcome: object) -> None:
        if self._host.plugins.hooks(hook):
            with suppress(asyncio.CancelledError):
                await self._abortable(self._host.plugins.notify(hook, self.for_plugins, *outcome))


def _event_entry(event: events.AgentEvent, **extra: str) -> AgentEntry:
    return validated_copy(entry("event", events.saved_form(event) | extra))


def _orphaned_inputs(history: Sequence[AgentEntry]) -> Iterator[dict[str, Any]]:
    """Yield the `turn.input_queued` events that a killed process left undrained, newest first."""
    for each in reversed(history):
        if each.type != "event":
            continue
        match each.data:
            case {"type": "turn.input_queued", "turnId": str(), "inputId": str(), "input": dict()}:
                yield each.data
            case {"type": str(name)} if name.startswith("turn."):
                return
