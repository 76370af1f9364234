"""The entry with which a `GitSession` hides earlier items, while history keeps them."""

from collections.abc import Sequence

from apeira import AgentEntry, entry

_TYPE = "openai-agents/hide"


def hide_entry(operation: str, hidden: Sequence[AgentEntry]) -> AgentEntry:
    """Build an entry that hides others by id, so that it never hides what a pull inserts."""
    return entry(_TYPE, {"operation": operation, "ids": [each.id for each in hidden]})


def without_hidden(entries: Sequence[AgentEntry]) -> list[AgentEntry]:
    hidden = {id for each in entries if each.type == _TYPE for id in each.data["ids"]}
    return [each for each in entries if each.id not in hidden]
