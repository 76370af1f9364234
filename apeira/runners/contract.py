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
    """One request to a model, as a `prepare_step` hook sees it.

    `options` override the runner's own. `own_call_ids` are the ids of the input's calls that this
    model made, and `failed_results` the results that are errors. `has_missed_schema` says that an
    earlier reply of this turn did not fit `output_schema`, and `is_paused` that the server has
    asked to continue its last reply.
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

    def emit(self, event: AgentEvent) -> None:
        """Deliver an event to the agent's listeners."""

    def add(
        self, item: AgentInput, meta: Mapping[str, Any] | None = None, entry_id: str | None = None
    ) -> None:
        """Add output to the history. It is written before the next tool runs or the turn ends."""

    async def prepare_step(self, request: StepRequest) -> StepRequest:
        """Pass a request through the plugins' `prepare_step` hooks."""

    def note_model(self, name: str) -> None:
        """Record which model is being asked, so that it is known even if the request fails."""

    async def send(
        self,
        request: StepRequest,
        provider: str,
        model: str,
        ask: Callable[[StepRequest], Awaitable[None]],
    ) -> None:
        """Call `ask` with the request, repaired and without what only other models can read.

        If the server refuses it, try again without earlier attachments or provider-specific items.
        """

    def add_usage(self, usage: Usage) -> None:
        """Count the tokens of a request that gave no item to carry them."""

    async def call_tools(
        self, calls: Sequence[ToolCall], tools: Sequence[Tool]
    ) -> list[AgentFunctionCallOutputInput]:
        """Run calls already passed to `add` concurrently, storing each result as it arrives.

        If one needs approval, this raises to end the turn. Do not catch that exception.
        """

    async def finish_step(self, step: Step) -> None:
        """Emit `step.done`, and call the plugins' `on_step_finish` hooks."""


@dataclass(frozen=True, slots=True)
class RunnerContext:
    """What a runner is called with. `input` is ready to send, and was built from `entries`."""

    input: Sequence[AgentInput]
    instructions: str
    tools: Sequence[Tool]
    turn_id: str
    entries: Sequence[AgentEntry]
    turn: TurnControl
    output_schema: Mapping[str, Any] | None = None
    has_missed_schema: bool = False  # An earlier reply of this turn did not fit it.


Runner = Callable[[RunnerContext], Awaitable[RunnerResult]]
