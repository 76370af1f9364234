"""Finding the tool of a call or a result. A result holds only the id of its call."""

from collections.abc import Iterable, Sequence
from typing import Any

from apeira.backend import Item, calls_in, kind_of


class ToolNames:
    """Names the tool of each entry, given in order. `earlier` are prior inputs, latest first."""

    def __init__(self, earlier: Iterable[Item] = ()) -> None:
        self._earlier = earlier
        self._by_call: dict[str, str] = {}

    def of(self, type: str, data: Any) -> str | None:
        if type != "input":
            return None
        if kind_of(data) != "function_call_output":
            calls = calls_of(data)
            self._by_call |= {call["call_id"]: call["name"] for call in calls}
            return calls[0]["name"] if calls else None
        earlier = (call for item in self._earlier for call in calls_of(item))
        names = (call["name"] for call in earlier if call["call_id"] == data["call_id"])
        return self._by_call.get(data["call_id"]) or next(names, None)


def calls_of(item: Item) -> Sequence[Item]:
    """List the calls that an input is, or that it holds."""
    kind = kind_of(item)
    if kind == "function_call":
        return [item]
    if kind == "assistant":
        return calls_in(item)
    return []
