"""Comparing two conversations."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from apeira import AgentEntry
from apeira.backend import current_state
from apeira_gitstore.audit.selection import tip_at
from apeira_gitstore.format.description import is_notable
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.store.git_store import GitStore


@dataclass(frozen=True, slots=True)
class Comparison:
    """The entries that two conversations start with in common, and the rest of each.

    `state` maps each key that differs to its values under "a" and "b", omitting an unset side.
    """

    shared: list[AgentEntry]
    a: list[AgentEntry]
    b: list[AgentEntry]
    state: dict[str, dict[str, Any]]


async def compare(store: GitStore, a: str, b: str) -> Comparison:
    """Compare the entries and the states at two targets."""

    def work(history: GitHistory) -> Comparison:
        left, right = (
            [e for e in tip_at(history, target).tip.entries() if is_notable(e.type, e.data)]
            for target in (a, b)
        )
        pairs = takewhile(_is_same, zip(left, right, strict=False))
        shared = [each for each, _ in pairs]
        states = {
            "a": current_state(reversed(left)) or {},
            "b": current_state(reversed(right)) or {},
        }
        values = {
            key: {side: state[key] for side, state in states.items() if key in state}
            for key in states["a"] | states["b"]
        }
        differing = {k: v for k, v in values.items() if len(v) == 1 or v["a"] != v["b"]}
        return Comparison(shared, left[len(shared) :], right[len(shared) :], differing)

    return await store.backend.run(work)


def _is_same(pair: tuple[AgentEntry, AgentEntry]) -> bool:
    return (pair[0].origin, pair[0].data) == (pair[1].origin, pair[1].data)
