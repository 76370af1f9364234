"""Entries: the units that a storage holds."""

import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from apeira.core.inputs import AgentInput

AgentState = dict[str, Any]


@dataclass(frozen=True, slots=True)
class AgentEntry:
    """One unit of a history, such as a message, a state or an event.

    `type` says what `data` holds. `timestamp` is in milliseconds, and 0 when unknown.
    """

    id: str
    type: str
    data: Any
    timestamp: int
    parent_id: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)

    @property
    def origin(self) -> str:
        """The id of the entry that this one was copied from, else its own."""
        return str(self.meta.get("origin", self.id))


def entry(type: str, data: Any, *, meta: dict[str, Any] | None = None) -> AgentEntry:
    """Create an entry with a random id and the current time."""
    return AgentEntry(str(uuid.uuid4()), type, data, time.time_ns() // 1_000_000, meta=meta or {})


def to_agent_input(entries: Iterable[AgentEntry]) -> list[AgentInput]:
    """Return the data of the `input` entries, in order."""
    return [each.data for each in entries if each.type == "input"]
