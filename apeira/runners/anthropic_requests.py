"""Encoding a history as the messages of Anthropic's Messages API."""

from collections.abc import Sequence
from typing import Any

from apeira.core.inputs import Item, kind_of
from apeira.core.repair import from_model, is_prompt
from apeira.runners.anthropic_blocks import anthropic_blocks
from apeira.runners.contract import StepRequest

CITATION = "anthropic_citation"  # The type of an input that holds a cited part of the last message.

Message = dict[str, Any]


def request_messages(history: Sequence[Item], request: StepRequest) -> list[Message]:
    """Encode a history as messages that alternate, and begin and end with the user's.

    A reply that the server has paused stays last, since that is how it is continued.
    """
    messages: list[Message] = [{"role": "user", "content": []}]
    for item in _without_unpaired_server_calls(history, request.is_paused):
        if item.get("type") == CITATION:
            _cite(messages[-1], item["block"])
            continue
        role = "assistant" if from_model(item) else "user"
        blocks = anthropic_blocks(item)
        if blocks and role != messages[-1]["role"]:
            messages.append({"role": role, "content": []})
        if kind_of(item) == "function_call_output" and item in request.failed_results:
            blocks = [{**blocks[0], "is_error": True}]
        messages[-1]["content"] += blocks
    if not messages[0]["content"]:
        messages[0]["content"] = [_text("(Begin.)")]
    if messages[-1]["role"] == "assistant" and not request.is_paused:
        messages.append({"role": "user", "content": [_text("(Continue.)")]})
    return messages


def _without_unpaired_server_calls(history: Sequence[Item], is_paused: bool) -> Sequence[Item]:
    """Drop the server's own calls that got no result, and its results that have no call.

    The server still owes the results of the last reply, if it paused or waited for our tools.
    """
    calls: dict[object, int] = {}  # Indexes by call id, like `results`.
    results: dict[object, int] = {}
    for index, item in enumerate(history):
        if "block" in item:
            block = item["block"]
            if str(block["type"]).endswith("_tool_use"):
                calls[block.get("id")] = index
            if "tool_use_id" in block:
                results[block["tool_use_id"]] = index
    owed_from = len(history)
    if is_paused or (history and kind_of(history[-1]) == "function_call_output"):
        while owed_from and not is_prompt(history[owed_from - 1]):
            owed_from -= 1
    unpaired = {index for id, index in calls.items() if id not in results and index < owed_from}
    unpaired |= {index for id, index in results.items() if id not in calls}
    if not unpaired:
        return history
    return [item for index, item in enumerate(history) if index not in unpaired]


def _cite(message: Message, cited: Item) -> None:
    """Put a cited passage back as a block of its own, if the message still has that text."""
    match message:
        case {"role": "assistant", "content": [*_, {"type": "text", "text": text} as last]}:
            before, found, after = text.partition(cited["text"])
            if found and "citations" not in last:
                parts = (_text(before), cited, _text(after))
                message["content"][-1:] = [each for each in parts if each["text"].strip()]


def _text(text: str) -> Item:
    return {"type": "text", "text": text}
