"""Recording in a turn the tokens of the agents that ran inside it, in a tool or a hook."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

from apeira.core.entries import AgentEntry, entry
from apeira.core.events import USAGE_EVENT
from apeira.core.results import Usage


class Spent(NamedTuple):
    """The tokens of one turn's own requests. `requests` has the meta of each, if they add up."""

    turn_id: str
    model: object
    usage: Usage
    requests: Sequence[Mapping[str, Any]]

    def entry_for(self, turn_id: str) -> AgentEntry:
        """Build the event for an enclosing turn. `of` keeps it from counting twice."""
        data: dict[str, Any] = {"type": USAGE_EVENT, "turnId": turn_id, "of": self.turn_id}
        data |= {"requests": self.requests} if self.requests else {}
        model = {"model": self.model} if self.model else {}
        return entry("event", data, meta={"usage": asdict(self.usage), **model})


class EnclosingTurn(Protocol):
    async def add_spent(self, spent: list[Spent], by: object) -> None: ...


enclosing_turn: ContextVar[EnclosingTurn | None] = ContextVar("enclosing_turn", default=None)
