"""The entry that hides earlier ones from every model, while history keeps them."""

from collections.abc import Iterable, Mapping, Sequence

from apeira.core.entries import AgentEntry, entry

HIDE = "apeira/hide"

_TYPES = (HIDE, "openai-agents/hide")  # The second is release 0.2's.


def hide_entry(
    operation: str,
    hidden: Iterable[AgentEntry],
    before: Mapping[str, Sequence[AgentEntry]] | None = None,
    shown: Iterable[AgentEntry] = (),
) -> AgentEntry:
    """Build an entry that hides others by id, so that it never hides what a pull inserts.

    `before` moves later entries, such as the replacements, in front of those with these origins.
    `shown` are hidden entries that come back.
    """
    data = {"operation": operation, "ids": [each.origin for each in hidden]}
    moves = {id: [each.origin for each in moved] for id, moved in (before or {}).items()}
    more = {"before": moves, "shown": [each.origin for each in shown]}
    return entry(HIDE, data | {key: value for key, value in more.items() if value})


def is_hiding(type: str) -> bool:
    return type in _TYPES


def without_hidden(entries: Sequence[AgentEntry]) -> list[AgentEntry]:
    result, hidden = list(entries), set[str]()
    for data in [each.data for each in entries if each.type in _TYPES]:
        hidden.update(data["ids"])
        hidden.difference_update(data.get("shown", ()))
        if moves := data.get("before"):
            result = _moved(result, moves)
    return [each for each in result if each.origin not in hidden] if hidden else result


def _moved(entries: list[AgentEntry], moves: Mapping[str, list[str]]) -> list[AgentEntry]:
    by_origin = {each.origin: each for each in entries}
    moving = {id for anchor, ids in moves.items() if anchor in by_origin for id in ids}
    return [
        each
        for anchor in entries
        if anchor.origin not in moving
        for each in (*filter(None, map(by_origin.get, moves.get(anchor.origin, ()))), anchor)
    ]
