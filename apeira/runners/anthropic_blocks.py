"""Encoding inputs as the content blocks of Anthropic's Messages API."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from apeira.core.inputs import Item, kind_of, reasoning_text, text_of
from apeira.core.values import parse_json

ANTHROPIC_BLOCK = "anthropic_block"  # The type of an input that holds a block with no equivalent.

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,(.*)", re.DOTALL)
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def anthropic_blocks(item: Item) -> list[Item]:
    """Encode a repaired input as content blocks of Anthropic's Messages API.

    Blank text and unsigned thinking give no block, since Anthropic refuses them.
    """
    match kind_of(item):
        case "function_call":
            call = {
                "id": _call_id(item),
                "name": item["name"],
                "input": parse_json(item["arguments"]),
            }
            return [{"type": "tool_use", **call}]
        case "function_call_output":
            content = list(_content(item["output"]))
            return [{"type": "tool_result", "tool_use_id": _call_id(item), "content": content}]
        case "reasoning" if item.get("signature"):
            thinking = {"thinking": reasoning_text(item), "signature": item["signature"]}
            return [{"type": "thinking", **thinking}]
        case "system" | "developer":  # Among the messages, there is no role for these.
            text = text_of(item["content"])
            if not text.strip():
                return []
            return list(_content(f"<system-reminder>\n{text}\n</system-reminder>"))
        case "user" | "assistant":
            return list(_content(item["content"]))
    return [item["block"]] if item.get("type") == ANTHROPIC_BLOCK else []


def _call_id(item: Item) -> str:
    call_id: str = item["call_id"]
    is_valid = re.fullmatch(r"[A-Za-z0-9_-]+", call_id)
    return call_id if is_valid else f"call_{hashlib.sha256(call_id.encode()).hexdigest()[:24]}"


def _content(content: str | Iterable[Item]) -> Iterator[Item]:
    parts = [{"text": content}] if isinstance(content, str) else content
    for part in parts:
        if "text" not in part and "refusal" not in part:
            yield _media(part)
            continue
        text = text_of([part])
        if text.strip():
            yield {"type": "text", "text": text}


def _media(part: Item) -> Item:
    kind = "image" if part.get("type") == "input_image" else "document"
    url = str(part.get("image_url") or part.get("file_data") or part.get("file_url") or "")
    if url.startswith(("https://", "http://")):
        return {"type": kind, "source": {"type": "url", "url": url}}
    found = _DATA_URL.match(url)
    media_type, data = found.groups() if found else ("", "")
    if media_type in (*_IMAGES, "application/pdf"):
        source = {"type": "base64", "media_type": media_type, "data": data}
        return {"type": "image" if media_type in _IMAGES else "document", "source": source}
    if media_type.startswith("text/"):
        with suppress(ValueError):
            text = base64.b64decode(data).decode(errors="replace")
            source = {"type": "text", "media_type": "text/plain", "data": text}
            return {"type": "document", "source": source}
    return {
        "type": "text",
        "text": f"[{part.get('filename') or kind}, which this model cannot read]",
    }
