"""Conversations that this process has parsed, kept for the next agent that continues them."""

import threading
from weakref import WeakKeyDictionary

from apeira.core.model_input import ModelInput
from apeira.session.nodes import Node, entries_of
from apeira.storage.protocols import SharedEntries

# Weak, so that entries are freed when the store drops their node to save memory, or on an erasure.
_by_tip: WeakKeyDictionary[Node, SharedEntries] = WeakKeyDictionary()
_lock = threading.Lock()


def shared_entries(tip: Node) -> SharedEntries:
    """Return the entries up to a tip, parsing only those after the last one that was asked for."""
    new: list[Node] = []
    known = None
    with _lock:
        for node in tip.ancestry():
            known = _by_tip.pop(node, None)
            if known is not None:
                break
            new.append(node)
    if known is None:
        known = SharedEntries([], ModelInput())
    entries, model_input = known
    entries += entries_of(reversed(new))
    result = SharedEntries(entries[:], model_input)
    with _lock:
        _by_tip[tip] = SharedEntries(entries, model_input)
    return result
