"""Getting a history past a server that refuses a part of it. What is stored is never changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from typing import Any

import orjson

from apeira.core.entries import AgentEntry
from apeira.core.errors import ModelError
from apeira.core.inputs import Item, is_portable, kind_of
from apeira.core.repair import from_model, is_prompt

LEFT_OUT = "apeira/left-out"  # The type of the entry that remembers what a server has refused.

_INVALID = (400, 415, 422)
_TOO_MANY_BYTES = 413


def is_refusal(error: ModelError) -> bool:
    """Whether the request was at fault. Too many tokens are not meant: compaction mends that."""
    is_invalid = type(error) is ModelError and error.status in _INVALID
    # llama.cpp has no status but 500 for an image that it cannot take.
    is_about_an_image = error.status == 500 and "image" in str(error).lower()
    return is_invalid or is_about_an_image or error.status == _TOO_MANY_BYTES


def refused_before(history: Sequence[AgentEntry], provider: str, model: str) -> set[str]:
    """Return the origins of the entries that this model's server has refused on this branch."""
    origins: set[str] = set()
    for data in [each.data for each in history if each.type == LEFT_OUT]:
        match data:
            case {"provider": by, "model": of, "ids": list(ids)} if (by, of) == (provider, model):
                origins.update(map(str, ids))
    return origins


class Omissions:
    """What a request can do without: items that are bound to a provider, and attachments.

    Each is named by its place among the items. The turn's own prompts keep their attachments.
    """

    def __init__(self, items: Sequence[Item], entries: Sequence[AgentEntry], turn_id: str) -> None:
        self._items, self._entries, self._turn_id = items, entries, turn_id

    def places_of(self, origins: Set[str]) -> set[int]:
        found = self._optional.items() if origins else ()
        return {at for at, entry in found if entry and entry.origin in origins}

    def origins_at(self, places: Set[int]) -> list[str]:
        return [entry.origin for at in sorted(places) if (entry := self._optional[at])]

    def without(self, places: Set[int]) -> Sequence[Item]:
        if not places:
            return self._items
        kept = (
            pair for pair in enumerate(self._items) if pair[0] not in places or is_portable(pair[1])
        )
        return [_with_notes(item) if at in places else item for at, item in kept]

    def wider_than(self, places: Set[int]) -> Iterator[Set[int]]:
        """Yield ways to leave out more, the least costly first.

        An attachment that no model has answered is a likelier cause than one that has passed. The
        server's summary goes last, since the conversation may not fit without it.
        """
        items = self._items
        replied = max((at for at, item in enumerate(items) if from_model(item)), default=0)
        attachments = {at for at in self._optional if is_portable(items[at])}
        summaries = {at for at in self._optional if _is_a_summary(items[at])}
        bound = self._optional.keys() - attachments - summaries
        for more in (bound, {at for at in attachments if at >= replied}, attachments, summaries):
            if not more <= places:
                yield (places := places | more)

    def describe(self, places: Set[int]) -> str:
        has_attachments = any(is_portable(self._items[at]) for at in places)
        what = "attachments" if has_attachments else "reasoning and other items of its provider"
        return f"The model answered without earlier {what}, which stay in the history."

    @cached_property
    def _optional(self) -> dict[int, AgentEntry | None]:
        """Find the items that can be left out, and their entries.

        They are matched by content, from the end, since a hook may have changed the list.
        """
        inputs = [each for each in self._entries if each.type == "input"]
        alike = defaultdict[bytes | None, list[AgentEntry]](list)
        for each in inputs:
            alike[_key(each.data)].append(each)
        prompts = [each for each in inputs if is_prompt(each.data)]
        own = [each for each in prompts if each.meta.get("turn") == self._turn_id] or prompts[-1:]
        found = {}
        for at, item in reversed([*enumerate(self._items)]):
            if key := _key(item):
                found[at] = alike[key].pop() if alike[key] else None
        return {at: entry for at, entry in found.items() if entry not in own}


def _key(item: Item) -> bytes | None:
    """Identify an item that has something to leave out."""
    if not is_portable(item):
        return orjson.dumps(item)
    parts = item.get(_content_field(item))
    has_attachments = isinstance(parts, list) and not all(map(_is_text, parts))
    return orjson.dumps(parts) if has_attachments else None


def _is_a_summary(item: Item) -> bool:
    return bool(item.get("block", item).get("type") == "compaction")


def _is_text(part: Item) -> bool:
    return "text" in part or "refusal" in part


def _content_field(item: Item) -> str:
    return "output" if kind_of(item) == "function_call_output" else "content"


def _with_notes(item: Item) -> Item:
    name = _content_field(item)
    return {**item, name: [part if _is_text(part) else _note(part) for part in item[name]]}


def _note(part: Item) -> dict[str, Any]:
    name = part.get("filename") or str(part["type"]).removeprefix("input_")
    return {"type": "input_text", "text": f"[{name}: left out, since the server refused it]"}
