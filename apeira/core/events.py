"""The events that listeners receive. Comparing `event.type` narrows an `AgentEvent`."""

from dataclasses import asdict, dataclass, field
from typing import Any, Final, Literal

from apeira.core.entries import AgentState
from apeira.core.inputs import AgentInput, ContentPart
from apeira.core.results import Step, TurnResult

USAGE_EVENT = "usage"  # Stored, for the tokens of an agent that ran inside a turn.
CHANNEL: Final = "apeira"
BranchChannel = Literal[
    "session.checkout",
    "session.fork",
    "session.rebase",
    "session.merge",
    "session.delete",
    "session.rename",
    "session.update",
]


@dataclass(frozen=True, slots=True)
class _EntryEvent:
    """An event about one entry. `entry_id` is the id that the entry has, or will be stored with."""

    entry_id: str | None = field(default=None, kw_only=True, compare=False)


@dataclass(frozen=True, slots=True)
class Signal(_EntryEvent):
    """An event with no data besides its type and turn. The entry of `turn.start` is the prompt."""

    type: Literal[
        "turn.queued",
        "turn.start",
        "turn.input_drained",
        "turn.aborted",
        "step.start",
        "text.start",
        "reasoning.start",
    ]
    turn_id: str


@dataclass(frozen=True, slots=True)
class InputQueued:
    type: Literal["turn.input_queued"]
    turn_id: str
    input: AgentInput


@dataclass(frozen=True, slots=True)
class TurnDone:
    type: Literal["turn.done"]
    turn_id: str
    result: TurnResult


@dataclass(frozen=True, slots=True)
class TurnFailed:
    type: Literal["turn.failed"]
    turn_id: str
    error: Exception


@dataclass(frozen=True, slots=True)
class TurnWarning:
    """The turn goes on, but not as the caller may expect."""

    type: Literal["turn.warning"]
    turn_id: str
    message: str


@dataclass(frozen=True, slots=True)
class AgentReset:
    type: Literal["agent.reset"]
    turn_id: None = None


@dataclass(frozen=True, slots=True)
class StepDone:
    type: Literal["step.done"]
    turn_id: str
    step: Step


@dataclass(frozen=True, slots=True)
class TextDelta(_EntryEvent):
    type: Literal["text.delta", "reasoning.delta"]
    turn_id: str
    delta: str


@dataclass(frozen=True, slots=True)
class TextDone(_EntryEvent):
    type: Literal["text.done", "reasoning.done"]
    turn_id: str
    text: str


@dataclass(frozen=True, slots=True)
class ToolCallStart(_EntryEvent):
    type: Literal["tool-call.start"]
    turn_id: str
    call_id: str
    name: str


@dataclass(frozen=True, slots=True)
class ToolCallDelta(_EntryEvent):
    type: Literal["tool-call.delta"]
    turn_id: str
    call_id: str
    delta: str


@dataclass(frozen=True, slots=True)
class ToolCallDone(_EntryEvent):
    type: Literal["tool-call.done"]
    turn_id: str
    call_id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class ToolResultDone(_EntryEvent):
    type: Literal["tool-result.done"]
    turn_id: str
    call_id: str
    name: str
    output: str | list[ContentPart]
    is_error: bool


AgentEvent = (
    Signal
    | InputQueued
    | TurnDone
    | TurnFailed
    | TurnWarning
    | AgentReset
    | StepDone
    | TextDelta
    | TextDone
    | ToolCallStart
    | ToolCallDelta
    | ToolCallDone
    | ToolResultDone
)

TurnEnd = TurnDone | TurnFailed | Signal
"""`turn.done`, `turn.failed` or `turn.aborted`."""


@dataclass(frozen=True, slots=True)
class BranchEvent:
    """The event for a branch operation, which says where the session now is.

    `type` is also the name of its channel. `ref` is `None` when the head is detached.
    """

    type: str
    ref: str | None
    target_id: str | None
    state: AgentState


def saved_form(event: AgentEvent) -> dict[str, Any]:
    """Return the data to store for an event. Keys are camelCase, as the TypeScript Apeira reads."""
    data: dict[str, Any] = {"type": event.type}
    if event.turn_id is not None:
        data["turnId"] = event.turn_id
    match event:
        case InputQueued(input=queued):
            data["input"] = queued
        case TurnDone(result=result):
            data |= {"stopReason": result.stop_reason, "usage": asdict(result.usage)}
        case TurnFailed(error=error):
            data["error"] = {"type": type(error).__name__, "message": str(error)[:10_000]}
    return data
