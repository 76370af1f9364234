"""What the entries know of a request's items: which model wrote each, and which are errors."""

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
    """Leave out the items that, going by the entries, are only for another provider or model."""
    if PORTABLE_TYPES.issuperset(map(methodcaller("get", "type", "message"), items)):
        return items
    is_readable: dict[bytes, bool] = {}
    for each in entries:
        if each.type == "input" and ("provider" in each.meta or kind_of(each.data) == "reasoning"):
            is_own = (each.meta.get("provider"), each.meta.get("model")) == (provider, model)
            key = orjson.dumps(each.data)
            is_readable[key] = is_own or is_readable.get(key, False)
    return [e for e in items if is_portable(e) or is_readable.get(orjson.dumps(e), True)]


class CallsMadeBy:
    """The ids of a model's calls in a history, collected only if somebody asks."""

    def __init__(self, model: str, entries: Sequence[AgentEntry]) -> None:
        self._model, self._entries = model, entries

    @cached_property
    def _ids(self) -> set[object]:
        own = (e for e in self._entries if e.type == "input" and e.meta.get("model") == self._model)
        return {each.data.get("call_id") for each in own if "imported" not in each.meta}

    def __contains__(self, call_id: object) -> bool:
        return call_id in self._ids


class FailedResults:
    """The results in a history that are errors. Their text tells them, since ids get renamed."""

    def __init__(self, entries: Sequence[AgentEntry]) -> None:
        self._entries = entries

    @cached_property
    def _texts(self) -> set[str]:
        failed = (e for e in self._entries if e.meta.get("error") is True and e.type == "input")
        return {INTERRUPTED, *(text_of(each.data.get("output")) for each in failed)}

    def __contains__(self, result: Any) -> bool:
        return bool((text := text_of(result["output"])).strip()) and text in self._texts
