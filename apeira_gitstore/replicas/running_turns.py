"""Telling from a branch's own history whether a turn is running on it. Pure functions.

There is no lock. A turn's first write marks it as begun, and every write is a compare-and-swap.
"""

import time
from collections.abc import Iterable

from apeira import entry
from apeira.backend import Node, Record, nodes_of

TURN_TIMEOUT_SECONDS = 45.0
"""A turn that has stored nothing for so long is taken to have died with its replica."""

_ENDINGS = ("turn.done", "turn.failed", "turn.aborted")


def sign_of_life() -> Record:
    return Record.of(entry("event", {"type": "apeira.alive"}))


def has_running_turn(tip: Node, other_tips: Iterable[Node]) -> bool:
    """Whether a branch ends in a turn that began there, has not ended, and is not silent."""
    last = next(tip.latest_first(), None)
    if last is None or abs(time.time() - last.timestamp / 1000) > TURN_TIMEOUT_SECONDS:
        return False
    if not _ends_inside_a_turn(tip):
        return False
    # A fork from the middle of a turn ends the same way, but the turn has gone on elsewhere.
    further = (each for each in other_tips if next(each.latest_first(), last).origin != last.origin)
    return all(each.origin != last.origin for node in nodes_of(further) for each in node.records)


def _ends_inside_a_turn(tip: Node) -> bool:
    for record in tip.latest_first():
        data = record.value if record.is_event else None
        kind = data.get("type") if isinstance(data, dict) else None
        if kind == "turn.start":
            return True
        if kind in _ENDINGS or (record.type == "input" and b'"turn"' not in record.meta):
            return False
    return False
