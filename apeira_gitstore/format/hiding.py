"""The entry with which a `GitSession` takes items back, without losing the record of them."""

from collections.abc import Sequence

from apeira import AgentEntry, entry

_TYPE = "openai-agents/hide"


def hide_entry(operation: str, hidden: Sequence[AgentEntry]) -> AgentEntry:
    """By id, so that it hides nothing that a pull puts before it."""
    return entry(_TYPE, {"operation": operation, "ids": [each.id for each in hidden]})


def without_hidden(entries: Sequence[AgentEntry]) -> list[AgentEntry]:
    hidden = {id for each in entries if each.type == _TYPE for id in each.data["ids"]}
    return [each for each in entries if each.id not in hidden]
