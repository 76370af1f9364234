"""Choose what to leave out of a request that a model's server has refused.

A server may refuse an earlier attachment, or an item such as reasoning that only one provider
reads. The request is then sent again without those. The stored history is never changed.
"""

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
    """Whether the server refused the request's content. Too many tokens is left to compaction."""
    is_invalid = type(error) is ModelError and error.status in _INVALID
    # llama.cpp has no status but 500 for an image that it cannot take.
    is_about_an_image = error.status == 500 and "image" in str(error).lower()
    return is_invalid or is_about_an_image or error.status == _TOO_MANY_BYTES


def refused_before(history: Sequence[AgentEntry], provider: str, model: str) -> set[str]:
    """Return the origins of the entries that this model's server has refused on this branch."""
    origins: set[str] = set()
    for data in [each.data for each in history if each.type == LEFT_OUT]:
        match data:
            case {"provider": its_provider, "model": its_model, "ids": list(ids)}:
                if its_provider == provider and its_model == model:
                    origins.update(map(str, ids))
    return origins


class Omissions:
    """What a request can do without: provider-specific items, and attachments.

    Each is identified by its index in `items`. The turn's own prompts keep their attachments.
    """

    def __init__(self, items: Sequence[Item], entries: Sequence[AgentEntry], turn_id: str) -> None:
        self._items = items
        self._entries = entries
        self._turn_id = turn_id

    def indexes_of(self, origins: Set[str]) -> set[int]:
        if not origins:  # The usual case, which needs no search.
            return set()
        return {
            index for index, entry in self._optional.items() if entry and entry.origin in origins
        }

    def origins_at(self, indexes: Set[int]) -> list[str]:
        entries = (self._optional[index] for index in sorted(indexes))
        return [entry.origin for entry in entries if entry]

    def without(self, indexes: Set[int]) -> Sequence[Item]:
        """Drop the provider-specific items at these indexes, and replace attachments with notes."""
        if not indexes:
            return self._items
        kept = []
        for index, item in enumerate(self._items):
            if index not in indexes:
                kept.append(item)
            elif is_portable(item):
                kept.append(_with_notes(item))
        return kept

    def wider_than(self, indexes: Set[int]) -> Iterator[Set[int]]:
        """Yield ever larger sets of indexes to leave out, starting with the smallest loss.

        An attachment since the last reply is a likelier cause than one that a model has accepted.
        The server's summary goes last, since the conversation may not fit without it.
        """
        items = self._items
        last_reply = max((index for index, item in enumerate(items) if from_model(item)), default=0)
        attachments = {index for index in self._optional if is_portable(items[index])}
        new_attachments = {index for index in attachments if index >= last_reply}
        summaries = {index for index in self._optional if _is_a_summary(items[index])}
        provider_items = self._optional.keys() - attachments - summaries
        for more in (provider_items, new_attachments, attachments, summaries):
            if not more <= indexes:
                indexes = indexes | more
                yield indexes

    def describe(self, indexes: Set[int]) -> str:
        has_attachments = any(is_portable(self._items[index]) for index in indexes)
        what = "attachments" if has_attachments else "reasoning and other items of its provider"
        return f"The model answered without earlier {what}, which stay in the history."

    @cached_property
    def _optional(self) -> dict[int, AgentEntry | None]:
        """Map the index of each item that can be left out to its entry, if it has one.

        They are matched by content, from the end, since a hook may have changed the list.
        """
        inputs = [each for each in self._entries if each.type == "input"]
        by_key = defaultdict[bytes | None, list[AgentEntry]](list)
        for each in inputs:
            by_key[_key(each.data)].append(each)
        found = {}
        for index in reversed(range(len(self._items))):
            if key := _key(self._items[index]):
                found[index] = by_key[key].pop() if by_key[key] else None
        own_prompts = self._own_prompts(inputs)
        return {index: entry for index, entry in found.items() if entry not in own_prompts}

    def _own_prompts(self, inputs: Sequence[AgentEntry]) -> list[AgentEntry]:
        """Return this turn's prompts or, if it resumes a history, the last prompt of that."""
        prompts = [each for each in inputs if is_prompt(each.data)]
        own = [each for each in prompts if each.meta.get("turn") == self._turn_id]
        return own or prompts[-1:]


def _key(item: Item) -> bytes | None:
    """Return the JSON of what an item can do without, or `None` if there is nothing."""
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
    """Replace each of an item's attachments with a note that it was left out."""
    name = _content_field(item)
    return {**item, name: [part if _is_text(part) else _note(part) for part in item[name]]}


def _note(part: Item) -> dict[str, Any]:
    name = part.get("filename") or str(part["type"]).removeprefix("input_")
    return {"type": "input_text", "text": f"[{name}: left out, since the server refused it]"}
