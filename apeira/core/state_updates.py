"""The state that a history's `state` entries add up to.

Each entry holds the whole state as its writer saw it. One whose `meta` lists `keys` means only
those keys, so it stays right when a sync or a rebase puts other entries before it.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

import orjson

from apeira.core.entries import AgentEntry, AgentState, entry
from apeira.core.records import Record

_KEYS = "keys"


def state_update(state: AgentState, keys: Iterable[str]) -> AgentEntry:
    """Create an entry that changes these keys. Where no state precedes it, all of it counts."""
    return entry("state", state, meta={_KEYS: list(keys)})


def is_update(each: AgentEntry | Record) -> bool:
    """Whether an entry changes only some keys of the state."""
    return each.type == "state" and _updated_keys(each) is not None


def current_state(latest_first: Iterable[AgentEntry | Record]) -> AgentState | None:
    """Return the state at the end of a history, given newest first. `None` if it stores none.

    That is the last whole state, with the later updates applied to it.
    """
    states: list[tuple[AgentEntry | Record, list[str] | None]] = []
    for each in latest_first:
        if each.type == "state":
            keys = _updated_keys(each)
            states.append((each, keys))
            if keys is None:
                break
    if not states:
        return None
    whole, _ = states.pop()
    last_to_set = {key: update for update, keys in reversed(states) for key in keys or ()}
    state = dict(_data(whole))
    for key, update in last_to_set.items():
        values = _data(update)
        if key in values:
            state[key] = values[key]
    return state


def with_updates_applied(
    records: Sequence[Record], earlier: Iterable[AgentEntry | Record], stored: Container[str]
) -> Sequence[Record]:
    """Fill in each update's other keys from `earlier`, which is the history, latest first.

    An update whose id is `stored` already is dropped.
    """
    if not any(map(is_update, records)):
        return records
    state = current_state(earlier)
    applied = []
    for record in records:
        if record.id in stored and is_update(record):
            continue
        if record.type == "state" and record.id not in stored:
            before = [] if state is None else [entry("state", state)]
            state = current_state([record, *before])
            record = Record.of(replace(record.to_entry(), data=state))
        applied.append(record)
    return applied


def _updated_keys(each: AgentEntry | Record) -> list[str] | None:
    meta = orjson.loads(each.meta) if isinstance(each, Record) else each.meta
    keys = meta.get(_KEYS)
    return list(map(str, keys)) if isinstance(keys, list) else None


def _data(each: AgentEntry | Record) -> AgentState:
    data: AgentState = each.value if isinstance(each, Record) else each.data
    return data
