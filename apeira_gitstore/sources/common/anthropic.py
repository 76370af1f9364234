"""Converting the content blocks and token counts of Anthropic's messages."""

from itertools import groupby
from typing import Any

from apeira.backend import ANTHROPIC_BLOCK, Item, anthropic_item, anthropic_tokens
from apeira_gitstore.format import items
from apeira_gitstore.sources.common.conversation import NewEntry, present
from apeira_gitstore.sources.common.source_file import count_of

UNKNOWN_BLOCK = "claude-code/block"


def blocks_of(content: Any) -> list[Item]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [content] if isinstance(content, dict) else list(content or ())


def entries_from(role: str, blocks: list[Item], call_id: str = "") -> list[NewEntry]:
    """Convert one message. `call_id` is for a call or a result that has none of its own."""
    entries = []
    for is_content, run in groupby(blocks, lambda block: part_from(block) is not None):
        if is_content:
            parts = [*filter(None, map(part_from, run))]
            entries.append(NewEntry("input", items.message(role, parts), {}))
        else:
            entries += (_block_entry(block, call_id) for block in run)
    return entries


def part_from(block: Item) -> Item | None:
    match block:
        case {"type": "text", "text": str(text)}:
            return items.text_part(text)
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return items.text_part(text)
        case {"type": "image" | "document", "source": {"media_type": str(kind), "data": str(data)}}:
            return items.media_part(kind, data, block.get("title"))
        case {"type": "image", "source": {"url": str(url)}}:
            return items.image_part(url)
    return None


def tokens_in(usage: dict[str, Any]) -> dict[str, int]:
    return anthropic_tokens(usage, count_of)


def _block_entry(block: Item, call_id: str) -> NewEntry:
    if block.get("type") == "tool_result":
        inner = blocks_of(block.get("content"))
        parts = [part_from(each) or items.text_part(items.as_text(each)) for each in inner]
        item = items.result(str(block.get("tool_use_id") or call_id), parts)
        return NewEntry("input", item, present(error=bool(block.get("is_error"))))
    item = anthropic_item(block)
    if item["type"] == ANTHROPIC_BLOCK:
        return NewEntry(UNKNOWN_BLOCK, block, {})
    if item["type"] == "function_call":
        item = items.call(str(item["call_id"] or call_id), item["name"], item["arguments"])
    return NewEntry("input", item, {})
