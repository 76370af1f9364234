"""The entry that hides earlier ones from every model, while history keeps them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from apeira.core.entries import AgentEntry, entry

HIDE = "apeira/hide"

_TYPES = (HIDE, "openai-agents/hide")  # Release 0.2 wrote the second.


def hide_entry(
    operation: str,
    hidden: Iterable[AgentEntry],
    before: Mapping[str, Sequence[AgentEntry]] | None = None,
    shown: Iterable[AgentEntry] = (),
) -> AgentEntry:
    """Build an entry that hides the `hidden` entries from models, while the history keeps them.

    It lists them by origin, so it never hides what a pull inserts. `before` maps an entry's origin
    to later entries, such as replacements, to move in front of it. `shown` are hidden entries to
    show again.
    """
    data: dict[str, Any] = {"operation": operation, "ids": [each.origin for each in hidden]}
    if before:
        data["before"] = {id: [each.origin for each in moved] for id, moved in before.items()}
    shown_ids = [each.origin for each in shown]
    if shown_ids:
        data["shown"] = shown_ids
    return entry(HIDE, data)


def is_hiding(type: str) -> bool:
    """Whether entries of this type hide others, as those of `hide_entry` do."""
    return type in _TYPES


def without_hidden(entries: Sequence[AgentEntry]) -> list[AgentEntry]:
    """Apply the entries that `hide_entry` builds: leave out what they hide, and reorder."""
    result = list(entries)
    hidden: set[str] = set()
    for data in [each.data for each in entries if each.type in _TYPES]:
        hidden.update(data["ids"])
        hidden.difference_update(data.get("shown", ()))
        if moves := data.get("before"):
            result = _moved(result, moves)
    return [each for each in result if each.origin not in hidden] if hidden else result


def _moved(entries: list[AgentEntry], moves: Mapping[str, list[str]]) -> list[AgentEntry]:
    """Reorder entries. `moves` maps an anchor's origin to the origins that go just before it."""
    by_origin = {each.origin: each for each in entries}
    moving = {id for anchor, ids in moves.items() if anchor in by_origin for id in ids}
    result: list[AgentEntry] = []
    for each in entries:
        origin = each.origin
        if origin in moving:
            continue
        if origin in moves:
            result += (by_origin[id] for id in moves[origin] if id in by_origin)
        result.append(each)
    return result
