"""What steps, runners and turns produce."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apeira.core.inputs import AgentInput, Item, kind_of, text_of


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. Cached tokens are part of the input, reasoning tokens part of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """The input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


@dataclass(frozen=True, slots=True)
class Step:
    """One model request: its reply, then the results of the tools that it called."""

    number: int
    output: Sequence[AgentInput]
    usage: Usage | None
    stop_reason: str


@dataclass(frozen=True, slots=True)
class RunnerResult:
    """What a runner returns: the items that it produced, their tokens, and why it stopped."""

    output: Sequence[AgentInput]
    usage: Usage | None = None
    stop_reason: str = "stop"


@dataclass(frozen=True, slots=True)
class TurnResult:
    """A turn's output. `usage` is the sum over its requests, `last_usage` that of the last one.

    `value` is the validated reply, if the turn was run with an `output_type`.
    `warnings` are the messages of its `turn.warning` events.
    """

    output: Sequence[AgentInput]
    usage: Usage
    last_usage: Usage
    stop_reason: str
    value: Any = None
    warnings: Sequence[str] = ()

    @property
    def text(self) -> str:
        """The text of the last assistant message."""
        return last_assistant_text(self.output)


def last_assistant_text(items: Sequence[Item]) -> str:
    for item in reversed(items):
        if kind_of(item) == "assistant":
            return text_of(item.get("content"))
    return ""
