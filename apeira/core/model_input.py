"""Building a model's input turn after turn, while repairing only what is new."""

import threading
from collections.abc import Sequence
from typing import Any, cast

from apeira.core.inputs import AgentInput, Item, kind_of
from apeira.core.json_copier import JsonCopier
from apeira.core.repair import is_prompt, repair, repair_rest


class ModelInput:
    """Gives the same result as `repair`, but remembers it up to the last prompt.

    Agents on several threads may share one.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        self._source: list[AgentInput] = []
        self._repaired = JsonCopier()
        self._used_ids: set[str] = set()
        self._unanswered: set[str] = set()

    def build(self, items: list[AgentInput], *, may_change: bool) -> list[AgentInput]:
        """Return a repaired copy of the items. `may_change` says that users' code has them too."""
        with self._lock:
            return self._build(_copied(items) if may_change else items)

    def _build(self, items: list[AgentInput]) -> list[AgentInput]:
        rest = items[len(self._source) :]
        if items[: len(self._source)] != self._source or not self._can_follow(rest):
            self._forget()
            rest = items
        last = next((at for at in reversed(range(len(rest))) if is_prompt(rest[at])), None)
        if last is not None:
            for item in repair_rest(rest[: last + 1], self._used_ids, self._unanswered):
                self._repaired.append(item)
            rest = rest[last + 1 :]
        self._source = items[: len(items) - len(rest)]  # The same objects compare at once.
        if not self._can_follow(rest):
            return repair(_copied(items))
        return self._repaired.copy() + repair_rest(_copied(rest), {*self._used_ids}, set())

    def repair_again(self, items: Sequence[Item]) -> list[AgentInput]:
        """Repair what `build` returned, after a runner or a hook may have changed it."""
        with self._lock:
            known, used_ids = self._repaired.values[:], {*self._used_ids}
        start, rest = list(items[: len(known)]), items[len(known) :]
        answered = {item["call_id"] for item in rest if kind_of(item) == "function_call_output"}
        if start != known or not answered.isdisjoint(used_ids):
            return repair(items)
        return cast(list[AgentInput], start) + repair_rest(rest, used_ids, set())

    def _can_follow(self, items: Sequence[Item]) -> bool:
        """Whether the items leave the remembered part as it is: none answers a call in it."""
        results = (item for item in items if kind_of(item) == "function_call_output")
        return not (self._unanswered and any(r["call_id"] in self._unanswered for r in results))


def _copied(value: Any) -> Any:
    """Copy lists and dicts. Strings stay shared, which makes comparing with the original quick."""
    if isinstance(value, dict):
        return {key: each if type(each) is str else _copied(each) for key, each in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value
