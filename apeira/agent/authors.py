"""Which model wrote each provider-specific item, since other models would refuse it."""

from collections.abc import Iterable, Sequence
from operator import methodcaller

import orjson

from apeira.core.entries import AgentEntry
from apeira.core.inputs import PORTABLE_TYPES, Item, is_portable, kind_of


def readable_by(
    provider: str, model: str, items: Sequence[Item], entries: Iterable[AgentEntry]
) -> Sequence[Item]:
    """Leave out the items that, going by the entries, are only for another provider or model."""
    if PORTABLE_TYPES.issuperset(map(methodcaller("get", "type", "message"), items)):
        return items
    authors = {
        orjson.dumps(each.data): (each.meta.get("provider"), each.meta.get("model"))
        for each in entries
        if each.type == "input" and ("provider" in each.meta or kind_of(each.data) == "reasoning")
    }
    reader = provider, model
    return [
        item
        for item in items
        if is_portable(item) or authors.get(orjson.dumps(item), reader) == reader
    ]
