"""Getting a history past a server that refuses a part of it. What is stored is never changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import orjson

from apeira.core.entries import AgentEntry
from apeira.core.errors import ModelError
from apeira.core.inputs import Item, is_portable, kind_of
from apeira.core.repair import from_model

LEFT_OUT = "apeira/left-out"  # The type of the entry that remembers what a server has refused.

_INVALID = (400, 415, 422)
_TOO_MANY_BYTES = 413
_ATTACHMENTS = {"input_image": "image", "input_file": "file"}


def is_refusal(error: ModelError) -> bool:
    """Whether the request was at fault. Too many tokens are not meant: compaction mends that."""
    is_invalid = type(error) is ModelError and error.status in _INVALID
    # llama.cpp has no status but 500 for an image that it cannot take.
    is_about_an_image = error.status == 500 and "image" in str(error).lower()
    return is_invalid or is_about_an_image or error.status == _TOO_MANY_BYTES


@dataclass(frozen=True)
class Omissions:
    """What a request leaves out: items that are bound to a provider, and attachments.

    Both are known by their content, since a hook or a repair may have moved or copied them. The
    turn's own prompts keep their attachments.
    """

    keys: frozenset[bytes]
    history: Sequence[AgentEntry]
    turn_id: str

    @classmethod
    def remembered(
        cls, history: Sequence[AgentEntry], turn_id: str, provider: str, model: str
    ) -> Self:
        """Return what this model's server has refused on this branch."""
        origins: set[str] = set()
        for data in [each.data for each in history if each.type == LEFT_OUT]:
            match data:
                case {"provider": refuser, "model": asked, "ids": list(ids)}:
                    origins.update(map(str, ids) if (refuser, asked) == (provider, model) else ())
        refused = (
            [e for e in history if e.origin in origins and e.type == "input"] if origins else []
        )
        return cls(frozenset(key for e in refused if (key := _key(e.data))), history, turn_id)

    def apply(self, items: Sequence[Item]) -> Sequence[Item]:
        return list(self._applied(items)) if self.keys else items

    def wider(self, items: Sequence[Item]) -> Iterator[Self]:
        """Yield ways to leave out more, the least costly first.

        An attachment that no model has answered yet is a likelier cause than one that has passed.
        """
        prompts, keys = self._prompts_in(items), self.keys
        replied = max((at for at, item in enumerate(items) if from_model(item)), default=0)
        for suspects in (
            (item for item in items if not is_portable(item)),
            (item for at, item in enumerate(items) if at >= replied and at not in prompts),
            (item for at, item in enumerate(items) if at not in prompts),
        ):
            if more := {key for item in suspects if (key := _key(item))} - keys:
                yield replace(self, keys=(keys := keys | more))

    def added_to(self, before: Self) -> list[AgentEntry]:
        """List the entries that these omissions touch, and the earlier ones did not."""
        new = self.keys - before.keys
        return [each for each in self.history if each.type == "input" and _key(each.data) in new]

    def _applied(self, items: Sequence[Item]) -> Iterator[Item]:
        prompts = self._prompts_in(items)
        for at, item in enumerate(items):
            if at in prompts or _key(item) not in self.keys:
                yield item
            elif is_portable(item):
                name = _content_field(item)
                yield {**item, name: [_as_note(part) for part in item[name]]}

    def _prompts_in(self, items: Sequence[Item]) -> list[int]:
        """Return the places of the user's messages of this turn, or else of the last one."""
        inputs = (each for each in self.history if each.type == "input")
        own = sum(e.meta.get("turn") == self.turn_id and kind_of(e.data) == "user" for e in inputs)
        return [at for at, item in enumerate(items) if kind_of(item) == "user"][-max(own, 1) :]


def describe(left_out: Sequence[AgentEntry], error: ModelError) -> str:
    has_attachments = any(is_portable(each.data) for each in left_out)
    what = "attachments" if has_attachments else "reasoning and the results of its own tools"
    return f"The model answered without earlier {what}, which stay in the history. {error}"


def _key(item: Item) -> bytes | None:
    """Identify an item that has something to leave out."""
    if not is_portable(item):
        return orjson.dumps(item)
    parts = item.get(_content_field(item))
    if isinstance(parts, list) and any(part.get("type") in _ATTACHMENTS for part in parts):
        return orjson.dumps(parts)
    return None


def _content_field(item: Item) -> str:
    return "output" if kind_of(item) == "function_call_output" else "content"


def _as_note(part: dict[str, Any]) -> dict[str, Any]:
    if (kind := _ATTACHMENTS.get(part["type"])) is None:
        return part
    name = part.get("filename") or kind
    return {"type": "input_text", "text": f"[{name}: left out, since the server refused it]"}
