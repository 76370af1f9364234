"""What a running tool can ask about its call."""

from contextvars import ContextVar
from dataclasses import dataclass

from apeira.core.errors import ApeiraError


@dataclass(frozen=True, slots=True)
class ToolContext:
    """What a running tool can know about its call. Returned by `tool_context`.

    `key` is an idempotency key: unique to the call, and the same on every attempt, whereas a
    model's `call_id` need not be unique. `conversation` is `None` unless the store names it.
    """

    call_id: str
    conversation: str | None
    key: str
    turn_id: str


running_call: ContextVar[ToolContext] = ContextVar("apeira_tool_context")


def tool_context() -> ToolContext:
    """Return the context of the tool call that is running."""
    try:
        return running_call.get()
    except LookupError:
        raise ApeiraError("tool_context() works only inside a tool that an agent runs.") from None
