"""Building a model's input turn after turn, while repairing only what is new."""

import threading
from collections.abc import Sequence
from typing import Any, cast

from apeira.core.inputs import AgentInput, Item, kind_of
from apeira.core.json_copier import JsonCopier
from apeira.core.repair import is_prompt, repair, repair_rest


class ModelInput:
    """Gives the same result as `repair`, and caches it up to the last prompt.

    Agents on several threads may share one.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self._cached_items: list[AgentInput] = []  # As they were before the repair.
        self._repaired = JsonCopier()
        self._used_ids: set[str] = set()  # Of the calls in the cached part.
        self._unanswered: set[str] = set()  # Of those of them that may still get a result.

    def build(self, items: list[AgentInput], *, may_change: bool) -> list[AgentInput]:
        """Return a repaired copy of the items. With `may_change`, a user's code may edit them."""
        with self._lock:
            return self._build(_copied(items) if may_change else items)

    def _build(self, items: list[AgentInput]) -> list[AgentInput]:
        cached_count = len(self._cached_items)
        rest = items[cached_count:]
        if items[:cached_count] != self._cached_items or not self._leaves_cache_valid(rest):
            self._clear()
            rest = items
        end = _end_of_last_prompt(rest)
        if end:
            for item in repair_rest(rest[:end], self._used_ids, self._unanswered):
                self._repaired.append(item)
            rest = rest[end:]
        # The caller's own objects are kept, since identical objects are the quickest to compare.
        self._cached_items = items[: len(items) - len(rest)]
        if not self._leaves_cache_valid(rest):
            return repair(_copied(items))
        return self._repaired.copy() + repair_rest(_copied(rest), self._used_ids.copy(), set())

    def repair_again(self, items: Sequence[Item]) -> list[AgentInput]:
        """Repair what `build` returned, after a runner or a hook may have changed it."""
        with self._lock:
            cached = self._repaired.values.copy()
            used_ids = self._used_ids.copy()
        start = list(items[: len(cached)])
        rest = items[len(cached) :]
        answered = {item["call_id"] for item in rest if kind_of(item) == "function_call_output"}
        if start != cached or not answered.isdisjoint(used_ids):
            return repair(items)
        return cast(list[AgentInput], start) + repair_rest(rest, used_ids, set())

    def _leaves_cache_valid(self, items: Sequence[Item]) -> bool:
        """Whether none of these later items is the result of a call in the cached part."""
        if not self._unanswered:
            return True
        results = (item for item in items if kind_of(item) == "function_call_output")
        return not any(result["call_id"] in self._unanswered for result in results)


def _end_of_last_prompt(items: Sequence[Item]) -> int:
    """Return the index after the last prompt, or 0 if there is none."""
    for index in reversed(range(len(items))):
        if is_prompt(items[index]):
            return index + 1
    return 0


def _copied(value: Any) -> Any:
    """Copy lists and dicts. Strings stay shared, which makes comparing with the original quick."""
    if isinstance(value, dict):
        return {key: each if type(each) is str else _copied(each) for key, each in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value
