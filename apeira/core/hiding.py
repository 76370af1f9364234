"""The entry that hides earlier ones from every model, while history keeps them."""

from collections.abc import Iterable, Sequence

from apeira.core.entries import AgentEntry, entry

HIDE = "apeira/hide"

_TYPES = (HIDE, "openai-agents/hide")  # The second is release 0.2's.


def hide_entry(operation: str, hidden: Iterable[AgentEntry]) -> AgentEntry:
    """Build an entry that hides others by id, so that it never hides what a pull inserts."""
    return entry(HIDE, {"operation": operation, "ids": [each.origin for each in hidden]})


def without_hidden(entries: Sequence[AgentEntry]) -> list[AgentEntry]:
    hidden = {id for each in entries if each.type in _TYPES for id in each.data["ids"]}
    return [each for each in entries if each.origin not in hidden] if hidden else list(entries)
