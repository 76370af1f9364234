"""Changes to some keys of the state, applied to whatever state is stored when they are written."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from apeira.core.entries import AgentEntry, AgentState
from apeira.core.records import Record

StateUpdates = Mapping[str, AgentState]
"""The keys that each state entry changes, by its id."""


@dataclass(frozen=True, slots=True)
class StateUpdate(AgentEntry):
    """A state entry that means only its `changes`. `data` is the state as its agent saw it."""

    changes: AgentState = field(default_factory=dict)


def updates_in(entries: Iterable[AgentEntry]) -> StateUpdates:
    return {each.id: each.changes for each in entries if isinstance(each, StateUpdate)}


def with_updates_applied(
    records: Sequence[Record], updates: StateUpdates, state: Record | None, stored: Container[str]
) -> list[Record]:
    """Fill in each update from the state before it. Drop those whose ids are `stored` already."""
    applied = []
    for record in records:
        if record.type == "state" and record.id not in stored:
            if state and record.id in updates:
                record = Record.of(
                    replace(record.to_entry(), data=state.value | updates[record.id])
                )
            state = record
        if not (record.id in updates and record.id in stored):
            applied.append(record)
    return applied
