"""Record in a turn the tokens of the agents that its tools and hooks have run."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

from apeira.core.entries import AgentEntry, entry
from apeira.core.events import USAGE_EVENT
from apeira.core.results import Usage


class TurnUsage(NamedTuple):
    """The tokens of one turn's own requests.

    `requests` has each request's model, usage and billing fields. It is empty if they do not add up
    to `usage`, as with a custom runner that reports only a total.
    """

    turn_id: str
    model: object
    usage: Usage
    requests: Sequence[Mapping[str, Any]]

    def entry_for(self, turn_id: str) -> AgentEntry:
        """Build the event for an enclosing turn. Its `of` lets totals count these tokens once."""
        data: dict[str, Any] = {"type": USAGE_EVENT, "turnId": turn_id, "of": self.turn_id}
        if self.requests:
            data["requests"] = self.requests
        meta: dict[str, Any] = {"usage": asdict(self.usage)}
        if self.model:
            meta["model"] = self.model
        return entry("event", data, meta=meta)


class EnclosingTurn(Protocol):
    """The turn whose tool or hook is running another agent."""

    async def add_child_usage(self, usages: list[TurnUsage], agent: object) -> None: ...


enclosing_turn: ContextVar[EnclosingTurn | None] = ContextVar("enclosing_turn", default=None)
