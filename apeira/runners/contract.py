"""The interface between an agent and its runner."""

from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from apeira.core.entries import AgentEntry
from apeira.core.events import AgentEvent
from apeira.core.inputs import AgentFunctionCallOutputInput, AgentInput, Item
from apeira.core.results import RunnerResult, Step, Usage
from apeira.core.tools import Tool, ToolCall


@dataclass(frozen=True, slots=True)
class StepRequest:
    """One model request. `options` override the runner's own.

    `own_call_ids` are those of the input's calls that this model made, and `failed_results` the
    results that are errors. `is_paused` says that the server has asked to go on with its reply.
    """

    number: int
    input: Sequence[AgentInput]
    instructions: str
    tools: Sequence[Tool]
    options: Mapping[str, Any] = field(default_factory=dict)
    output_schema: Mapping[str, Any] | None = None
    has_missed_schema: bool = False
    own_call_ids: Container[str] = ()
    failed_results: Container[Item] = ()
    is_paused: bool = False


class TurnControl(Protocol):
    """A runner's handle on its turn, to emit events, store output and run tools and hooks."""

    @property
    def has_queued_input(self) -> bool:
        """Whether input is waiting. If so, the runner is called again after it returns."""

    def emit(self, event: AgentEvent) -> None: ...

    def add(
        self, item: AgentInput, meta: Mapping[str, Any] | None = None, entry_id: str | None = None
    ) -> None:
        """Add output to the history. It is written before the next tool runs or the turn ends."""

    async def prepare_step(self, request: StepRequest) -> StepRequest: ...

    def note_model(self, name: str) -> None:
        """Record which model is being asked, so that it is known even if the request fails."""

    async def send(
        self,
        request: StepRequest,
        provider: str,
        model: str,
        ask: Callable[[StepRequest], Awaitable[None]],
    ) -> None:
        """Pass `ask` the request as this model can read it, and less of it if that is refused."""

    def add_usage(self, usage: Usage) -> None:
        """Count the tokens of a request that gave no item to carry them."""

    async def call_tools(
        self, calls: Sequence[ToolCall], tools: Sequence[Tool]
    ) -> list[AgentFunctionCallOutputInput]:
        """Run calls already passed to `add` concurrently, storing each result as it arrives.

        If one waits for approval, this raises to end the turn. Let that pass.
        """

    async def finish_step(self, step: Step) -> None: ...


@dataclass(frozen=True, slots=True)
class RunnerContext:
    """A runner's argument. `input` is ready to send, and was built from `entries`."""

    input: Sequence[AgentInput]
    instructions: str
    tools: Sequence[Tool]
    turn_id: str
    entries: Sequence[AgentEntry]
    turn: TurnControl
    output_schema: Mapping[str, Any] | None = None
    has_missed_schema: bool = False  # An earlier reply of this turn did not fit it.


Runner = Callable[[RunnerContext], Awaitable[RunnerResult]]
