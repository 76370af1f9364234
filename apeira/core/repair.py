"""Turn any history into one that a model server accepts. What is stored is never changed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, groupby
from typing import cast

from apeira.core.inputs import AgentInput, Item, calls_in, kind_of, text_of
from apeira.core.values import is_json_object

INTERRUPTED = "Error: the call was interrupted. It may or may not have taken effect."
REJECTED = "the user rejected this call."

_MAX_CALL_ID = 40  # OpenAI's limit in Chat Completions.
_PROMPT_ROLES = ("user", "system", "developer")
_ASSISTANT_KEYS = ("type", "id", "role", "content", "status", "phase")


@dataclass
class _Slot:
    """An item and, if it is a tool call, the result that was found for it."""

    item: Item
    result: Item | None = None


def repair(history: Iterable[Item]) -> list[AgentInput]:
    """Make a history valid to send: each call gets a unique id and one result, after its reply.

    Drops empty messages, results without a call, and reasoning that no output follows.
    """
    return repair_rest(history, set(), set())


def repair_rest(
    history: Iterable[Item], used_ids: set[str], unanswered: set[str]
) -> list[AgentInput]:
    """Repair the part of a history from a prompt on, given the call ids that came before.

    Adds its own ids to `used_ids`, and those of its calls that have no result to `unanswered`.
    """
    repaired: list[Item] = []
    spare_ids = (f"call_{number}" for number in count(1))
    for group in _pair(_flatten(history)):
        results: list[Item] = []
        for slot in _without_dangling_reasoning(group):
            if kind_of(slot.item) != "function_call":
                repaired.append(slot.item)
                continue
            call_id = slot.item["call_id"]
            if slot.result is None or _is_rejection(slot.result):
                unanswered.add(call_id)
            while call_id in used_ids or not 0 < len(call_id) <= _MAX_CALL_ID:
                call_id = next(spare_ids)
            used_ids.add(call_id)
            repaired.append(_sendable_call(slot.item, call_id))
            result = slot.result or {"type": "function_call_output", "output": INTERRUPTED}
            results.append({**result, "call_id": call_id})
        repaired += results
    return cast(list[AgentInput], repaired)


def is_prompt(item: Item) -> bool:
    return kind_of(item) in _PROMPT_ROLES


def from_model(item: Item) -> bool:
    """Whether the item is part of a model's reply, and not a prompt or a tool's result."""
    return kind_of(item) not in (*_PROMPT_ROLES, "function_call_output")


def _flatten(history: Iterable[Item]) -> Iterator[Item]:
    """Split tool calls off their messages, and drop empty messages.

    A message that was cut off is kept only if a prompt follows it.
    """
    cut_off: Item | None = None
    for item in history:
        if cut_off and is_prompt(item):
            yield cut_off
        cut_off = None
        if kind_of(item) != "assistant":
            yield item
            continue
        message = {key: item[key] for key in _ASSISTANT_KEYS if key in item}
        calls = calls_in(item)
        if item.get("status") == "incomplete" and not calls:
            cut_off = message if text_of(item.get("content")) else None
        elif text_of(item.get("content")):
            yield message
        yield from calls


def _pair(history: Iterable[Item]) -> list[list[_Slot]]:
    """Group the items into replies and prompts, and attach each result to its call."""
    groups: list[list[_Slot]] = []
    waiting: dict[str, list[_Slot]] = {}  # The calls that have no result yet, by id.
    for _, items in groupby(history, from_model):
        group: list[_Slot] = []
        asked: dict[str, list[_Slot]] = {}
        for item in items:
            if kind_of(item) != "function_call_output":
                group.append(_Slot(item))
            elif calls := waiting.get(item["call_id"]):
                calls[0].result = item
                # Another clone may have run a call that this one rejected. Its result counts.
                if len(calls) > 1 or not _is_rejection(item):
                    del calls[0]
            if kind_of(item) == "function_call":
                asked.setdefault(item["call_id"], []).append(group[-1])
        waiting |= asked  # Where ids repeat, a result answers the latest reply that used its id.
        groups.append(group)
    return groups


def _is_rejection(result: Item) -> bool:
    output = result.get("output")
    return isinstance(output, str) and output.startswith(f"Error: {REJECTED}")


def _without_dangling_reasoning(group: list[_Slot]) -> list[_Slot]:
    while group and kind_of(group[-1].item) == "reasoning":
        group.pop()
    return group


def _sendable_call(call: Item, call_id: str) -> Item:
    return {
        **call,
        "call_id": call_id,
        "name": re.sub(r"[^A-Za-z0-9_-]", "_", call["name"])[:64] or "_",
        "arguments": call["arguments"] if is_json_object(call["arguments"]) else "{}",
    }
