"""Converting the content blocks and token counts of Anthropic's messages."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from apeira.backend import Item
from apeira_gitstore.format import items
from apeira_gitstore.transcripts.conversation import NewEntry, present
from apeira_gitstore.transcripts.source import count_of

UNKNOWN_BLOCK = "claude-code/block"

_COUNTS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
)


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
    """Convert Anthropic's token counts, which exclude cached input from `input_tokens`."""
    fresh, written, cached, output = map(count_of, map(usage.get, _COUNTS))
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    counts = {
        "input_tokens": fresh + written + cached,
        "output_tokens": output,
        "cached_tokens": cached,
        "reasoning_tokens": count_of(thinking),
        "cache_write_tokens": written,
    }
    # The totals leave out what the server did besides, such as compacting.
    for other in usage.get("iterations") or ():
        if other.get("type") != "message":
            for key, count in tokens_in(other).items():
                counts[key] += count
    return {key: count for key, count in counts.items() if count > 0}


def usage_meta(tokens: Mapping[str, int]) -> dict[str, Any]:
    usage = {key: count for key, count in tokens.items() if key != "cache_write_tokens"}
    return present(usage=usage, cacheWrites=tokens.get("cache_write_tokens"))


def _block_entry(block: Item, call_id: str) -> NewEntry:
    match block.get("type"):
        case "thinking":
            meta = present(signature=block.get("signature"))
            return NewEntry("input", items.reasoning([block.get("thinking") or ""]), meta)
        case "tool_use":
            call_id = str(block.get("id") or call_id)
            item = items.call(call_id, block["name"], block.get("input") or {})
            return NewEntry("input", item, {})
        case "tool_result":
            inner = blocks_of(block.get("content"))
            parts = [part_from(each) or items.text_part(items.as_text(each)) for each in inner]
            item = items.result(str(block.get("tool_use_id") or call_id), parts)
            return NewEntry("input", item, present(error=bool(block.get("is_error"))))
    return NewEntry(UNKNOWN_BLOCK, block, {})
