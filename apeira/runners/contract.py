"""What a runner is given."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from apeira.core.entries import AgentEntry
from apeira.core.events import AgentEvent
from apeira.core.inputs import AgentFunctionCallOutputInput, AgentInput
from apeira.core.results import RunnerResult, Step
from apeira.core.tools import Tool, ToolCall


@dataclass(frozen=True, slots=True)
class StepRequest:
    """One model request. `options` are laid over the runner's own."""

    number: int
    input: Sequence[AgentInput]
    instructions: str
    tools: Sequence[Tool]
    options: Mapping[str, Any] = field(default_factory=dict)


class TurnControl(Protocol):
    """What a runner needs to stream, to write ahead and to honour plugins."""

    @property
    def has_queued_input(self) -> bool:
        """Whether input is waiting. The runner is called again with it when it returns."""

    def emit(self, event: AgentEvent) -> None: ...

    def add(self, item: AgentInput, meta: Mapping[str, Any] | None = None) -> None:
        """Add output to the history. It is written before the next tool runs or the turn ends."""

    async def prepare_step(self, request: StepRequest) -> StepRequest: ...

    def note_model(self, name: str) -> None:
        """Say which model is being asked, for the record of a turn that gets no answer."""

    async def call_tools(
        self, calls: Sequence[ToolCall], tools: Sequence[Tool]
    ) -> list[AgentFunctionCallOutputInput]:
        """Run added calls concurrently, writing each result as it arrives."""

    async def finish_step(self, step: Step) -> None: ...


@dataclass(frozen=True, slots=True)
class RunnerContext:
    """`input` is ready to send; `entries` are the entries that it came from."""

    input: Sequence[AgentInput]
    instructions: str
    tools: Sequence[Tool]
    turn_id: str
    entries: Sequence[AgentEntry]
    turn: TurnControl


Runner = Callable[[RunnerContext], Awaitable[RunnerResult]]
