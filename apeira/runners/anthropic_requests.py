"""Encoding a history as the messages of Anthropic's Messages API."""

from collections.abc import Sequence
from typing import Any

from apeira.core.inputs import Item, kind_of
from apeira.core.repair import from_model
from apeira.runners.anthropic_blocks import anthropic_blocks
from apeira.runners.contract import StepRequest

CITATION = "anthropic_citation"  # The type of an input that holds a cited part of the last message.

Message = dict[str, Any]


def request_messages(history: Sequence[Item], request: StepRequest) -> list[Message]:
    """Encode a history as messages that alternate, and begin and end with the user's.

    A reply that the server has paused stays last, since that is how it is continued.
    """
    messages: list[Message] = [{"role": "user", "content": []}]
    for item in _without_loose_server_calls(history, request.is_paused):
        if item.get("type") == CITATION:
            _cite(messages[-1], item["block"])
            continue
        role = "assistant" if from_model(item) else "user"
        if (blocks := anthropic_blocks(item)) and role != messages[-1]["role"]:
            messages.append({"role": role, "content": []})
        if kind_of(item) == "function_call_output" and item in request.failed_results:
            blocks = [{**blocks[0], "is_error": True}]
        messages[-1]["content"] += blocks
    messages[0]["content"] = messages[0]["content"] or [_text("(Begin.)")]
    if messages[-1]["role"] == "assistant" and not request.is_paused:
        messages.append({"role": "user", "content": [_text("(Continue.)")]})
    return messages


def _without_loose_server_calls(history: Sequence[Item], is_paused: bool) -> Sequence[Item]:
    """Drop the server's own calls that got no result, and its results that have no call.

    The server still owes the results of the last reply, if it paused or waited for our tools.
    """
    blocks = {at: item["block"] for at, item in enumerate(history) if "block" in item}
    calls = {e.get("id"): at for at, e in blocks.items() if str(e["type"]).endswith("_tool_use")}
    results = {e["tool_use_id"]: at for at, e in blocks.items() if "tool_use_id" in e}
    owed_from = len(history)
    if is_paused or (history and kind_of(history[-1]) == "function_call_output"):
        while owed_from and kind_of(history[owed_from - 1]) not in ("user", "system", "developer"):
            owed_from -= 1
    loose = {at for id, at in calls.items() if id not in results and at < owed_from}
    loose |= {at for id, at in results.items() if id not in calls}
    return [item for at, item in enumerate(history) if at not in loose] if loose else history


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
