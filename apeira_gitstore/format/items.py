"""Building inputs from the pieces that other programs' messages have."""

import json
from collections.abc import Iterable

from apeira.backend import Item, is_json_object


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def text_part(text: str) -> Item:
    return {"type": "input_text", "text": text}


def image_part(url: str, detail: object = None) -> Item:
    return {"type": "input_image", "image_url": url, "detail": detail or "auto"}


def media_part(media_type: str, base64: str, name: object = None) -> Item:
    """Build an image or a file from its bytes in base64."""
    url = f"data:{media_type};base64,{base64}"
    if media_type.startswith("image/"):
        return image_part(url)
    filename = name or f"file.{media_type.rpartition('/')[2]}"
    return {"type": "input_file", "filename": filename, "file_data": url}


def message(role: str, parts: list[Item]) -> Item:
    """Build a message. An assistant's can hold only text, so its images become "[image]"."""
    if role == "assistant":
        texts = (part.get("text", "[image]") for part in parts)
        return {
            "type": "message",
            "role": role,
            "content": [{"type": "output_text", "text": t} for t in texts],
        }
    return {"type": "message", "role": role, "content": _content(parts)}


def reasoning(texts: Iterable[str]) -> Item:
    return {"type": "reasoning", "summary": [{"type": "summary_text", "text": t} for t in texts]}


def call(call_id: str, name: str, arguments: object) -> Item:
    """Build a tool call. Servers need a JSON object as arguments, so others go under `input`."""
    text = as_text(arguments)
    if not is_json_object(text):
        text = as_text({"input": arguments})
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": text}


def result(call_id: str, parts: list[Item]) -> Item:
    return {"type": "function_call_output", "call_id": call_id, "output": _content(parts)}


def _content(parts: list[Item]) -> str | list[Item]:
    is_plain = len(parts) <= 1 and all("text" in part for part in parts)
    return "".join(part["text"] for part in parts) if is_plain else parts
