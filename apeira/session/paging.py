"""Reading one page of a conversation, at a cost that follows its distance from the end."""

from collections.abc import Iterator
from itertools import islice

from apeira.core.entries import AgentEntry
from apeira.core.errors import SessionError
from apeira.core.records import Record


def page(latest_first: Iterator[Record], limit: int | None, before: str | None) -> list[AgentEntry]:
    """Return, oldest first, the `limit` entries that precede the entry `before`, or the end."""
    # Each step below consumes more of the one iterator.
    if before is not None and not any(each.id == before for each in latest_first):
        raise SessionError("not_found", f"There is no entry {before!r} on this branch.")
    records = list(islice(latest_first, limit))
    parent_id = next((each.id for each in latest_first if not each.is_event), None)
    entries = []
    for record in reversed(records):
        entries.append(record.to_entry(parent_id))
        if not record.is_event:
            parent_id = record.id
    return entries
