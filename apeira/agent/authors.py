"""Look up in the history which model wrote a request's items, and which are failed results."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import methodcaller
from typing import Any

import orjson

from apeira.core.entries import AgentEntry
from apeira.core.inputs import PORTABLE_TYPES, Item, is_portable, kind_of, text_of
from apeira.core.repair import INTERRUPTED


def readable_by(
    provider: str, model: str, items: Sequence[Item], entries: Iterable[AgentEntry]
) -> Sequence[Item]:
    """Leave out the items that only another provider or model can read, such as its reasoning.

    An item does not say who wrote it, so it is matched by content with an entry, whose meta does.
    """
    item_types = map(methodcaller("get", "type", "message"), items)
    if PORTABLE_TYPES.issuperset(item_types):
        return items
    is_readable: dict[bytes, bool] = {}  # By the item's JSON.
    for each in entries:
        if each.type == "input" and ("provider" in each.meta or kind_of(each.data) == "reasoning"):
            is_own = each.meta.get("provider") == provider and each.meta.get("model") == model
            key = orjson.dumps(each.data)
            is_readable[key] = is_own or is_readable.get(key, False)
    return [
        item for item in items if is_portable(item) or is_readable.get(orjson.dumps(item), True)
    ]


class CallsMadeBy:
    """The ids of the tool calls that one model made in a history, collected at first use."""

    def __init__(self, model: str, entries: Sequence[AgentEntry]) -> None:
        self._model = model
        self._entries = entries

    @cached_property
    def _ids(self) -> set[object]:
        return {
            each.data.get("call_id")
            for each in self._entries
            if each.type == "input"
            and each.meta.get("model") == self._model
            and "imported" not in each.meta
        }

    def __contains__(self, call_id: object) -> bool:
        return call_id in self._ids


class FailedResults:
    """The tool results in a history that are errors.

    They are recognised by their text, because `repair` may have changed their call ids.
    """

    def __init__(self, entries: Sequence[AgentEntry]) -> None:
        self._entries = entries

    @cached_property
    def _texts(self) -> set[str]:
        failed = (
            each
            for each in self._entries
            if each.meta.get("error") is True and each.type == "input"
        )
        return {INTERRUPTED, *(text_of(each.data.get("output")) for each in failed)}

    def __contains__(self, result: Any) -> bool:
        text = text_of(result["output"])
        return bool(text.strip()) and text in self._texts
