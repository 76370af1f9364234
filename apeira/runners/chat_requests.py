"""Encoding a history as Chat Completions messages, in the shape that the strictest servers take."""

import hashlib
import re
import string
from collections.abc import Container, Iterable, Iterator, Sequence
from http import HTTPStatus
from itertools import groupby, takewhile
from typing import Any

from apeira.core.errors import ModelError
from apeira.core.inputs import Item, kind_of, text_of
from apeira.core.repair import from_model
from apeira.runners.contract import StepRequest

# The key, on a reasoning item, of the extra fields that a server put on its message and its calls,
# and that it wants back.
ATTACHED = "attached"
REASONING_FIELDS = ("reasoning_content", "reasoning")

_DIGITS = string.ascii_letters + string.digits
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")


def request_messages(request: StepRequest, objected: set[str]) -> list[dict[str, Any]]:
    """Encode a request, with one system message, first.

    A reasoning field that the server has objected to is dropped, or added where it was wanted.
    """
    messages = list(chat_messages(request.input))
    leading = list(takewhile(lambda each: each["role"] == "system", messages))
    texts = [request.instructions, *(text_of(each["content"]) for each in leading)]
    del messages[: len(leading)]
    # A server that sends this field usually requires it on every message with calls.
    adds_reasoning = any("reasoning_content" in each for each in messages)
    if "reasoning_content" in objected:
        adds_reasoning = not adds_reasoning
    for message in messages:
        if message["role"] == "system":
            note = f"<system-reminder>\n{text_of(message['content'])}\n</system-reminder>"
            message |= {"role": "user", "content": note}
        for field in objected.intersection(REASONING_FIELDS):
            message.pop(field, None)
        if "tool_calls" in message and adds_reasoning:
            message.setdefault("reasoning_content", "")
        _shorten_foreign_ids(message, request.own_call_ids)
    system = "\n\n".join(filter(None, texts))
    if system:
        messages.insert(0, {"role": "system", "content": system})
    return messages


def _shorten_foreign_ids(message: dict[str, Any], own: Container[str]) -> None:
    """Give another model's calls ids of nine letters and digits, the only kind that all accept."""
    if message["role"] == "tool":
        message["tool_call_id"] = _sendable_id(message["tool_call_id"], own)
    for call in message.get("tool_calls", ()):
        call["id"] = _sendable_id(call["id"], own)


def _sendable_id(id: str, own: Container[str]) -> str:
    if id in own or _SHORT_ID.fullmatch(id):
        return id
    number = int.from_bytes(hashlib.sha256(id.encode()).digest())
    return "".join(_DIGITS[number // 62**place % 62] for place in range(9))


def chat_messages(history: Sequence[Item]) -> Iterator[dict[str, Any]]:
    """Encode a repaired history as Chat Completions messages."""
    for kind, items in groupby(history, lambda item: None if from_model(item) else kind_of(item)):
        if kind is None:  # The items of one reply.
            yield from _assistant_message(list(items))
        elif kind == "function_call_output":
            yield from _tool_messages(list(items))
        else:
            # Many servers have no developer role, and OpenAI treats it like system.
            role = "user" if kind == "user" else "system"
            yield from ({"role": role, "content": _content(item["content"])} for item in items)


def _assistant_message(reply: Sequence[Item]) -> Iterator[dict[str, Any]]:
    """Encode a reply as one message, since servers refuse parallel calls spread over several."""

    def text(kind: str) -> str:
        texts = (text_of(item.get("content")) for item in reply if kind_of(item) == kind)
        return "\n\n".join(filter(None, texts))

    message: dict[str, Any] = {"role": "assistant", "content": text("assistant") or None}
    calls: list[dict[str, Any]] = [
        {
            "id": item["call_id"],
            "type": "function",
            "function": {"name": item["name"], "arguments": item["arguments"]},
        }
        for item in reply
        if kind_of(item) == "function_call"
    ]
    if calls:
        message["tool_calls"] = calls
    attached = {key: value for item in reply for key, value in item.get(ATTACHED, {}).items()}
    if reasoning := text("reasoning"):
        field = "reasoning" if attached.get("field") else "reasoning_content"
        message[field] = reasoning
    message |= attached.get("message", {})
    for call, extra in zip(calls, attached.get("calls", ()), strict=False):
        call |= extra
    if calls or message["content"]:
        yield message


def _tool_messages(results: Sequence[Item]) -> Iterator[dict[str, Any]]:
    """Encode tool results. Tool messages hold only text, so media follow in a user message."""
    media: list[Item] = []
    for result in results:
        output = result["output"]
        yield {"role": "tool", "tool_call_id": result["call_id"], "content": text_of(output)}
        if isinstance(output, list):
            media += (part for part in output if "text" not in part)
    if media:
        note = {"type": "input_text", "text": "Attachments from the tool results above:"}
        yield {"role": "user", "content": _content([note, *media])}


def _content(content: str | Iterable[Item]) -> str | list[Item]:
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: Item) -> Item:
    def fields(*keys: str) -> dict[str, Any]:
        return {key: part[key] for key in keys if part.get(key)}

    match part["type"]:
        case "input_text" | "output_text":
            return {"type": "text", "text": part["text"]}
        case "input_image" if part.get("image_url"):
            return {
                "type": "image_url",
                "image_url": {"url": part["image_url"], **fields("detail")},
            }
        case "input_file" if fields("file_data", "file_id"):
            return {"type": "file", "file": fields("filename", "file_data", "file_id")}
        case "input_image" | "input_file":
            raise ModelError(
                "The chat API takes neither an image by file_id nor a file by file_url. "
                "Attach its data, or use responses().",
                HTTPStatus.BAD_REQUEST,
            )
    return part
